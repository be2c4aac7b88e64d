"""What one node believes about when its tasks wake, from pointers and from the records it has seen."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping

from ...model.record import Record
from ...timing.clock import Clock
from ...timing.times import SECOND
from ..protocols import Due
from .buckets import UPDATE, Pointer

_MOST_OBSERVATIONS = 4096  # losing one costs a read
_REMEMBER_INDEXED = 20.0
_MOST_INDEXED = 150_000
_SOON = 2 * SECOND
_KEPT_RECENT = 6 * SECOND  # one poll of a ranked lane may reach this much further back than the one before it

# A revision that this process stored, with its pointer and listing row, and the record's first signature.
Indexed = tuple[int, bytes]
# Records as this process last read or wrote them (None if missing), and those of them that it indexed.
Observation = tuple[Mapping[str, Record | None], Mapping[str, Indexed]]


class Hints:
    """For each task of a queue, its newest pointer. Other threads may use only `observations` and `agrees_with`.

    The newest pointer's writer may have died before it stored the record. So until the record is seen, an older
    pointer that may still be the true one is kept as a fallback, and the task is offered at the earlier time.
    """

    def __init__(self, queue: str, pointer_to: Callable[[Record], Pointer], clock: Clock) -> None:
        self.handlers: frozenset[str] = frozenset()
        self.observations: deque[Observation] = deque(maxlen=_MOST_OBSERVATIONS)
        self._queue = queue
        self._pointer_to = pointer_to
        self._clock = clock
        self._newest: dict[str, Pointer] = {}
        self._fallbacks: dict[str, Pointer] = {}
        # For a ranked lane, the tasks whose newest pointer may wake or have been written after `_recent_since`.
        self._recent: dict[str, None] | None = None
        self._recent_since = 0
        self._backoffs: dict[str, tuple[float, float]] = {}  # when to offer the task again, and the last delay
        self._indexed: dict[str, Indexed] = {}
        self._indexed_earlier: dict[str, Indexed] = {}
        self._indexed_since = clock.monotonic()

    def __len__(self) -> int:
        return len(self._newest)

    def clear(self) -> None:
        self._newest.clear()
        self._fallbacks.clear()

    def add(self, pointers: Iterable[Pointer]) -> None:
        for pointer in pointers:
            if pointer.handler not in self.handlers or self.is_superseded(pointer):
                continue
            if self._recent is not None:
                self._recent[pointer.id] = None
            hint = self._newest.setdefault(pointer.id, pointer)
            if hint is pointer:
                continue
            older, newer = (hint, pointer) if pointer.rev >= hint.rev else (pointer, hint)
            self._newest[pointer.id] = newer
            rivals = (older, self._fallbacks.pop(pointer.id, older))
            if possible := [rival for rival in rivals if _may_be_true(rival, newer)]:
                self._fallbacks[pointer.id] = min(possible, key=lambda rival: rival.wake)

    def retire(self, pointers: Iterable[Pointer]) -> None:
        """These pointers have been dropped from their bucket."""
        for pointer in pointers:
            id = pointer.id
            if self._newest.get(id) is pointer:
                del self._newest[id]
                self._backoffs.pop(id, None)
                if fallback := self._fallbacks.pop(id, None):
                    self._replace(fallback)
            elif self._fallbacks.get(id) is pointer:
                del self._fallbacks[id]

    def confirm(self, pointer: Pointer) -> None:
        """The closer has just read this pointer's record and found it due, which overrides all that was believed."""
        if pointer.handler in self.handlers:
            self._replace(pointer)
            for beliefs in (self._fallbacks, self._backoffs, self._indexed, self._indexed_earlier):
                beliefs.pop(pointer.id, None)

    def is_superseded(self, pointer: Pointer) -> bool:
        """Whether this process has itself indexed a later revision of the pointer's task.

        A creation can stall until its id has been used and purged, and then has a lower revision than that earlier
        life. So a creation's pointer is superseded only by a record that bears the creation's signature.
        """
        indexed = self._indexed.get(pointer.id) or self._indexed_earlier.get(pointer.id)
        if indexed is None or indexed[0] <= pointer.rev:
            return False
        return pointer.origin == UPDATE or (bool(pointer.signature) and pointer.signature == indexed[1])

    def agrees_with(self, record: Record) -> bool:
        hint = self._newest.get(record.id)
        return hint is not None and hint.rev == record.rev

    def holds(self, pointer: Pointer) -> bool:
        return self._newest.get(pointer.id) is pointer or self._fallbacks.get(pointer.id) is pointer

    def awaits_claim(self, pointer: Pointer, now: int) -> bool:
        return self._newest.get(pointer.id) is pointer and pointer.wake <= now and pointer.id not in self._backoffs

    def ready(self, horizon: int) -> list[Due]:
        """At most one hint for each task, in no order."""
        ready: list[Due] = [hint for hint in self._newest.values() if hint.wake <= horizon]
        if self._backoffs:
            now = self._clock.monotonic()
            ready = [hint for hint in ready if self._backoffs.get(hint.id, (0,))[0] <= now]
        if fallbacks := [hint for hint in self._fallbacks.values() if hint.wake <= horizon]:
            by_id = {hint.id: hint for hint in ready}
            for hint in fallbacks:
                if hint.wake <= by_id.get(hint.id, hint).wake:
                    by_id[hint.id] = hint
            return list(by_id.values())
        return ready

    def ready_since(self, since: int, horizon: int) -> list[Due]:
        """`ready`, for those that woke or were written after `since`.

        It includes those whose record is still awaited, so that later tasks of their group do not go ahead of them.
        """
        now, backoffs = self._clock.micros(), self._backoffs
        found: dict[str, Due] = {
            hint.id: hint
            for hint in self._candidates(since)
            if (hint.rev > since or hint.wake > since) and hint.wake <= horizon
        }
        for id, (offer_at, _) in backoffs.items():
            if id in found and abs(now - found[id].rev) > _SOON and offer_at > self._clock.monotonic():
                del found[id]
        for hint in self._fallbacks.values():
            if hint.wake <= min(horizon, found.get(hint.id, hint).wake):
                found[hint.id] = hint
        return list(found.values())

    def catch_up(self) -> None:
        """Correct the hints by the records that this process has read or written since the last call."""
        now = self._clock.monotonic()
        if now - self._indexed_since > _REMEMBER_INDEXED or len(self._indexed) > _MOST_INDEXED:
            self._indexed_earlier, self._indexed, self._indexed_since = self._indexed, {}, now
        if self._recent and len(self._recent) > 2 * len(self._newest) + _MOST_OBSERVATIONS:
            self._recent = None  # only a poll trims it, and a node whose workers are all busy makes none
        soon = self._clock.micros() + _SOON
        newest, fallbacks, backoffs = self._newest, self._fallbacks, self._backoffs
        while self.observations:
            records, indexed = self.observations.popleft()
            self._indexed.update(indexed)
            for id, record in records.items():
                hint = newest.get(id)
                if hint and (record is None or record.rev < hint.rev):
                    self._await_record(hint, record, now)
                    continue
                if backoffs:
                    backoffs.pop(id, None)
                fallback = fallbacks.pop(id, None) if fallbacks else None
                if record is None:
                    continue
                mine = record.lane == self._queue and record.handler in self.handlers
                if mine and hint and describes(hint, record):
                    continue
                # A later wake time needs no hint yet: its pointer is still to be loaded, unless it was the fallback.
                if mine and record.wake is not None and (record.lease or record.wake <= soon or fallback):
                    self._replace(self._pointer_to(record))
                elif hint:
                    del newest[id]

    def _replace(self, pointer: Pointer) -> None:
        self._newest[pointer.id] = pointer
        if self._recent is not None:
            self._recent[pointer.id] = None

    def _candidates(self, since: int) -> Iterable[Pointer]:
        """At least the pointers that wake or were written after `since`, without a pass over an old backlog."""
        if since < 0:
            return self._newest.values()
        floor = since - _KEPT_RECENT
        pointers: Iterable[Pointer] = self._newest.values()
        if self._recent is not None and since >= self._recent_since:
            floor, pointers = max(floor, self._recent_since), filter(None, map(self._newest.get, self._recent))
        recent = [hint for hint in pointers if hint.rev > floor or hint.wake > floor]
        self._recent, self._recent_since = {hint.id: None for hint in recent}, floor
        return recent

    def _await_record(self, hint: Pointer, record: Record | None, now: float) -> None:
        """The hint is ahead of its record: the task was deleted, or the writer is slow or dead."""
        id = hint.id
        self._fallbacks.pop(id, None)
        if self.is_superseded(hint) or (record is None and hint.origin == UPDATE):
            del self._newest[id]
            self._backoffs.pop(id, None)
            return
        delay = min(self._backoffs.get(id, (0, 0.002))[1] * 2, 1.0)
        self._backoffs[id] = now + delay, delay
        # A record below `stored_rev` is old news, from a thread that reported it late.
        if record is None or record.rev < hint.stored_rev or record.wake is None:
            return
        if record.lane == self._queue and record.handler in self.handlers:
            self._fallbacks[id] = self._pointer_to(record)


def describes(pointer: Pointer, record: Record) -> bool:
    """The revision alone cannot tell: a refused write may have chosen the same one as the write that applied."""
    return (pointer.rev, pointer.wake, pointer.handler) == (record.rev, record.wake, record.handler)


def _may_be_true(older: Pointer, newer: Pointer) -> bool:
    """Whether the record could still be as `older` says, which is only worth knowing if `newer` says otherwise."""
    return older.rev >= newer.stored_rev and (older.rev, older.wake) != (newer.rev, newer.wake)
