"""The actions on one task or job. Each returns a notice that names it, or a question to ask first."""

from datetime import datetime

from starlette.requests import Request

from ..api.ranges import total_slices
from ..api.views import TaskState, owed_spans
from ..api.waits import wait_of
from ..errors import UnknownTask
from ..presenting.plans import dependents_warning, side_notes
from ..presenting.steps import wake_notice
from ..presenting.wording import counted
from ..service import TaskService, operations
from ..service.periods import Period
from ..service.plans import Plan, Result
from ..timing.times import to_micros
from . import words
from .forms import Form, Question, is_confirmed, slice_time, typed_time
from .open_plans import OpenPlans
from .words import is_job, quoted, timestamp

_MOST_LISTED = 20


class TaskActions:
    def __init__(self, service: TaskService, plans: OpenPlans) -> None:
        self._service = service
        self._plans = plans

    def pause(self, request: Request, form: Form) -> str:
        if self._service.pause(id := _id(request)):
            return f"Paused {quoted(id)}."
        return f"Nothing changed: {quoted(id)} was paused already, or had ended."

    def resume(self, request: Request, form: Form) -> str:
        resumed = self._service.resume(id := _id(request))
        return f"Resumed {quoted(id)}." if resumed else f"Nothing changed: {quoted(id)} was not paused."

    def trigger(self, request: Request, form: Form) -> str:
        state = self._state(request)
        woken = self._wake_notice(state.id, None, f"the job {quoted(state.id)}")
        time = self._service.trigger(state.id)
        if is_job(state.task):
            return woken or f"Made the job {quoted(state.id)} due now."
        return f"Triggered {quoted(state.id)}, as the slice {timestamp(time)} UTC."

    def run_slice(self, request: Request, form: Form) -> str | Question:
        state, time = self._state(request), slice_time(request)
        name = f"the slice {timestamp(time)} UTC of {quoted(state.id)}"
        woken = self._wake_notice(state.id, time, name)
        if state.task.after and (state.held or not woken) and not is_confirmed(form):
            again = "again once they succeed" if state.task.refresh else "only this once"
            consequence = f"The slice {timestamp(time)} UTC runs now, even if inputs are missing, and {again}."
            return Question("Run this slice without waiting for its inputs?", consequence, "Run it", (state.id,))
        self._service.trigger(state.id, time_slice=time)
        return woken or f"Made {name} due now."

    def backfill(self, request: Request, form: Form) -> str | Question:
        ops, state, (start, end) = operations(self._service), self._state(request), _range(request, form)
        waits = " The task is paused, so the backfill waits until it is resumed." if state.paused else ""
        nothing = f"Nothing changed: in that range, {quoted(state.id)} has no past slice that is not about to run."
        # Slices that pass while the question is open were not counted in it.
        asked_at = _number(form, "asked_at", ops.now())
        if "at" in request.query_params:
            period, which = Period.of_slices(start, end), _which(start, end, "past")
        else:
            period = Period.touching(start, end, asked_at)
            which = f"Every past slice whose window touches the time from {timestamp(start)} to {timestamp(end)} UTC"
        planned = ops.admin.preview_backfills([state.id], period)
        if not planned:
            return nothing
        total = total_slices(span for spans in planned.values() for span in spans)
        if is_confirmed(form) and (total or 0) <= _number(form, "slices", -1):
            changed = ops.admin.backfill_many([state.id], period)
            return f"Backfill requested for {quoted(state.id)}.{waits}" if changed else nothing
        consequence = f"{which} runs, even if it has succeeded before."
        if len(planned) > 1:
            consequence += " So do the slices downstream that have used it, or that wait for it."
        if len(planned) > _MOST_LISTED:
            consequence += f" The first {_MOST_LISTED} tasks are listed."
        agreed = {"start": start.isoformat(), "end": end.isoformat(), "asked_at": str(asked_at)}
        return Question(
            f"Run {counted(total, 'slice')} of {counted(len(planned), 'task')}?",
            consequence + waits,
            "Backfill",
            agreed=agreed | {"slices": str(total or 0)},
            counts=tuple((id, counted(total_slices(planned[id]), "slice")) for id in list(planned)[:_MOST_LISTED]),
        )

    def give_up(self, request: Request, form: Form) -> str | Question:
        ops, id, (start, end) = operations(self._service), _id(request), _range(request, form)
        owed = owed_spans(ops.record(id), ops.now())
        parts_owed = [part for span in owed if (part := span.within(to_micros(start), to_micros(end)))]
        total = total_slices(parts_owed)
        slices = counted(total, "slice")
        # More slices of the range can become owed while the question is open.
        is_agreed = is_confirmed(form) and form.get("slices") == str(total)
        if parts_owed and not is_agreed:
            consequence = f"{_which(start, end, 'owed')} is recorded as given up, and is not replayed."
            agreed = {"start": start.isoformat(), "end": end.isoformat(), "slices": str(total)}
            return Question(f"Give up {slices}?", consequence, "Give up", (id,), agreed)
        if parts_owed and self._service.give_up(id, start, end):
            return f"Gave up {slices} of {quoted(id)}."
        return f"Nothing changed: {quoted(id)} owes no slice there that is not running."

    def cancel(self, request: Request, form: Form) -> str | Question:
        ops, state = operations(self._service), self._state(request)
        is_running = is_job(state.task) and state.status == "active"
        # A job that has started since the question is not stopped: nobody has agreed to that.
        running = form.get("running") == "yes" if is_confirmed(form) else is_running

        def question(plan: Plan) -> Question:
            if not is_job(state.task):
                owed = f", and what it owes is written off: {words.slice_count(state.owed)} in all" * bool(state.owed)
                effect = f"It gets no more slices{owed}.{dependents_warning(plan.counted)}"
                return Question("Cancel this task?", effect, "Cancel the task", (state.id,))
            title, effect = "Cancel this job?", "It will not go on." if state.waits_for else "It will not start."
            if running:
                title, effect = "Cancel this running job?", "Its handler is told to stop, and it is not retried."
            agreed = {"running": "yes" if running else "no"}
            return Question(title, effect + dependents_warning(plan.counted), "Cancel the job", (state.id,), agreed)

        return self._plans.ask_or_act(
            request,
            form,
            ops.admin.cancelling([ops.record(state.id)], running),
            question=question,
            notice=lambda result: _notice("Cancelled", state.id, result),
            if_empty=f"Nothing changed: {quoted(state.id)} has ended, or has started meanwhile.",
        )

    def retry(self, request: Request, form: Form) -> str:
        if self._service.retry(id := self._state(request).id):
            return f"Gave {quoted(id)} a new set of attempts."
        return f"Nothing changed: {quoted(id)} has no failed work to retry."

    def forget(self, request: Request, form: Form) -> str | Question:
        state = self._state(request)

        def question(plan: Plan) -> Question:
            consequence = "It is deleted."
            if plan.counted.recurring:
                slices = counted(plan.counted.slices, "slice")
                consequence = f"Its failed slices are recorded as given up: {slices} in all."
            consequence += dependents_warning(plan.counted)
            return Question("Forget this failed work?", consequence, "Forget it", (state.id,))

        return self._plans.ask_or_act(
            request,
            form,
            operations(self._service).admin.forgetting(state.id, None, None),
            question=question,
            notice=lambda result: _notice("Forgot the failed work of", state.id, result),
            if_empty=f"Nothing changed: {quoted(state.id)} has no failed work.",
        )

    def _wake_notice(self, id: str, time: datetime | None, name: str) -> str | None:
        """What triggering this work is about to do, if its steps wait."""
        ops = operations(self._service)
        wait = wait_of(ops.record(id), None if time is None else to_micros(time), ops.now())
        return wake_notice(name, wait, ops.steps.would_wake(id, time)) if wait else None

    def _state(self, request: Request) -> TaskState:
        if (state := self._service.get(_id(request))) is None:
            raise UnknownTask(_id(request))
        return state


def _id(request: Request) -> str:
    return request.query_params.get("id", "")


def _notice(done: str, id: str, result: Result) -> str:
    if result.left:
        return f"Nothing changed: {quoted(id)} is no longer as it was when you were asked, or has a new dependent."
    return f"{done} {quoted(id)}.{side_notes(result)}"


def _number(form: Form, name: str, default: int) -> int:
    text = form.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 20 else default


def _range(request: Request, form: Form) -> tuple[datetime, datetime]:
    if "at" in request.query_params:
        return slice_time(request), slice_time(request, "to" if "to" in request.query_params else "at")
    start = typed_time(request, form.get("start", ""), "the start")
    end = typed_time(request, form.get("end", "").strip() or "now", "the end")
    if start > end:
        raise ValueError(f"start ({timestamp(start)}) is after end ({timestamp(end)})")
    return start, end


def _which(start: datetime, end: datetime, kind: str) -> str:
    if start == end:
        return f"The slice {timestamp(start)} UTC"
    return f"Every {kind} slice from {timestamp(start)} to {timestamp(end)} UTC"
