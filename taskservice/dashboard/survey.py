"""The survey for the overview, which also ranks the tasks by their trouble."""

from contextlib import suppress
from dataclasses import dataclass, field

from ..api.views import Status
from ..api.waits import is_retrying
from ..model import timeline
from ..model.record import Record
from ..model.spans import Span
from ..presenting.survey import Findings, is_running_late, skipped_lately, survey
from ..service import TaskService, operations
from ..service.accounts import Account
from ..timing.times import SECOND

_STAYS_ONCE_MENDED = 15 * 60 * SECOND

# Higher comes first on the overview: whether anything has failed or is late, and since when.
Rank = tuple[bool, int]


@dataclass
class RankedFindings(Findings):
    ranks: dict[str, Rank] = field(default_factory=dict)


class Survey:
    def __init__(self, service: TaskService) -> None:
        self._service = service
        self._last_failing: dict[str, tuple[Rank, int]] = {}  # and when that was seen

    def take(self) -> tuple[Status, RankedFindings]:
        now, ranks = operations(self._service).now(), {}
        failing = {id: last for id, last in self._last_failing.items() if last[1] > now - _STAYS_ONCE_MENDED}

        def visit(record: Record) -> None:
            rank = _rank(record, now)
            if rank and rank[0]:
                failing[record.id] = rank, now
            elif record.id in failing:
                rank = failing[record.id][0]
            else:
                rank = _mended(record, now) or rank
            if rank:
                ranks[record.id] = rank

        status, found = survey(self._service, visit)
        self._last_failing = failing
        return status, RankedFindings(**vars(found), ranks=ranks)


def _rank(record: Record, now: int) -> Rank | None:
    account = Account(record, now)
    trouble = [*account.owed, *account.failed, *skipped_lately(record, now)]
    if (attempt := record.current) and is_running_late(record, now):
        running = timeline.span_of(record, attempt, "running")
        trouble.append(Span(running.first, running.last, running.schedule, "running", attempt.count - 1))
    retried = {journal.slice for journal in record.journals if not journal.has_succeeded and is_retrying(journal)}
    if failing := [span for span in trouble if span.attempts or span.first in retried] or account.late:
        return True, _start_of_newest(failing)
    return (False, _start_of_newest(trouble)) if trouble else None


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
