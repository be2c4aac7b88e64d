"""What a task's record alone says about each of its slices."""

from collections.abc import Iterator
from contextlib import suppress

from ..api.views import owed_spans
from ..api.waits import is_planned, span_wait
from ..model import timeline
from ..model.record import Record
from ..model.spans import FOREVER, Span
from ..service.accounts import ON_TIME, Account

OUTCOMES = ("succeeded", "replayed", "running", "waiting", "owed", "held", "failed", "skipped")
UNKNOWN = "unknown"
_BY_KIND = {
    "succeeded": "succeeded",
    "failed": "failed",
    "skipped": "skipped",
    "given_up": "skipped",
    "untracked": UNKNOWN,
    "unknown": UNKNOWN,
}


def outcome_of(record: Record, span: Span, now: int) -> str:
    """Of a range that `past` gave."""
    if span.kind == "running":
        return "running" if record.lease and record.lease.expiry > now else "owed"
    if not span.held and is_planned(span_wait(record, span, now - ON_TIME)):
        return "waiting"
    return _BY_KIND.get(span.kind, "held" if span.held else "owed")


def past(record: Record, now: int) -> list[Span]:
    """The task's slices that have come, oldest first, without one that is about to start or was triggered."""
    try:
        line = timeline.timeline(record)
    except ValueError:  # the schedule names a zone that this machine lacks, or makes no sense
        line = [*record.outcomes, *timeline.open_spans(record)]
    found = [span for span in line if span.kind not in ("outside", "coming")]
    if record.status == "live" and record.next is not None:
        found += Account(record, now).passing
        found += [span for span in owed_spans(record, now, ON_TIME) if span.first == record.next]
    return sorted(found, key=lambda span: span.first)


def triggered(record: Record) -> list[Span]:
    """Slices between two boundaries that have no outcome yet. Only the ledger knows those that have one."""
    with suppress(ValueError):
        return [span for span in timeline.open_spans(record) if span.is_extra]
    return []


def newest_first(span: Span, until: int = FOREVER) -> Iterator[int]:
    with suppress(ValueError):  # without the zone, only the range's stored end can be shown
        time = span.last if span.last <= until else span.schedule.before(until + 1)
        while time is not None and time >= span.first:
            yield time
            time = span.schedule.before(time) if time > span.first else None


def holds(span: Span, slice: int) -> bool:
    return slice == span.first or next(newest_first(span, slice), None) == slice


def neighbours(record: Record, time: int) -> tuple[int | None, int | None]:
    """The task's slices before and after a time."""
    try:
        line = [span for span in timeline.timeline(record) if span.kind != "outside"]
        earlier, later = timeline.between(line, -FOREVER, time - 1), timeline.slice_after(line, time)
    except ValueError:  # the schedule names a zone that this machine lacks, or makes no sense
        return None, None
    return earlier[-1].last if earlier else None, None if later == FOREVER else later
