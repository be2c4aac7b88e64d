"""Choosing how much of the backlog to claim: a call for each free worker, and what will start soon after."""

from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from msgspec import Struct

from ...api.queues import Queue
from ...stores.protocols import Due
from ...timing.times import SECOND
from ..calls import NEVER, Call, Deadline
from ..cluster.membership import Membership
from ..context import NodeContext
from ..leases import Leases
from .backlog import AHEAD, Backlog, CallHints
from .estimates import BURST, PREFETCH, Estimates

# Deep in a backlog a node claims further ahead: that leaves the other nodes plenty, and makes larger writes.
_LONGEST_PREFETCH = 0.4
# Bounds on what a node holds beyond a call for each worker, and on the size of one write.
MOST_RECORDS, MOST_BYTES = 16_384, 32 * 1024 * 1024
_BYTES_IN_A_CLAIM = 8 * 1024 * 1024


class Choice(Struct, gc=False):
    """One call that the node means to claim."""

    queue: Queue
    hints: CallHints
    has_worker: bool
    lease_until: int | None = None  # set by admission, if its lease may not be the usual length
    start_by: Deadline = NEVER  # likewise, if it must start sooner than that
    start_after: float = 0.0  # and if it may not start at once. By the monotonic clock
    call: Call | None = None  # once it is leased
    in_doubt: bool = False  # its claim raised an error, and may have applied
    is_behind: bool = False  # it asks for no concurrency slot, and waits for that of an earlier choice

    @property
    def group(self) -> str:
        return self.hints[0].group

    @property
    def is_unused_claim(self) -> bool:
        """Whether other nodes may have seen its task leased, though it will not start."""
        return self.in_doubt or (self.call is not None and bool(self.call.reports) and self.call.started is None)

    def limit_lease(self, until: int) -> None:
        self.lease_until = min(until, self.lease_until or until)

    def limit_start(self, after: float, by: Deadline) -> None:
        self.start_after, self.start_by = max(self.start_after, after), self.start_by.or_sooner(by)


@dataclass(slots=True)
class Line:
    """A queue with a backlog."""

    queue: Queue
    calls: deque[CallHints]
    room: int  # the most calls that it may add
    may_lease_early: bool
    may_lease_behind: bool  # once `room` is used up


@dataclass(slots=True)
class _Allowance:
    """How much more may be claimed without a free worker."""

    seconds: float
    calls: int


class Planner:
    """Made anew for each claim, from what the node holds: for a queue that has its `own` workers, or all the others."""

    def __init__(
        self,
        context: NodeContext,
        membership: Membership,
        estimates: Estimates,
        leases: Leases,
        backlogs: Iterable[Backlog],
        own: Queue | None,
        capacity: int,
        waiting: Collection[Call],
        now: int,
    ) -> None:
        self._estimates = estimates
        self._leases = leases
        self._soon = soon = now + AHEAD
        name, workers = (own.name, own.workers or 0) if own else (None, context.workers)
        calls = [call for call in leases.calls if (call.queue.workers and call.queue.name) == name]
        # Calls that wait behind a concurrency slot keep no worker from other queues.
        behind = [call for call in calls if call in waiting] if waiting else []
        calls = [call for call in calls if call not in waiting] if behind else calls
        # Work that is leased well ahead of its time ("far") keeps no worker from work that is due sooner ("near").
        near = [call for call in calls if call.due <= soon]
        far = [call for call in calls if call.due > soon]
        self._free = capacity - len(near)
        whole = workers * _prefetch(context, membership, estimates, backlogs)
        self._beside_behind = whole - estimates.cost(behind)
        seconds = self._beside_behind - estimates.cost(near[capacity:])
        self._near = _Allowance(seconds, MOST_RECORDS - len(near) - len(behind))
        self._far = _Allowance(workers * PREFETCH - estimates.cost(far), MOST_RECORDS - len(leases.calls))
        # Waiting until half the allowance is free keeps the store's writes large.
        is_well_fed = len(near) > MOST_RECORDS / 2 or self._near.seconds < whole / 2
        if self._free <= 0 and (is_well_fed or not estimates.is_flowing()):
            self._near.calls = 0

    @property
    def wanted(self) -> int:
        """The most calls that could be chosen."""
        cheapest = min(self._estimates.costs.values(), default=float("inf"))
        free = max(self._free, 0)
        return max(min(self._near.calls, free + int(self._near.seconds / cheapest)), free)

    def choose(self, lines: deque[Line]) -> list[Choice]:
        """Take calls from each line in turn, so that a long queue does not starve a short one."""
        estimates, held = self._estimates, self._leases.held
        chosen: list[Choice] = []
        held_bytes = sum(len(claim.record.payload) for claim in held.values()) if lines else 0
        records = size = apart = 0  # `apart` counts the records of large batches, which have a write of their own
        most_records = estimates.most_in_a_claim()
        batched = {name for name, count in self._leases.calls_by_queue.items() if count}
        rooms = [(line, line.room) for line in lines if line.may_lease_behind]
        while lines and records < most_records and size < _BYTES_IN_A_CLAIM:
            line = lines.popleft()
            hints = line.calls[0]
            first = hints[0]
            has_worker = self._free > 0 and first.wake <= self._soon
            is_full = held_bytes + size >= MOST_BYTES
            if line.queue.batch_size:
                # Each queue may run one batch, whatever the others hold.
                too_many = is_full or len(held) + records + apart + len(hints) > max(estimates.most_renewable(), 2000)
                has_no_room = len(hints) > BURST and apart >= most_records
                if not has_worker or has_no_room or (too_many and line.queue.name in batched):
                    continue
                batched.add(line.queue.name)
                size += sum(map(estimates.size, hints[1:]))
            if has_worker:
                self._free -= 1
                self._near.calls -= 1
            elif is_full or not self._prefetches(line, first):
                continue
            if len(hints) > BURST:
                apart += len(hints)
            else:
                records += len(hints)
            size += estimates.size(first)
            chosen.append(Choice(line.queue, line.calls.popleft(), has_worker))
            line.room -= 1
            if line.calls and line.room > 0:
                lines.append(line)
        if filled := [(line, room) for line, room in rooms if line.calls and not line.room]:
            most_bytes = min(_BYTES_IN_A_CLAIM, MOST_BYTES - held_bytes) - size
            # Each of them, once it has its slot, waits for a worker behind the calls that were prefetched.
            wait = self._beside_behind - self._near.seconds
            for line, slots in filled:
                share = (most_records - records) // len(filled), most_bytes // len(filled)
                chosen += self._behind(line, slots * PREFETCH, wait, *share)
        return chosen

    def _behind(self, line: Line, seconds: float, wait: float, records: int, size: int) -> list[Choice]:
        """The calls that a queue's slots should get through in `seconds`, so that they need no claim each."""
        chosen: list[Choice] = []
        while line.calls and len(chosen) < records:
            hint = line.calls[0][0]
            seconds -= self._estimates.costs.get(hint.handler, PREFETCH) + wait
            size -= self._estimates.size(hint)
            if seconds < 0 or size < 0 or not self._prefetches(line, hint):
                break
            chosen.append(Choice(line.queue, line.calls.popleft(), False, is_behind=True))
        return chosen

    def _prefetches(self, line: Line, hint: Due) -> bool:
        is_far = hint.wake > self._soon
        allowance, cost = self._far if is_far else self._near, self._estimates.costs.get(hint.handler)
        if cost is None or cost > allowance.seconds or allowance.calls <= 0 or (is_far and not line.may_lease_early):
            return False
        allowance.seconds -= cost
        allowance.calls -= 1
        return True


def _prefetch(context: NodeContext, membership: Membership, estimates: Estimates, backlogs: Iterable[Backlog]) -> float:
    """Half of this node's part of the backlog, in seconds of all its workers."""
    lines = (backlog.calls for backlog in backlogs if backlog.calls)
    seconds = sum(len(calls) * estimates.costs.get(calls[0][0].handler, 0) for calls in lines)
    half = seconds / context.workers / membership.size / 2
    return max(min(half, _LONGEST_PREFETCH, context.lease / SECOND / 20), PREFETCH)
