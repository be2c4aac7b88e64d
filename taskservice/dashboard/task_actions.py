"""The actions on one task or job. Each returns a notice that names it, or a question to ask first."""

from datetime import datetime

from starlette.requests import Request

from ..api.views import TaskState
from ..api.waits import wait_of
from ..errors import UnknownTask
from ..presenting.forecasts import effect_lines, slice_total, totals
from ..presenting.obstacles import caller_keeps_failure, obstacle_to, run_in_progress, unserved
from ..presenting.plans import RUN_IS_STOPPED, cancel_warning, failed_work, side_notes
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


class TaskActions:
    def __init__(self, service: TaskService, plans: OpenPlans) -> None:
        self._service = service
        self._plans = plans

    def pause(self, request: Request, form: Form) -> str:
        if self._service.pause(id := _id(request)):
            return f"Paused {quoted(id)}.{run_in_progress(self._service, id)}"
        return f"Nothing changed: {quoted(id)} was paused already, or had ended."

    def resume(self, request: Request, form: Form) -> str:
        if self._service.resume(id := _id(request)):
            return f"Resumed {quoted(id)}.{obstacle_to(self._service, id).text}"
        return f"Nothing changed: {quoted(id)} was not paused."

    def trigger(self, request: Request, form: Form) -> str:
        state = self._state(request)
        woken = self._wake_notice(state.id, None, f"the job {quoted(state.id)}")
        time = self._service.trigger(state.id)
        if is_job(state.task):
            return (woken or f"Made the job {quoted(state.id)} due now.") + obstacle_to(self._service, state.id).text
        obstacle = obstacle_to(self._service, state.id, time)
        return f"Triggered {quoted(state.id)}, as the slice {timestamp(time)} UTC.{obstacle.text}"

    def run_slice(self, request: Request, form: Form) -> str | Question:
        state, time = self._state(request), slice_time(request)
        name = f"the slice {timestamp(time)} UTC of {quoted(state.id)}"
        woken = self._wake_notice(state.id, time, name)
        if state.task.after and (state.held or not woken) and not is_confirmed(form):
            again = "again once they succeed" if state.task.refresh else "only this once"
            consequence = f"The slice {timestamp(time)} UTC runs now, even if inputs are missing, and {again}."
            return Question("Run this slice without waiting for its inputs?", consequence, "Run it", (state.id,))
        self._service.trigger(state.id, time_slice=time)
        return (woken or f"Made {name} due now.") + obstacle_to(self._service, state.id, time).text

    def backfill(self, request: Request, form: Form) -> str | Question:
        ops, state, (start, end) = operations(self._service), self._state(request), _range(request, form)
        nothing = f"Nothing changed: in that range, {quoted(state.id)} has no past slice that is not about to run."
        # Slices that pass while the question is open were not counted in it.
        asked_at = _number(form, "asked_at", ops.now())
        if "at" in request.query_params:
            period, which = Period.of_slices(start, end), _which(start, end, "past")
        else:
            period = Period.touching(start, end, asked_at)
            which = f"Every past slice whose window touches the time from {timestamp(start)} to {timestamp(end)} UTC"
        planned = ops.admin.preview_backfills([state.id], period)
        if not (forecast := planned.downstream):
            return nothing
        sizes = {"slices": slice_total(forecast) or 0, "tasks": len(forecast), "jobs": planned.dependents.total()}
        notes = cancel_warning(planned) + unserved(self._service, (effect.queue for effect in forecast.values()))
        if is_confirmed(form) and all(size <= _number(form, name, -1) for name, size in sizes.items()):
            if not ops.admin.backfill_many([state.id], period):
                return nothing
            waits = " The task is paused, so the backfill waits until it is resumed." if state.paused else ""
            return f"Backfill requested for {quoted(state.id)}: {totals(forecast)}.{waits}{notes}"
        consequence = f"{which} runs, even if it has succeeded before."
        if len(forecast) > 1:
            consequence += " So do the slices downstream that have used it, or that wait for it."
        agreed = {"start": start.isoformat(), "end": end.isoformat(), "asked_at": str(asked_at)}
        return Question(
            f"Run {totals(forecast)}?",
            consequence + notes,
            "Backfill",
            agreed=agreed | {name: str(size) for name, size in sizes.items()},
            counts=effect_lines(forecast),
        )

    def give_up(self, request: Request, form: Form) -> str | Question:
        id, (start, end) = _id(request), _range(request, form)

        def question(plan: Plan) -> Question:
            consequence = f"{_which(start, end, 'owed')} is recorded as given up, and is not replayed."
            agreed = {"start": start.isoformat(), "end": end.isoformat()}
            return Question(f"Give up {counted(plan.counted.slices, 'slice')}?", consequence, "Give up", (id,), agreed)

        return self._plans.ask_or_act(
            request,
            form,
            operations(self._service).admin.giving_up(id, start, end),
            question=question,
            notice=lambda result: _notice(f"Gave up {counted(result.done.slices, 'slice')} of", id, result),
            if_empty=f"Nothing changed: {quoted(id)} owes no slice there that is not running.",
        )

    def cancel(self, request: Request, form: Form) -> str | Question:
        ops, state = operations(self._service), self._state(request)
        is_running = is_job(state.task) and state.status == "active"
        # A job that has started since the question is not stopped: nobody has agreed to that.
        running = form.get("running") == "yes" if is_confirmed(form) else is_running

        def question(plan: Plan) -> Question:
            if not is_job(state.task):
                owed = f", and what it owes is written off: {words.slice_count(state.owed)} in all" * bool(state.owed)
                effect = f"It gets no more slices{owed}." + RUN_IS_STOPPED * (state.status == "active")
                return Question("Cancel this task?", effect, "Cancel the task", (state.id,))
            title, effect = "Cancel this job?", "It will not go on." if state.waits_for else "It will not start."
            if running:
                title, effect = "Cancel this running job?", "Its handler is told to stop, and it is not retried."
            agreed = {"running": "yes" if running else "no"}
            return Question(title, effect, "Cancel the job", (state.id,), agreed)

        return self._plans.ask_or_act(
            request,
            form,
            ops.admin.cancelling([ops.record(state.id)], running),
            question=question,
            notice=lambda result: _notice("Cancelled", state.id, result),
            if_empty=f"Nothing changed: {quoted(state.id)} has ended, or has started meanwhile.",
        )

    def retry(self, request: Request, form: Form) -> str:
        admin, id = operations(self._service).admin, self._state(request).id
        time = slice_time(request) if "at" in request.query_params else None
        name = f"the slice {timestamp(time)} UTC of {quoted(id)}" if time else quoted(id)
        done = admin.plan(admin.retrying(id, None, None, to_micros(time) if time else None)).carry_out().done
        if not done.tasks:
            return f"Nothing changed: {name} has no failed work to retry."
        what = f"{failed_work(done)} of {name}" if done.recurring and not time else name
        notes = obstacle_to(self._service, id, time).text + caller_keeps_failure(self._service, id)
        return f"Gave {what} a new set of attempts.{notes}"

    def forget(self, request: Request, form: Form) -> str | Question:
        state = self._state(request)

        def question(plan: Plan) -> Question:
            consequence = "It is deleted."
            if plan.counted.recurring:
                slices = counted(plan.counted.slices, "slice")
                consequence = f"Its failed slices are recorded as given up: {slices} in all."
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
