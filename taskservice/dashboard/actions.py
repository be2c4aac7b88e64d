"""The route behind every button. Each action is a POST, and one that destroys something asks first."""

from collections.abc import Callable
from functools import partial

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ..service import TaskService
from .bulk_actions import BulkActions
from .corrections import correct
from .forms import Form, Question, read_form
from .open_plans import OpenPlans
from .rendering import address, own_page, redirect, render
from .step_actions import StepActions
from .task_actions import TaskActions


class Actions:
    """An action's target is in the query, because browsers change the line ends of a form's fields."""

    def __init__(self, service: TaskService, after: Callable[[], None]) -> None:
        self._service = service
        self._after = after
        plans = OpenPlans(service)
        one, many, steps = TaskActions(service, plans), BulkActions(service, plans), StepActions(service)
        self._actions: dict[str, Callable[[Request, Form], str | Question | Response]] = {
            "pause": one.pause,
            "resume": one.resume,
            "trigger": one.trigger,
            "run-slice": one.run_slice,
            "backfill": one.backfill,
            "give-up": one.give_up,
            "cancel": one.cancel,
            "retry": one.retry,
            "correct": partial(correct, service),
            "forget": one.forget,
            "send": steps.send,
            "rewind": steps.rewind,
            "retry-all": many.retry_all,
            "retry-jobs": many.retry_jobs,
            "forget-all": many.forget_jobs,
            "clear": many.clear,
            "prune": many.prune,
            "pause-queue": many.pause_queue,
            "resume-queue": many.resume_queue,
        }

    async def perform(self, request: Request) -> Response:
        if request.path_params["name"] not in self._actions:
            raise HTTPException(404)
        return await run_in_threadpool(self._perform, request, await read_form(request))

    def _perform(self, request: Request, form: Form) -> Response:
        name, id = request.path_params["name"], request.query_params.get("id", "")
        back = request.state.back = own_page(form.get("back"))  # the page of an error leads there too
        if "edit" in form:
            return render(request, "range.html", id=id, form=form, error="")
        try:
            result = self._actions[name](request, form)
        except ValueError as error:
            if "start" in form:
                return render(request, "range.html", 400, id=id, form=form, error=str(error))
            result = f"Nothing changed: {error}."
        if isinstance(result, Response):
            return result
        if isinstance(result, Question):
            return render(request, "confirm.html", question=result, form={**form, **result.agreed})
        self._after()
        if name == "forget" and back.startswith(("task?", "slice?")) and self._service.get(id) is None:
            back = address("jobs", status="failed")
        if name == "rewind":  # the step's own page has gone with the step
            back = address("task", id=id)
        return redirect(request, back, result)
