"""One chaos run: load, faults one after another, a quiet end, and the verdict."""

import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from random import Random

from taskservice import StoreError, TaskService
from tests.chaos import history
from tests.chaos.faults import MIXES, Stage, micros, plan
from tests.checker import Committed, Fault, check
from tests.cluster.fleet import PATIENCE, Fleet, most_at_once
from tests.cluster.workload import LIMIT, QUEUES, Workload
from tests.servers.cassandra import LocalCluster

# Kept back from the time limit, for the last fault and for reading the ledger.
_CLOSING_TIME = 45


@dataclass
class Result:
    lease: float
    faults: Counter = field(default_factory=Counter)
    details: Counter = field(default_factory=Counter)
    totals: dict[str, int] = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)
    resumed: dict[str, list[float]] = field(default_factory=dict)  # seconds, after a "kill" and after a "stop"
    node_logs: str = ""


def run_chaos(
    store, faults, *, seed, nodes=3, lease=3.0, minutes=12.0, mix=None, busy_machine=False, say=print
) -> Result:
    """With `busy_machine`, a node may lose a lease with no fault to blame, and be behind when the next one comes."""
    began, random, result = time.monotonic(), Random(seed), Result(lease)
    with ExitStack() as stack:
        if store == "cassandra":
            servers = stack.enter_context(LocalCluster(nodes=3, commitlog_sync="batch"))
            url = f"{servers.url('chaos')}?replication=3"
        else:
            servers, url = None, f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/tasks.db"
        client = stack.enter_context(TaskService(url))
        fleet = stack.enter_context(Fleet(url, lease=lease, queues=QUEUES, links=True))
        stage = Stage(fleet, servers, nodes, lease, random)
        # Three servers, the nodes and their proxies have to fit on two cores.
        probes, jobs = (2 * nodes, 1.5) if servers else (8 * nodes, 20)
        with Workload(client, probes=probes, jobs_a_second=jobs, long_run=lease + 0.5) as workload:
            last_call = began + minutes * 60 - _CLOSING_TIME
            for number, fault in enumerate(plan(mix or MIXES[store], faults, random), 1):
                if not _holds_by(last_call, _recovery(fleet, workload, fully=not busy_machine)):
                    say("Out of time. The run needs two idle cores.")
                    break
                name = fault.__name__.replace("_", " ")
                say(f"{time.monotonic() - began:4.0f} s  fault {number}: {name}")
                fault(stage)
                result.faults[name] += 1
            # The last fault is measured too.
            _holds_by(time.monotonic() + PATIENCE, _recovery(fleet, workload, fully=False))
        through = time.time()
        if not _finishes(client, fleet, workload, through):
            result.violations.append(f"stalled: after the last fault, due work did not move for {PATIENCE} s")
        for node in stage.live:
            node.stop() if node.running else result.violations.append(f"died: {node.name} ended by itself")
        if busy_machine:
            stage.excuses.append(Fault("busy machine", 0))
        _judge(result, client, stage, workload, through)
    return result


def _holds_by(deadline: float, condition) -> bool:
    while time.monotonic() < deadline:
        with suppress(StoreError):
            if condition():
                return True
        time.sleep(0.1)
    return False


def _recovery(fleet: Fleet, workload: Workload, fully: bool):
    """A condition: every probe has started again, if `fully` on a slice that is not yet due, and by a true clock."""
    now = time.time()

    def counts(line):
        return line.at > now and (not fully or now < line.slice.timestamp() <= line.at)

    return lambda: (
        workload.probes
        <= {line.task for node in fleet.nodes if node.running for line in node.lines("start") if counts(line)}
    )


def _finishes(client, fleet: Fleet, workload: Workload, through: float) -> bool:
    """Wait for the jobs, and the slices up to `through`, for as long as they keep getting fewer."""

    def slices_left(task):
        complete = client.get(task.id).complete_through
        following = complete + task.interval if complete else task.time_slice
        return max((through - following.timestamp()) // task.interval.total_seconds() + 1, 0)

    def has_shrunk():
        nonlocal left
        jobs[:] = [id for id in jobs if (state := client.get(id)) and state.status in ("waiting", "active")]
        before, left = left, min(left, len(jobs) + sum(map(slices_left, workload.recurring)))
        return left < before

    announced = {line.task for line in fleet.lines("succeeded")}
    jobs, left = [job.id for job in workload.jobs if job.id not in announced], float("inf")
    while left and _holds_by(time.monotonic() + PATIENCE, has_shrunk):
        time.sleep(1)
    return not left


def _judge(result: Result, client, stage: Stage, workload: Workload, through: float) -> None:
    fleet = stage.fleet
    ledger = history.committed(client, {line.task for line in fleet.lines("start")})
    events = [*history.promised(workload), *history.observed(fleet), *ledger, *stage.excuses]
    result.violations += map(str, check(events, through=micros(through), grace=micros(stage.lease)))
    result.violations += _broken_announcements(fleet, ledger) + _broken_limit(stage, workload) + _crashes(fleet)
    result.details, result.node_logs = +stage.details, fleet.report()
    result.resumed = {how: _resume_times(stage, workload, how) for how in ("kill", "stop")}
    outcomes = Counter(line.outcome for line in ledger)
    result.totals = {
        "runs started": len(fleet.lines("start")),
        "committed as succeeded": outcomes["succeeded"],
        "committed as failed (on purpose)": outcomes["failed"],
        "claims lost to a fault": outcomes["lost"],
        "stale outcomes refused": sum("is refused" in line.text for line in fleet.lines("lease_lost")),
        "jobs acknowledged": len(workload.jobs),
        "jobs answered with an error": workload.unacknowledged,
    }


def _broken_announcements(fleet: Fleet, ledger: list[Committed]) -> list[str]:
    kept = {(line.task, line.token) for line in ledger if line.outcome == "succeeded"}
    return [
        f"forgotten: {line.node} announced the success of task {line.task!r}, token {line.token}; the ledger lacks it"
        for line in fleet.lines("succeeded")
        if (line.task, line.token) not in kept
    ]


def _broken_limit(stage: Stage, workload: Workload) -> list[str]:
    narrow = {job.id for job in workload.jobs if job.queue == "narrow"}
    skews = [(fault.at, fault.until + micros(stage.lease)) for fault in stage.excuses if fault.skew]
    most = most_at_once(
        stage.fleet, lambda line: line.task in narrow and not any(a <= micros(line.at) <= b for a, b in skews)
    )
    return [f"over the limit: {most} runs at once in a queue that allows {LIMIT}"] * (most > LIMIT)


def _crashes(fleet: Fleet) -> list[str]:
    """A store's error is logged without a traceback, so one that is no handler's is a bug."""
    logged = [line for line in fleet.lines("log") if "Traceback" in line.text and line.task is None]
    return [f"crashed: {line.node}: {line.text}" for line in logged] + [
        f"crashed: {node.name}: {''.join(node.stray_output)}" for node in fleet.nodes if node.stray_output
    ]


def _resume_times(stage: Stage, workload: Workload, how: str) -> list[float]:
    """For each departure, the longest that a probe which was due waited to start on another node."""
    starts = [line for line in stage.fleet.lines("start") if line.task in workload.probes]
    times = []
    for _, node, at in (departure for departure in stage.departures if departure[0] == how):
        firsts = {line.task: line for line in reversed(starts) if line.at > at and line.node != node}.values()
        # A kill that found the node holding no probe would flatter the figure.
        if firsts and (how == "stop" or any(line.attempt > 1 for line in firsts)):
            times.append(max(line.at - max(at, line.slice.timestamp()) for line in firsts))
    return times
