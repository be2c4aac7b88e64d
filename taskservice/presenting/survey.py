"""One pass over the store for the verdict: the totals, and the trouble that no listing holds."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from ..api.ranges import total_slices
from ..api.views import Status
from ..api.waits import is_planned, is_retrying, job_wait
from ..model import journals, turns
from ..model.record import ENDED, Record, job_listing
from ..model.spans import Span
from ..service import TaskService, operations
from ..service.accounts import ON_TIME, Account, at_least
from ..stores.protocols import Store
from ..timing.times import HOUR, SECOND

BEHIND = 10 * SECOND
JOBS_READ = 500
_RECENT = 24 * HOUR


@dataclass
class Findings:
    overdue_runs: list[str] = field(default_factory=list)  # tasks in a run that is a replay, or started late
    skipped_slices: int = 0
    counted_all_skipped: bool = True
    skipped_lately: bool = False
    paused_tasks: int = 0
    retrying_jobs: int = 0
    expired_jobs: int = 0
    overdue_jobs: int = 0  # past their time, but paused or held, so they are no lag of their queue
    queues_with_jobs: set[str] = field(default_factory=set)  # that are waiting
    read_all_jobs: bool = True


def survey(service: TaskService, visit: Callable[[Record], object] = lambda _: None) -> tuple[Status, Findings]:
    """`visit` is shown each recurring task that is not cancelled."""
    ops, found, seen = operations(service), Findings(), set[str]()
    now = ops.now()

    def note(record: Record) -> None:
        # A task can move from one listing to another between the reads.
        if record.status != "cancelled" and record.id not in seen:
            seen.add(record.id)
            _note_task(found, record, now)
            visit(record)

    status = ops.status(note)
    for record in ops.records_in(ENDED):
        note(record)
    _note_jobs(found, ops.store, [queue.name for queue in status.queues], now)
    return status, found


def skipped_lately(record: Record, now: int) -> list[Span]:
    """The skipped slices that are still news: for a day, which starts again when the task completes.

    Those of a pause stay so for as long as it lasts.
    """
    account = Account(record, now)
    if record.status == "completed" and record.since > now - _RECENT:
        return account.skipped
    passing = account.passing
    return [span for span in account.skipped if span in passing or _is_recent(span, now)]


def is_running_late(record: Record, now: int) -> bool:
    """Whether a run is a replay, or started late. A pass that follows a planned wait is late by design."""
    attempt, lease = record.current, record.lease
    if attempt is None or lease is None or lease.expiry <= now:
        return False
    journal = journals.of_attempt(record, attempt)
    if attempt.count > 1 or is_retrying(journal):
        return True
    if journal and any(entry.slice == attempt.slice and entry.outcome == "snoozed" for entry in record.log):
        return False
    return record.since > turns.due_time(record, attempt.slice) + BEHIND


def _note_task(found: Findings, record: Record, now: int) -> None:
    found.paused_tasks += record.paused
    if is_running_late(record, now):
        found.overdue_runs.append(record.id)
    if skipped := Account(record, now).skipped:
        exact = total_slices(skipped)
        found.skipped_slices += exact or at_least(skipped)
        found.counted_all_skipped &= exact is not None
        found.skipped_lately = found.skipped_lately or bool(skipped_lately(record, now))


def _is_recent(span: Span, now: int) -> bool:
    """A node that comes back skips slices up to two boundaries after the last of them, so the day counts from there."""
    with suppress(ValueError):
        return (span.schedule.after(span.schedule.after(span.last) or span.last) or span.last) > now - _RECENT
    return True


def _note_jobs(found: Findings, store: Store, queues: list[str], now: int) -> None:
    listings = [job_listing(queue, state) for queue in queues for state in ("waiting", "active", "cancelled")]
    for listing in store.occupied(listings) if listings else ():
        is_ended = listing.startswith("cancelled")
        records = store.page(listing, (2**62, "") if is_ended else None, JOBS_READ, is_ended)
        if is_ended:
            records = [record for record in records if record.since > now - _RECENT]
            found.expired_jobs += sum((job.log[-1].reason or "").startswith("expired") for job in records if job.log)
        found.read_all_jobs &= len(records) < JOBS_READ
        found.queues_with_jobs |= {job.queue for job in records if job.state == "waiting"}
        for job in records:
            if job.status == "live" and job.current and not is_planned(job_wait(job, now - ON_TIME)):
                # A node that refuses a payload spends no attempt, so the count does not show it.
                if job.current.count > bool(job.lease) or job.misfit or is_retrying(journals.find(job)):
                    found.retrying_jobs += 1
                elif (job.paused or job.definition.after) and not job.lease and job.current.slice < now - BEHIND:
                    found.overdue_jobs += 1
