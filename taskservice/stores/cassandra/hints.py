"""What one node believes about when its tasks wake, from pointers and from the records it has seen."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping

from ...model.record import Record
from ...timing.clock import Clock
from ...timing.times import SECOND
from .buckets import UPDATE, Pointer
from .ranking import Ranking

_MOST_OBSERVATIONS = 4096  # losing one costs a read
_REMEMBER_INDEXED = 20.0
_MOST_INDEXED = 150_000
_SOON = 2 * SECOND
# A job's pointer can come before its record does. The later jobs of its group, or of a strict queue, wait this long.
_RECORD_WAIT = 5 * SECOND

# A revision that this process stored, with its pointer and listing row, and the record's first signature.
Indexed = tuple[int, bytes]
# Records as this process last read or wrote them (None if missing), and those of them that it indexed.
Observation = tuple[Mapping[str, Record | None], Mapping[str, Indexed]]


class Hints:
    """For each task of a queue, its newest pointer. Other threads may use only `observations`.

    The newest pointer's writer may have died before it stored the record. So until the record is seen, an older
    pointer that may still be the true one is kept as a fallback, and the task is offered at the earlier time.
    """

    def __init__(self, queue: str, pointer_to: Callable[[Record], Pointer], clock: Clock) -> None:
        self.handlers: frozenset[str] = frozenset()
        self.is_strict = False
        self.unstored: set[str] = set()  # the new tasks whose records the later tasks wait for
        self.observations: deque[Observation] = deque(maxlen=_MOST_OBSERVATIONS)
        self._queue = queue
        self._pointer_to = pointer_to
        self._clock = clock
        self._newest: dict[str, Pointer] = {}
        self._fallbacks: dict[str, Pointer] = {}
        self._ranking = Ranking()
        self._changed: dict[str, None] = {}  # the tasks whose place in the ranking may be out of date
        self._backoffs: dict[str, tuple[float, float]] = {}  # when to offer the task again, and the last delay
        self._indexed: dict[str, Indexed] = {}
        self._indexed_earlier: dict[str, Indexed] = {}
        self._indexed_since = clock.monotonic()

    def __len__(self) -> int:
        return len(self._newest)

    def add(self, pointers: Iterable[Pointer]) -> None:
        for pointer in pointers:
            if pointer.handler not in self.handlers or self.is_superseded(pointer):
                continue
            self._changed[pointer.id] = None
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
            if self.holds(pointer):
                self._changed[id] = None
            if self._newest.get(id) is pointer:
                del self._newest[id]
                self._backoffs.pop(id, None)
                self.unstored.discard(id)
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

    def holds(self, pointer: Pointer) -> bool:
        return self._newest.get(pointer.id) is pointer or self._fallbacks.get(pointer.id) is pointer

    def awaits_claim(self, pointer: Pointer, now: int) -> bool:
        return self._newest.get(pointer.id) is pointer and pointer.wake <= now and pointer.id not in self._backoffs

    def ranking(self, now: int) -> Ranking:
        """One pointer for each task that may be claimed, in order."""
        self._ranking.advance(now)
        changed, self._changed = self._changed | dict.fromkeys(self._backoffs), {}
        monotonic = self._clock.monotonic()
        for id in changed:
            pointer, fallback = self._newest.get(id), self._fallbacks.get(id)
            if id in self._backoffs and self._backoffs[id][0] > monotonic:
                pointer = None
            is_sooner = fallback is not None and (pointer is None or fallback.wake <= pointer.wake)
            self._ranking.put(id, fallback if is_sooner else pointer)
        return self._ranking

    def catch_up(self) -> None:
        """Correct the hints by the records that this process has read or written since the last call."""
        now = self._clock.monotonic()
        if now - self._indexed_since > _REMEMBER_INDEXED or len(self._indexed) > _MOST_INDEXED:
            self._indexed_earlier, self._indexed, self._indexed_since = self._indexed, {}, now
        if len(self._changed) > 2 * len(self._newest) + _MOST_OBSERVATIONS:
            self.ranking(self._clock.micros())  # otherwise only a poll empties it, and a busy node makes none
        soon = self._clock.micros() + _SOON
        newest, fallbacks, backoffs = self._newest, self._fallbacks, self._backoffs
        while self.observations:
            records, indexed = self.observations.popleft()
            self._indexed.update(indexed)
            if self.unstored:
                self.unstored.difference_update(records)
            for id, record in records.items():
                if hint := newest.get(id):
                    self._changed[id] = None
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
        self._changed[pointer.id] = None

    def _await_record(self, hint: Pointer, record: Record | None, now: float) -> None:
        """The hint is ahead of its record: the task was deleted, or the writer is slow or dead."""
        id = hint.id
        self._fallbacks.pop(id, None)
        if self.is_superseded(hint) or (record is None and hint.origin == UPDATE):
            del self._newest[id]
            self._backoffs.pop(id, None)
            return
        if record is None and (hint.group or self.is_strict) and abs(self._clock.micros() - hint.rev) < _RECORD_WAIT:
            self.unstored.add(id)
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
