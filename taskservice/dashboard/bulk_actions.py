"""The actions on a queue, or on many tasks at once. Those that ask first touch only what they have counted."""

from typing import NamedTuple

from starlette.requests import Request

from ..presenting.obstacles import obstacles_to_many
from ..presenting.plans import failed_work, side_notes
from ..presenting.wording import counted
from ..service import TaskService, operations
from ..service.plans import Action, Plan, Result
from .finding import JOB_FILTERS, job_filter
from .forms import Form, Question, typed_time
from .open_plans import OpenPlans
from .words import quoted, timestamp

_FILTER_WORDS = {"q": "part of the id"}
_RETRIED = "gets a new set of attempts"


class _Words(NamedTuple):
    status: str
    verb: str
    effect: str
    done: str


class BulkActions:
    def __init__(self, service: TaskService, plans: OpenPlans) -> None:
        self._service = service
        self._admin = operations(service).admin
        self._plans = plans

    def retry_all(self, request: Request, form: Form) -> str | Question:
        """Failed jobs and failed slices."""
        consequence = f"Each of them {_scope(request)} {_RETRIED}."
        return self._plans.ask_or_act(
            request,
            form,
            self._admin.retrying(None, request.query_params.get("queue"), None),
            question=lambda plan: Question(f"Retry {failed_work(plan.counted)}?", consequence, "Retry all"),
            notice=lambda result: f"Retrying {failed_work(result.done)}.{side_notes(result)}{self._waits(result)}",
            if_empty="Nothing changed: nothing has failed.",
        )

    def retry_jobs(self, request: Request, form: Form) -> str | Question:
        action = self._admin.retrying(None, request.query_params.get("queue"), job_filter(request.query_params))
        return self._on_jobs(request, form, action, _Words("failed", "Retry", _RETRIED, "Retrying"))

    def forget_jobs(self, request: Request, form: Form) -> str | Question:
        action = self._admin.forgetting(None, request.query_params.get("queue"), job_filter(request.query_params))
        return self._on_jobs(request, form, action, _Words("failed", "Forget", "is deleted", "Forgot"))

    def clear(self, request: Request, form: Form) -> str | Question:
        action = self._admin.clearing(request.query_params.get("queue"), job_filter(request.query_params))
        return self._on_jobs(request, form, action, _Words("waiting", "Cancel", "is cancelled", "Cancelled"))

    def prune(self, request: Request, form: Form) -> str | Question:
        def question(plan: Plan) -> Question:
            consequence = "These were declared in code, and no live node declares them now. They are cancelled."
            title = f"Prune {counted(plan.counted.tasks, 'orphaned schedule')}?"
            return Question(title, consequence, "Prune", tuple(plan.ids))

        return self._plans.ask_or_act(
            request,
            form,
            self._admin.pruning(),
            question=question,
            notice=lambda result: f"Pruned {counted(result.done.tasks, 'schedule')}.{side_notes(result)}",
            if_empty="No schedule is orphaned.",
        )

    def pause_queue(self, request: Request, form: Form) -> str:
        queue, text = request.query_params.get("queue", ""), form.get("until", "").strip()
        until = typed_time(request, text, "until", ahead=True) if text else None
        how_long = f" until {timestamp(until)} UTC" if until else ""
        if self._service.pause_queue(queue, until):
            return f"Paused the queue {quoted(queue)}{how_long}. Runs in progress go on."
        return f"Nothing changed: the queue {quoted(queue)} was already paused{how_long}."

    def resume_queue(self, request: Request, form: Form) -> str:
        if self._service.resume_queue(queue := request.query_params.get("queue", "")):
            return f"Resumed the queue {quoted(queue)}."
        return f"Nothing changed: the queue {quoted(queue)} was not paused."

    def _waits(self, retried: Result) -> str:
        return obstacles_to_many(self._service, retried.done)

    def _on_jobs(self, request: Request, form: Form, action: Action, words: _Words) -> str | Question:
        def question(plan: Plan) -> Question:
            jobs = counted(plan.counted.jobs, f"{words.status} job")
            consequence = f"Each {words.status} job that is now {_scope(request)} {words.effect}."
            return Question(f"{words.verb} {jobs}?", consequence, f"{words.verb} them")

        def notice(result: Result) -> str:
            waits = "" if action.ending else self._waits(result)
            return f"{words.done} {counted(result.done.jobs, f'{words.status} job')}.{side_notes(result)}{waits}"

        nothing = f"Nothing changed: there is no {words.status} job {_scope(request)}."
        return self._plans.ask_or_act(request, form, action, question=question, notice=notice, if_empty=nothing)


def _scope(request: Request) -> str:
    query = request.query_params
    where = f"in the queue {quoted(query['queue'])}" if "queue" in query else "in any queue"
    given = [name for name in JOB_FILTERS if query.get(name, "").strip()]
    filters = " and ".join(f"{_FILTER_WORDS.get(name, name)} {quoted(query[name].strip())}" for name in given)
    return f"{where} with the {filters}" if filters else where
