"""The steps on the page of a job or a slice, and the pages that show one step or the unread signals in full."""

from dataclasses import dataclass
from datetime import datetime

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ..api.waits import wait_of
from ..model import journals
from ..model.record import Record
from ..model.step_records import Journal, Suspension
from ..repository.journals import JournalDamaged
from ..service import TaskService, operations
from ..service.steps import can_wake, open_journal
from ..timing.times import to_micros
from . import step_views
from .forms import slice_time
from .rendering import problem, render
from .slices import Slices
from .step_views import CHILD_OUTCOMES, Timeline

_SIGNALS_A_PAGE = 50


@dataclass(frozen=True)
class Flow:
    """What the page of a job or a slice shows of its steps."""

    timeline: Timeline | None = None
    wait: Suspension | None = None
    can_wake: bool = False
    can_rewind: bool = False
    is_unreadable: bool = False


class StepPages:
    def __init__(self, service: TaskService, slices: Slices) -> None:
        self._ops = operations(service)
        self._slices = slices

    def flow(self, request: Request, record: Record, slice: int | None, journal: Journal | None) -> Flow:
        if journal is None:
            return Flow()
        now, first = self._ops.now(), request.query_params.get("steps", "")
        wait = wait_of(record, slice, now)
        try:
            steps = self._ops.steps.of_journal(record.id, journal)
        except JournalDamaged:  # the rest of the page, with its buttons, is still of use
            return Flow(wait=wait, is_unreadable=True)
        timeline = step_views.timeline(record.id, journal, steps, first, _is_live(record, journal), now)
        return Flow(timeline, wait, wait is not None and can_wake(steps), _can_rewind(record))

    def step(self, request: Request) -> Response:
        query, now = request.query_params, self._ops.now()
        record = self._ops.record(query.get("id", ""))
        time = None if record.is_job else slice_time(request)
        journal = self._journal(record, time, query.get("page"))
        steps = self._ops.steps.of_journal(record.id, journal)
        if journal is None or (step := steps.by_name.get(query.get("name", ""))) is None:
            return problem(request, 404, "No such step", "It has not been reached, was forgotten, or has expired.")
        which = query["which"] if query.get("which") in CHILD_OUTCOMES else ""
        return render(
            request,
            "step.html",
            section="jobs" if record.is_job else "tasks",
            id=record.id,
            time=time,
            token=query.get("page"),
            row=step_views.step_row(record.id, journal, steps, step, _is_live(record, journal), now),
            which=which,
            children=step_views.children_of(record.id, journal, steps, step, which, query.get("children", "")),
            can_rewind=_can_rewind(record),
        )

    def signals(self, request: Request) -> Response:
        query = request.query_params
        record = self._ops.record(query.get("id", ""))
        if not record.is_job:
            raise HTTPException(404)
        unread = self._ops.steps.unread_signals(record.id)
        if is_one := "number" in query:
            unread = [signal for signal in unread if str(signal.number + 1) == query["number"]]
        part = step_views.part_of(unread, query.get("signals", ""), _SIGNALS_A_PAGE)
        return render(request, "signals.html", section="jobs", id=record.id, signals=part, is_one=is_one)

    def _journal(self, record: Record, time: datetime | None, page: str | None) -> Journal | None:
        if time is None:
            return journals.find(record)
        slice = to_micros(time)
        return open_journal(record, slice) or self._slices.attempts(record, slice, self._ops.now(), page).journal


def _is_live(record: Record, journal: Journal) -> bool:
    has_failed = any(span.kind == "failed" and span.holds(journal.slice) for span in record.spans)
    return record.status == "live" and not journal.has_succeeded and not has_failed


def _can_rewind(record: Record) -> bool:
    return record.is_job and record.status != "live" and record.lease is None
