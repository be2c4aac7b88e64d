"""The one account of a recurring task's slices that have not succeeded. Totals, verdicts, tabs and the grid read it."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from ..api.ranges import slice_count
from ..api.views import late_spans, overdue_span, owed_spans
from ..api.waits import without_planned
from ..model import spans, timeline
from ..model.record import Record
from ..model.schedule import MOST_COUNTED
from ..model.spans import Span
from ..timing.times import SECOND

# A slice that has only just fallen due is about to start, and clocks differ by about as much.
ON_TIME = 2 * SECOND


class Account:
    """From the record alone, which forgets no outcome. Nothing counts for a cancelled task: it can never run."""

    def __init__(self, record: Record, now: int) -> None:
        self._record = record
        self._now = now
        self._counts = not record.is_job and record.status != "cancelled"

    @property
    def owed(self) -> list[Span]:
        """Without those that are about to start, and those whose steps wait as planned."""
        return without_planned(self._record, owed_spans(self._record, self._now, ON_TIME), self._now - ON_TIME)

    @property
    def held(self) -> list[Span]:
        return [span for span in self._record.spans if span.held and self._counts]

    @property
    def failed(self) -> list[Span]:
        return [span for span in self._record.spans if span.kind == "failed" and self._counts]

    @property
    def late(self) -> list[Span]:
        return late_spans(self._record, self._now) if self._counts else []

    @property
    def is_owing(self) -> bool:
        return bool(self.failed or self.owed)

    @property
    def passing(self) -> list[Span]:
        """What has passed in a pause that still lasts. It is not stored as skipped until the pause ends."""
        record = self._record
        passed = overdue_span(record, self._now) if record.paused and self._counts else None
        return [replace(passed, kind="skipped")] if passed else []

    @property
    def skipped(self) -> list[Span]:
        """Slices that passed without running, that nobody gave up, and that no backfill is about to run."""
        stored = [span for span in self._record.outcomes if span.kind == "skipped" and self._counts]
        with suppress(ValueError):  # the schedule names a zone that this machine lacks, or makes no sense
            stored = stored and spans.subtract(stored, timeline.pending(self._record))
        return [*stored, *self.passing]


def at_least(ranges: Iterable[Span]) -> int:
    """How many slices they hold. A range that is too long to count adds the most that is counted."""
    return sum(slice_count(span) or MOST_COUNTED for span in ranges)
