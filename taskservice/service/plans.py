"""What an action would do, worked out before an operator is asked. It is then carried out on those tasks alone."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple

import msgspec

from ..api.ranges import total_slices
from ..model.record import Record
from ..model.spans import Span
from ..repository.dependents import dependents_of, leading_to
from ..repository.pipelines import read_many
from ..stores.protocols import Change, Records
from ..timing.clock import Clock

_BATCH = 500

Progress = Callable[[int], object]
Check = Callable[[Record], bool]


@dataclass(frozen=True, kw_only=True)
class Action:
    """A control that applies to many tasks. The service's methods run it at once, and a `Plan` after a question."""

    select: Callable[[], Iterable[list[Record]]]
    would_change: Check
    # It changes those of the records that pass the check within the conditional write, and returns those changes.
    apply: Callable[[list[Record], Check], list[Change]]
    finish: Callable[[list[Change]], object] = lambda _: None
    ends_jobs: bool = False
    is_on_failed_slices: bool = False

    def run(self, progress: Progress | None) -> int:
        total, leased = 0, list[Change]()
        for records in self.select():
            changes = self.apply(records, lambda _: True)
            total += len(changes)
            leased += _leased(changes)
            if progress:
                progress(total)
        self.finish(leased)
        return total


@dataclass
class Tally:
    jobs: int = 0
    recurring: int = 0
    slices: int | None = 0  # the failed slices of those recurring tasks. None if they are too many to count
    dependents: Counter[str] = field(default_factory=Counter)  # by queue, the other jobs that are cancelled with them
    children: int = 0  # those of the dependents that a `run.call` enqueued

    @property
    def tasks(self) -> int:
        return self.jobs + self.recurring

    def add(self, record: Record) -> None:
        if record.is_job:
            self.jobs += 1
            return
        self.recurring += 1
        slices = total_slices(_failed_spans(record))
        self.slices = None if slices is None or self.slices is None else self.slices + slices


class Result(NamedTuple):
    done: Tally
    left: set[str]  # the tasks that were no longer as they had been counted, or that had gained a dependent


class Plan:
    def __init__(self, action: Action, store: Records, clock: Clock, progress: Progress | None = None) -> None:
        """It reads what the action selects, and writes nothing."""
        self._action, self._store, self._clock = action, store, clock
        self.counted = Tally()
        self._targets: dict[str, int] = {}
        dependents: dict[str, tuple[str, bool, int]] = {}
        for page in action.select():
            records = list(filter(action.would_change, page))
            for record in records:
                if record.id not in self._targets:  # a task that moves in its listing is read twice
                    self._targets[record.id] = self._stamp(record)
                    self.counted.add(record)
            for id, job in self._dependents_of(records).items():
                dependents[id] = job.queue, job.caller is not None, self._stamp(job)
            if progress:
                progress(len(self._targets))
        self._dependents = {id: stamp for id, (*_, stamp) in dependents.items() if id not in self._targets}
        self.counted.dependents.update(dependents[id][0] for id in self._dependents)
        self.counted.children = sum(dependents[id][1] for id in self._dependents)

    @property
    def ids(self) -> list[str]:
        return list(self._targets)

    @property
    def digest(self) -> str:
        """Equal for plans that count the same tasks in the same state, in whichever process they were made."""
        return f"{(sum(self._targets.values()) + sum(self._dependents.values())) % 2**64:016x}"

    def carry_out(self, progress: Progress | None = None) -> Result:
        done, ids, leased = Tally(), self.ids, list[Change]()
        ended: set[str] = set()
        for start in range(0, len(ids), _BATCH):
            found = self._store.read([id for id in ids[start : start + _BATCH] if id not in ended])
            records = list(filter(self._was_counted, found.values()))
            dependents = self._dependents_of(records)
            spared = leading_to((id for id, job in dependents.items() if not self._was_counted(job)), dependents)
            changes = self._action.apply([record for record in records if record.id not in spared], self._was_counted)
            leased += _leased(changes)
            changed = {before.id: before for before, _ in changes if before}
            for record in [*changed.values(), *self._now_cancelled(dependents.keys() - changed.keys() - spared)]:
                ended.add(record.id)
                if record.id in self._targets:
                    done.add(record)
                else:
                    done.dependents[record.queue] += 1
                    done.children += record.caller is not None
            if progress:
                progress(done.tasks)
        self._action.finish(leased)
        return Result(done, self._targets.keys() - ended)

    def _dependents_of(self, records: list[Record]) -> dict[str, Record]:
        if not self._action.ends_jobs:
            return {}
        return dependents_of(self._store, records, self._clock.micros(), self._action.is_on_failed_slices)

    def _now_cancelled(self, ids: Iterable[str]) -> list[Record]:
        return [record for record in read_many(self._store, sorted(ids)).values() if record.status == "cancelled"]

    def _was_counted(self, record: Record) -> bool:
        return self._targets.get(record.id, self._dependents.get(record.id)) == self._stamp(record)

    def _stamp(self, record: Record) -> int:
        """A hash of what the operator agrees to. The revision would not do, because every run and renewal raises it."""
        state: object = None
        if record.is_job:
            # The length of the ledger tells a job that has been retried and has failed again from its earlier failure.
            state = record.status, record.rank, record.replacement, record.logged if record.status == "failed" else 0
        elif self._action.is_on_failed_slices:
            state = _failed_spans(record)
        parts = record.id, record.queue, record.handler, record.definition, record.payload, state
        return int.from_bytes(blake2b(msgspec.msgpack.encode(parts), digest_size=8).digest(), "big")


def _failed_spans(record: Record) -> list[Span]:
    return [span for span in record.spans if span.kind == "failed"]


def _leased(changes: list[Change]) -> list[Change]:
    return [change for change in changes if change.after and change.after.lease]
