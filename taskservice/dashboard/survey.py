"""One pass over the store for the overview: the totals, and the trouble that no listing holds."""

from contextlib import suppress
from dataclasses import dataclass, field

from ..api.ranges import slice_count
from ..api.views import Status, late_spans
from ..api.waits import is_planned, is_retrying, job_wait
from ..model import journals, spans, timeline, turns
from ..model.record import Attempt, Record, job_listing
from ..model.schedule import MOST_COUNTED
from ..model.spans import Span
from ..service import TaskService, operations
from ..service.behind import ON_TIME, overdue_spans
from ..stores.protocols import Store
from ..timing.times import HOUR, SECOND

BEHIND = 10 * SECOND
_RECENT = 24 * HOUR
_STAYS_ONCE_MENDED = 15 * 60 * SECOND
_JOBS_READ = 500

# Higher comes first on the overview: whether anything has failed or is late, and since when.
Rank = tuple[bool, int]


@dataclass
class Findings:
    ranks: dict[str, Rank] = field(default_factory=dict)
    overdue_runs: list[str] = field(default_factory=list)  # tasks in a run that is a replay, or started late
    skipped_lately: int = 0
    skipped_earlier: int = 0
    paused_tasks: int = 0
    retrying_jobs: int = 0
    expired_jobs: int = 0
    overdue_jobs: int = 0  # past their time, but paused or held, so they are no lag of their queue
    read_all_jobs: bool = True


class Survey:
    def __init__(self, service: TaskService) -> None:
        self._service = service
        self._last_failing: dict[str, tuple[Rank, int]] = {}  # and when that was seen

    def take(self) -> tuple[Status, Findings]:
        ops, found = operations(self._service), Findings()
        now = ops.now()
        failing = {id: last for id, last in self._last_failing.items() if last[1] > now - _STAYS_ONCE_MENDED}

        def visit(record: Record) -> None:
            rank = _note_task(found, record, now)
            if rank and rank[0]:
                failing[record.id] = rank, now
            elif record.id in failing:
                rank = failing[record.id][0]
            else:
                rank = _mended(record, now) or rank
            if rank:
                found.ranks[record.id] = rank

        status = ops.status(visit)
        _note_jobs(found, ops.store, [queue.name for queue in status.queues], now)
        self._last_failing = failing
        return status, found


def skipped(record: Record) -> list[Span]:
    """Slices that passed in a pause or were dropped by `catch_up`, and that no backfill is about to run."""
    found = [span for span in record.outcomes if span.kind == "skipped"]
    with suppress(ValueError):  # the schedule names a zone that this machine lacks, or makes no sense
        return spans.subtract(found, timeline.pending(record)) if found else []
    return found


def _note_task(found: Findings, record: Record, now: int) -> Rank | None:
    found.paused_tasks += record.paused
    trouble = [*overdue_spans(record, now), *(span for span in record.spans if span.kind == "failed")]
    attempt, lease = record.current, record.lease
    is_running = attempt and lease and lease.expiry > now
    if attempt and is_running and _is_overdue(record, attempt):
        found.overdue_runs.append(record.id)
        running = timeline.span_of(record, attempt, "running")
        trouble.append(Span(running.first, running.last, running.schedule, "running", attempt.count - 1))
    for span in skipped(record):
        if _is_recent(span, now):
            found.skipped_lately += slice_count(span) or MOST_COUNTED
            trouble.append(span)
        else:
            found.skipped_earlier += slice_count(span) or MOST_COUNTED
    retried = {journal.slice for journal in record.journals if not journal.has_succeeded and is_retrying(journal)}
    if failing := [span for span in trouble if span.attempts or span.first in retried] or late_spans(record, now):
        return True, _start_of_newest(failing)
    return (False, _start_of_newest(trouble)) if trouble else None


def _is_overdue(record: Record, attempt: Attempt) -> bool:
    """Whether a run is a replay, or started late. A pass that follows a planned wait is late by design."""
    journal = journals.of_attempt(record, attempt)
    if attempt.count > 1 or is_retrying(journal):
        return True
    if journal and any(entry.slice == attempt.slice and entry.outcome == "snoozed" for entry in record.log):
        return False
    return record.since > turns.due_time(record, attempt.slice) + BEHIND


def _is_recent(span: Span, now: int) -> bool:
    """A node that comes back skips slices up to two boundaries after the last of them, so the day counts from there."""
    with suppress(ValueError):
        return (span.schedule.after(span.schedule.after(span.last) or span.last) or span.last) > now - _RECENT
    return True


def _start_of_newest(trouble: list[Span]) -> int:
    """When the newest unbroken series of these slices began. A backfill began when it was asked for."""
    ordered = sorted(trouble, key=lambda span: span.first)
    start = ordered.pop().first
    with suppress(ValueError):
        while ordered and (ordered[-1].schedule.after(ordered[-1].last) or 0) >= start:
            start = ordered.pop().first
    return max(start, *(span.generation for span in trouble))


def _mended(record: Record, now: int) -> Rank | None:
    """For a failure that came and went while nobody was looking."""
    for entry in reversed(record.log):
        if entry.outcome == "succeeded" and entry.attempt > 1 and entry.at > now - _STAYS_ONCE_MENDED:
            return True, entry.slice
    return None


def _note_jobs(found: Findings, store: Store, queues: list[str], now: int) -> None:
    listings = [job_listing(queue, state) for queue in queues for state in ("waiting", "active", "cancelled")]
    for listing in store.occupied(listings) if listings else ():
        is_ended = listing.startswith("cancelled")
        records = store.page(listing, (2**62, "") if is_ended else None, _JOBS_READ, is_ended)
        if is_ended:
            records = [record for record in records if record.since > now - _RECENT]
            found.expired_jobs += sum((job.log[-1].reason or "").startswith("expired") for job in records if job.log)
        found.read_all_jobs &= len(records) < _JOBS_READ
        for job in records:
            if job.status == "live" and job.current and not is_planned(job_wait(job, now - ON_TIME)):
                if job.current.count > bool(job.lease) or is_retrying(journals.find(job)):
                    found.retrying_jobs += 1
                elif (job.paused or job.definition.after) and not job.lease and job.current.slice < now - BEHIND:
                    found.overdue_jobs += 1
