"""Closing sealed buckets: each pointer is followed, and a task that still needs one gets it in a later bucket."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from ...model.limits import RANKED
from ...model.record import Record
from ...runtime.logs import about, log
from ...timing.times import SECOND
from .agenda import BUCKETS_AN_HOUR, Partition
from .buckets import NEW_SCHEDULE, UPDATE, Placement, Pointer
from .changes import Changes
from .scanner import OpenPartition, Scanner

_PARTITIONS_A_PASS = 128
_POINTERS_A_PASS = 2000
_POINTERS_A_READ = 12_500
_MOST_HINTS = 200_000
# The node that ran a partition can close it without reading its tasks, so the others wait this many buckets.
_RUNNERS_HEAD_START = 2
# The owner of a partition in a large bucket has this many before another node reads it in order to close it.
_OWNERS_HEAD_START = 5
_LONGEST_BACKOFF = 30.0
_FEW_POINTERS, _HELD_LOOK_EVERY = 30, 120.0
# How long a pointer may be ahead of its record before its writer is taken for dead.
_UPDATE_WAIT = 10 * SECOND
_CREATE_WAIT = 600 * SECOND


@dataclass
class _Repairs:
    """What must be written before a set of pointers may be dropped."""

    later: list[Placement] = field(default_factory=list)
    records: dict[str, Record] = field(default_factory=dict)
    created: set[str] = field(default_factory=set)  # those of `records` that are at their first revision
    relist: dict[str, Record] = field(default_factory=dict)
    park: dict[str, Pointer] = field(default_factory=dict)
    fence: dict[str, int] = field(default_factory=dict)


class Closer:
    """Empties a queue's sealed buckets. Every node does so, and two that close the same bucket only repeat work."""

    def __init__(self, scanner: Scanner, changes: Changes) -> None:
        self._scanner = scanner
        self._changes = changes
        self._buckets = changes.buckets
        self._clock = changes.clock
        self._swept_hour = -1

    def close_some(self, served: Collection[str]) -> bool:
        scanner = self._scanner
        self._shed()
        partitions, more = self._closable_partitions()
        listed = self._still_on_agenda(partitions)
        partitions = self._affordable(listed)
        more = more or len(partitions) < len(listed)
        closed = self._read_again(partitions)
        examined: dict[Partition, list[Pointer]] = {}
        size = 0
        for partition in partitions:
            state = scanner.open[partition]
            if partition in closed or not self._is_closable(partition, state):
                continue
            if size >= _POINTERS_A_PASS:
                more = True
                break
            examined[partition] = self._to_examine(state)
            size += len(examined[partition])
        waiting = self._repair([pointer for pointers in examined.values() for pointer in pointers], served)
        for partition, pointers in examined.items():
            if self._shrink(scanner.open[partition], pointers, waiting):
                closed.append(partition)
        self._buckets.drop(scanner.queue, closed)
        scanner.forget(closed)
        scanner.floor = min(min(scanner.open, default=(2**62,))[0], scanner.cursor + 1)
        self._sweep()
        return more

    def _read_again(self, partitions: Sequence[Partition]) -> list[Partition]:
        """A read after the seal finds every pointer whose writer will not place it again. Returns the empty ones."""
        return self._scanner.load(partitions)

    def _needs_no_repair(self, pointer: Pointer) -> bool:
        # Runs do not move a schedule in its listing, so the row is missing if its creator died before writing it.
        return pointer.origin != NEW_SCHEDULE and self._scanner.hints.is_superseded(pointer)

    def _closable_partitions(self) -> tuple[list[Partition], bool]:
        scanner, now = self._scanner, self._clock.monotonic()
        crowded = len(scanner.hints) > _MOST_HINTS
        partitions: list[Partition] = []
        for partition, state in scanner.open.items():
            if partition[0] <= scanner.cursor and state.revisit_at <= now and self._is_closable(partition, state):
                if len(partitions) == _PARTITIONS_A_PASS:
                    return partitions, True
                if self._is_held_open(state):
                    self._back_off(state)
                elif state.pages or not (crowded or self._is_left_unread(partition)):
                    partitions.append(partition)
        return partitions, False

    def _is_held_open(self, state: OpenPartition) -> bool:
        """A limit can hold ranked tasks for hours. While one of them waits, their partition is seldom read again."""
        scanner = self._scanner
        is_large = scanner.queue.endswith(RANKED) and len(state.pointers) > _FEW_POINTERS
        is_between_looks = self._clock.monotonic() < state.examined_at + _HELD_LOOK_EVERY
        return is_large and is_between_looks and scanner.hints.awaits_claim(state.pointers[-1], self._clock.micros())

    def _is_left_unread(self, partition: Partition) -> bool:
        """Reading a burst in order to close it would undo what its rationing has saved."""
        scanner, rations, (bucket, shard) = self._scanner, self._scanner.rations, partition
        is_anothers = rations.is_shared(bucket) and not rations.owns(shard)
        if is_anothers and bucket > scanner.cursor - _OWNERS_HEAD_START:
            return True
        is_busy = scanner.busy_with is not None and scanner.busy_with <= bucket
        return is_busy and (is_anothers or rations.is_huge(bucket))

    def _affordable(self, partitions: list[Partition]) -> list[Partition]:
        """The first of them, and as many more as may be in memory at once."""
        sizes = accumulate(map(self._scanner.rations.size, partitions))
        return partitions[: max(sum(size <= _POINTERS_A_READ for size in sizes), 1)]

    def _shed(self) -> None:
        """Claims get through a huge bucket faster than closing does, so the pointers behind them would pile up."""
        scanner = self._scanner
        for (bucket, _), state in scanner.open.items():
            if state.pointers and scanner.rations.is_huge(bucket) and not any(map(scanner.hints.holds, state.pointers)):
                state.is_shed = not all(map(self._needs_no_repair, state.pointers))
                state.pointers = []

    def _still_on_agenda(self, partitions: list[Partition]) -> list[Partition]:
        """Forget what another node has closed: one read of the agenda saves reading and dropping each again."""
        scanner = self._scanner
        buckets = [bucket for bucket, _ in partitions if bucket <= scanner.cursor - _RUNNERS_HEAD_START]
        if not buckets:
            return partitions
        first = min(buckets)
        rows, through = self._buckets.agenda.read(scanner.queue, first, max(buckets), _POINTERS_A_PASS)
        gone = {partition for partition in partitions if first <= partition[0] <= through} - {row[:2] for row in rows}
        scanner.forget(gone)
        return [partition for partition in partitions if partition not in gone]

    def _is_closable(self, partition: Partition, state: OpenPartition) -> bool:
        scanner = self._scanner
        if scanner.rations.is_shared(partition[0]) and scanner.rations.owns(partition[1]):
            return True
        return partition[0] <= scanner.cursor - _RUNNERS_HEAD_START or all(map(self._needs_no_repair, state.pointers))

    def _to_examine(self, state: OpenPartition) -> list[Pointer]:
        scanner = self._scanner
        state.pointers = [pointer for pointer in state.pointers if not self._needs_no_repair(pointer)]
        now = self._clock.micros()
        # A task in this node's backlog is read when it is claimed, so reading it here would be wasted.
        return [pointer for pointer in state.pointers if not scanner.hints.awaits_claim(pointer, now)]

    def _shrink(self, state: OpenPartition, examined: list[Pointer], waiting: set[int]) -> bool:
        """Keep only the pointers that still wait for a worker, and say whether none is left."""
        done = {id(pointer): pointer for pointer in examined if id(pointer) not in waiting}
        self._scanner.hints.retire(done.values())
        state.pointers = [pointer for pointer in state.pointers if id(pointer) not in done]
        state.examined_at = self._clock.monotonic()
        self._back_off(state)
        return not state.pointers

    def _back_off(self, state: OpenPartition) -> None:
        state.revisit_at = self._clock.monotonic() + state.backoff
        state.backoff = min(state.backoff * 2, _LONGEST_BACKOFF)

    def _repair(self, pointers: Sequence[Pointer], served: Collection[str]) -> set[int]:
        """Make these pointers unnecessary. Returns the identities of those that must stay."""
        if not pointers:
            return set()
        queue, changes = self._scanner.queue, self._changes
        records = changes.rows.read(dict.fromkeys(pointer.id for pointer in pointers))
        sealed = changes.seal.read()
        now = self._clock.micros()
        repairs = _Repairs()
        waiting: set[int] = set()
        for pointer in pointers:
            record = records.get(pointer.id)
            if record is None or record.rev < pointer.rev:
                self._await_writer(pointer, record, now, repairs)
            if record is None:
                continue
            if record.status == "corrupt":
                log.error("task %r is corrupt and set aside", record.id, extra=about(task=record.id))
            repairs.relist[record.id] = record
            # The record's own pointer is in a bucket that is still to be closed, so it needs no other.
            if record.wake is None or record.slot > sealed:
                continue
            unchanged = (record.rev, record.lane, record.wake) == (pointer.rev, queue, pointer.wake)
            if not unchanged or record.wake > now or record.handler != pointer.handler:
                repairs.records[record.id] = record
                if pointer.origin != UPDATE and pointer.rev == record.rev:
                    repairs.created.add(record.id)
            elif record.handler in served:
                self._keep(pointer, waiting)
            else:
                repairs.park[record.id] = pointer
        self._carry_out(repairs, now)
        return waiting

    def _keep(self, pointer: Pointer, waiting: set[int]) -> None:
        """The task is due and waits for a worker, so its bucket stays open."""
        waiting.add(id(pointer))
        self._scanner.hints.confirm(pointer)

    def _await_writer(self, pointer: Pointer, record: Record | None, now: int, repairs: _Repairs) -> None:
        """The pointer is ahead of its record. Carry it forward while the write may still come, then fence it."""
        if record is None and pointer.origin == UPDATE:
            return  # the task has been deleted
        age = now - pointer.rev
        if age < (_UPDATE_WAIT if record else _CREATE_WAIT):
            repairs.later.append((self._scanner.queue, now + max(age, SECOND), pointer))
        elif record:
            repairs.fence[record.id] = record.rev

    def _carry_out(self, repairs: _Repairs, now: int) -> None:
        self._carry_forward(repairs.later)
        self._point_again(repairs)
        self._buckets.park(self._scanner.queue, repairs.park.values())
        self._changes.listings.move(list(repairs.relist.values()), [])
        if repairs.fence:
            self._fence(repairs.fence, now)

    def _carry_forward(self, placements: Sequence[Placement]) -> None:
        self._buckets.place(placements)

    def _point_again(self, repairs: _Repairs) -> None:
        self._buckets.place_records(repairs.records.values(), repairs.created)

    def _fence(self, revs: Mapping[str, int], now: int) -> None:
        """Raise these revisions, so that a write whose pointer is being dropped fails its condition if it arrives."""

        def revise(id: str, record: Record | None) -> Record | None:
            return record.revised(now) if record and record.rev == revs[id] else None

        self._changes.apply(list(revs), revise, {}, by_user=False, reindex=True)

    def _sweep(self) -> None:
        """Take a last look at each finished hour, for pointers whose writer missed the seal and died."""
        scanner = self._scanner
        finished = (scanner.cursor + 1) // BUCKETS_AN_HOUR - 1
        if finished <= self._swept_hour:
            return
        for hour in self._buckets.agenda.hours(scanner.queue):
            if hour > finished:
                break
            first = hour * BUCKETS_AN_HOUR
            rows, _ = self._buckets.agenda.read(scanner.queue, first, first + BUCKETS_AN_HOUR - 1, _POINTERS_A_PASS)
            scanner.add_agenda_rows(rows)
            if not rows:
                self._buckets.agenda.drop_hour(scanner.queue, hour)
        self._swept_hour = finished
