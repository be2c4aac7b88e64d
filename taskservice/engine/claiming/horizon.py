"""Which work a claim may take. A started node takes all that is due, but a `tick()` has to end."""

from collections.abc import Iterable

from ...model.record import Record
from ...timing.clock import Clock


class Horizon:
    """All that is due at present."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def due_by(self) -> int:
        """The latest wake time that a poll asks for."""
        return self._clock.micros()

    def includes(self, record: Record) -> bool:
        return True

    def note_written(self, records: Iterable[Record]) -> None:
        """This node has just written these."""

    def admit(self, ids: Iterable[str]) -> None:
        """The work of this node's own handlers has just made these tasks due."""

    @property
    def is_present(self) -> bool:
        return True


class FixedHorizon(Horizon):
    """The work that was due when this was made, even if a later write has given it a new wake time.

    What that work makes due counts too, but not what other processes add meanwhile.
    """

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self._began = self._due_by = clock.micros()
        self._admitted: dict[str, int] = {}  # when each was

    def due_by(self) -> int:
        return self._due_by

    def includes(self, record: Record) -> bool:
        if record.wake is None or record.wake <= self._began:
            return True
        if record.id in self._admitted and not _was_tried(record, self._admitted[record.id]):
            return True
        if record.definition.after and (record.is_job or not record.spans):
            first = record.current.slice if record.current else record.next
            return (
                first is not None and first <= self._began and not (record.is_job and _was_tried(record, self._began))
            )
        return any(max(span.first, span.due) <= self._began and span.kind != "failed" for span in record.spans)

    def note_written(self, records: Iterable[Record]) -> None:
        now = self._clock.micros()
        for record in records:
            if record.wake is not None and self._due_by < record.wake <= now and self.includes(record):
                self._due_by = record.wake

    def admit(self, ids: Iterable[str]) -> None:
        if admitted := dict.fromkeys(ids, now := self._clock.micros()):
            self._admitted |= admitted
            self._due_by = now

    @property
    def is_present(self) -> bool:
        return self._due_by == self._clock.micros()


def _was_tried(record: Record, since: int) -> bool:
    return bool(record.log) and record.log[-1].at >= since
