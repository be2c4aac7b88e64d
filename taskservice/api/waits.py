"""What a record alone says about work whose steps wait: as planned, or to be tried again."""

from typing import Literal

import msgspec

from ..model import journals
from ..model.record import Record
from ..model.spans import Span
from ..model.step_records import Journal, StepKind, Suspension, decode_entry
from ..model.steps import Steps

WaitsFor = Literal["sleep", "signal", "children", "retry"]
WAITS_FOR: dict[StepKind, WaitsFor] = {"sleep": "sleep", "receive": "signal", "call": "children", "step": "retry"}


def job_wait(record: Record, now: int) -> Suspension | None:
    """None once the job is due, because it then waits only for a node."""
    if not (record.journals and record.is_job and record.status == "live") or record.lease:
        return None
    journal = journals.find(record)
    return journal.suspension if journal and record.current and record.current.due > now else None


def span_wait(record: Record, span: Span, now: int) -> Suspension | None:
    """Slices share a span only if they are due at the same time, so its first stands for all."""
    journal = journals.find(record, span.first, span.generation) if span.due > now else None
    return journal.suspension if journal else None


def wait_of(record: Record, slice: int | None, now: int) -> Suspension | None:
    """Of a job, or of one slice of a recurring task."""
    if slice is None:
        return job_wait(record, now)
    holder = next((span for span in record.spans if span.due > now and span.holds(slice)), None)
    journal = journals.find(record, slice, holder.generation) if holder else None
    return journal.suspension if journal else None


def is_planned(wait: Suspension | None) -> bool:
    """A plain step waits only because it has failed."""
    return wait is not None and wait.kind != "step"


def without_planned(record: Record, spans: list[Span], now: int) -> list[Span]:
    return [span for span in spans if not is_planned(span_wait(record, span, now))]


def is_retrying(journal: Journal | None) -> bool:
    """Whether a step has failed and has attempts left. The count of its work's attempts does not show it."""
    if journal is None:
        return False
    if journal.suspension:
        return not is_planned(journal.suspension)
    # The entry of an unfinished step stays in the tail, so no row need be read.
    try:
        latest = Steps(map(decode_entry, journal.tail)).by_name.values()
    except msgspec.DecodeError:  # one damaged journal must not take the verdict away
        return False
    return any(step.error is not None and not step.has_ended for step in latest)
