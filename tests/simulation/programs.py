"""Random programs of durable steps, the releases that change them, and a handler that follows one."""

from contextlib import contextmanager
from itertools import count
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from taskservice import Fail, Retry, StepFailed, Task
from taskservice.model import journals

SIGNALS = ("paid", "shipped")
_DEEPEST = 2  # a child's children call none


class Line(NamedTuple):
    """One step of a program."""

    kind: str
    name: str
    on_failure: str = "raise"  # or "ignore", or "undo" to run a step that makes up for it, or "undo and fail"
    risk: float = 0  # the chance that its function raises
    retry: Retry | None = None
    seconds: float | None = None  # of a sleep or a timeout
    signal: str | None = None
    children: int = 0


class Programs:
    def __init__(self, cluster, seed):
        self._cluster = cluster
        self._world = cluster.world
        self._seed = seed
        self._results = count()
        self._release = 0

    def release_for_new_node(self):
        """Nodes keep the release that they booted with, so old and new code take turns at one job."""
        self._release += self._cluster.faults.active and self._world.chance(self._cluster.theme.deploys)
        return self._release

    def follow(self, host, run):
        """A child's payload names its program and the call that made it. Any other task has a program of its own."""
        payload, witness = run.task.payload, self._cluster.witness
        program = payload["program"] if payload else run.task.id
        for line in self._lines(program, run._state.record.is_job, host.release):
            try:
                witness.returned(run, line.name, self._take(host, run, program, line))
            except (StepFailed, TimeoutError):
                witness.raised(run, line.name)
                if line.on_failure == "raise":
                    raise
                if line.on_failure != "ignore":
                    name = f"undo-{line.name}"
                    undone = run.step(name, self._work, host, run, name, 0.3, line.name, retry=Retry(0))
                    witness.returned(run, name, undone)
                if line.on_failure == "undo and fail":
                    raise Fail(f"{line.name} is undone") from None
            if self._world.chance(0.2):
                host.sleep(self._world.between(0, 0.2))
        return run.task.id

    def _take(self, host, run, program, line):
        match line.kind:
            case "step":
                return run.step(line.name, self._work, host, run, line.name, line.risk, retry=line.retry)
            case "sleep":
                return run.sleep(line.name, line.seconds)
            case "receive":
                return run.receive(line.name, signal=line.signal, timeout=line.seconds)
        payloads = [{"program": f"{program}/{line.name}.{n}", "caller": run.key} for n in range(line.children)]
        tasks = [Task("common", payload=payload, retry=Retry(1, wait=0.2)) for payload in payloads]
        results = run.call(line.name, tasks, return_exceptions=line.on_failure == "ignore")
        return [None if isinstance(result, StepFailed) else result for result in results]

    def _work(self, host, run, name, risk, undoes=None):
        """A step's function. No two calls return the same."""
        world, cluster = self._world, self._cluster
        cluster.witness.step_began(run, name, undoes)
        is_long = cluster.faults.active and world.chance(cluster.theme.long_runs)
        host.sleep(world.between(0, 1.5 if is_long else 0.02))
        cluster.faults.around_handler(host)
        if world.chance(risk if cluster.faults.active else risk / 3):
            raise world.random.choice([Fail, ConnectionError, ConnectionError])("on purpose")
        return next(self._results)

    def _lines(self, program, is_job, release):
        random, depth = Random(f"{self._seed} {program}"), program.count("/")
        size = random.randint(*(2, 6) if is_job and not depth else (1, 2))
        lines = [self._line(random, number, is_job, depth) for number in range(size)]
        for number in range(size, size + release):
            change = random.choice(["add", "drop", "reorder", None])
            if change == "add":
                lines.insert(random.randint(0, len(lines)), self._line(random, number, is_job, depth))
            elif change == "drop" and lines:
                del lines[random.randrange(len(lines))]
            elif change == "reorder":
                random.shuffle(lines)
        return lines

    def _line(self, random, number, is_job, depth):
        barred = {"receive": not is_job, "call": depth >= _DEEPEST or (depth and random.random() < 0.6)}
        kind = random.choice([kind for kind in self._cluster.theme.steps if not barred.get(kind)])
        line = Line(kind, f"{kind}{number}", random.choice(["raise", "raise", "ignore", "undo", "undo and fail"]))
        match kind:
            case "step":
                retry = random.choice([None, Retry(0), Retry(2, wait=0.2)])
                return line._replace(risk=random.choice([0, self._cluster.theme.failures]), retry=retry)
            case "sleep":
                return line._replace(seconds=random.uniform(0, 1))
            case "receive":
                timeout = random.choice([None, None, 0, random.uniform(0, 2), random.uniform(0, 2)])
                return line._replace(signal=random.choice(SIGNALS), seconds=timeout)
        return line._replace(children=random.randint(1, 3 if is_job and not depth else 2))


@contextmanager
def tails(seed):
    """In every other seed, a journal's entries move to child rows almost at once.

    Their size in bytes moves none, because it depends on the paths in a traceback, and a seed must replay anywhere.
    """
    entries = Random(f"tails {seed}").choice([1, 2, journals.TAIL_ENTRIES, journals.TAIL_ENTRIES])
    with patch.multiple(journals, TAIL_ENTRIES=entries, _TAIL_BYTES=2**30):
        yield
