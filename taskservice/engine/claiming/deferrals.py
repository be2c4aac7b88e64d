"""Waiting in memory for an input that is about to succeed.

An hour falls due together with its last minute. Storing that hold, and then its release, would take four writes.
"""

from collections.abc import Callable, Iterable, KeysView, Mapping

from ...model import inputs, runs, turns
from ...model.record import Record
from ...repository.pipelines import read_many
from ...timing.times import SECOND
from ..context import NodeContext
from .planner import MOST_BYTES

_LONGEST = 3.0
_IMMINENT = SECOND
# Upstream tasks that other nodes run are read this often, and for at most a fifth of the time.
_LOOK_EVERY, _REST = 0.01, 4


class Deferrals:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self.records: dict[str, Record] = {}  # those that wait, as they were read
        self._blockers: dict[str, str] = {}  # the upstream task that each waits for
        self._ends: dict[str, tuple[int, float]] = {}  # by id: a revision, and when its time to wait is used up
        self._bytes = 0
        self._look_at = 0.0

    @property
    def ids(self) -> KeysView[str]:
        return self.records.keys()

    def next_look(self) -> float:
        return self._look_at if self.records else float("inf")

    def defers(self, record: Record, find: Callable[[str], Record | None], now: int) -> bool:
        """If so, the node is to leave the record alone until it is released.

        `find` may return outdated upstream records: that costs a wait until the next look, and starts nothing.
        """
        if record.id in self.records:  # a claim may come upon a task that is waiting already
            self._end([record.id])
        upstream = _imminent_blocker(record, find, runs.claim_time(record, now))
        if upstream is None or self._bytes >= MOST_BYTES:
            return False
        monotonic = self._context.clock.monotonic()
        rev, ends = self._ends.get(record.id, (0, 0.0))
        if rev != record.rev:
            self._ends[record.id] = record.rev, monotonic + _LONGEST
        elif monotonic >= ends:
            return False
        self.records[record.id], self._blockers[record.id] = record, upstream
        self._bytes += len(record.payload)
        return True

    def release(self, upstreams: Mapping[str, Record], now: int) -> list[Record]:
        """End the waits that these records show to be over. Returns the tasks that waited."""
        records = self.records
        concerned = [(id, upstreams[other]) for id, other in self._blockers.items() if other in upstreams]
        return self._end([id for id, upstream in concerned if not _is_about_to_settle(upstream, records[id], now)])

    def look(self, *local: Iterable[str]) -> tuple[list[Record], dict[str, Record]]:
        """Returns the tasks whose time to wait is used up, and the upstream tasks that other nodes may be running.

        Those that are `local` are not read, because this node will write them next.
        """
        clock = self._context.clock
        if not self._ends or (began := clock.monotonic()) < self._look_at:
            return [], {}
        over = {id: ends for id, (_, ends) in self._ends.items() if began >= ends}
        expired = self._end([id for id in over if id in self.records])
        for id in [id for id, ends in over.items() if began >= ends + _LONGEST]:
            del self._ends[id]
        elsewhere = set(self._blockers.values()).difference(self.records, *local)
        found = read_many(self._context.store, sorted(elsewhere))
        self._look_at = began + max(_LOOK_EVERY, (clock.monotonic() - began) * (1 + _REST))
        return expired, found

    def _end(self, ids: list[str]) -> list[Record]:
        ended = [self.records.pop(id) for id in ids]
        for record in ended:
            del self._blockers[record.id]
            self._bytes -= len(record.payload)
        return ended


def _imminent_blocker(record: Record, find: Callable[[str], Record | None], now: int) -> str | None:
    """An upstream task that holds all that the record has to do, and that is running or about to."""
    if record.is_job:
        may_wait = not record.lease and record.start_by is None
    else:
        is_due = record.next is not None and turns.due_time(record, record.next) <= now
        may_wait = is_due and not record.spans and not record.current
    # Jobs tend to end in the order in which they are named.
    for id in reversed(record.definition.after) if may_wait and not record.paused else ():
        if (upstream := find(id)) and _is_about_to_settle(upstream, record, now):
            return id
    return None


def _is_about_to_settle(upstream: Record, dependent: Record, now: int) -> bool:
    if upstream.spans or upstream.wake is None:
        return False
    if dependent.is_job:
        return upstream.is_job and upstream.status == "live" and upstream.lease is not None and upstream.wake > now
    if not inputs.is_behind(upstream, dependent):
        return False
    if upstream.lease:
        return upstream.wake > now
    return upstream.wake <= max(now, dependent.wake or 0) + _IMMINENT
