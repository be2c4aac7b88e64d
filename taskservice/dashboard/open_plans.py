"""The plans whose questions are open in some browser."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import replace

from starlette.requests import Request

from ..presenting.forecasts import effect_lines
from ..presenting.plans import dependents_warning
from ..service import TaskService, operations
from ..service.plans import Action, Plan, Result
from .forms import Form, Question, is_confirmed

# A plan holds every id that it counted, so only the newest few are kept.
_KEPT = 4


class OpenPlans:
    def __init__(self, service: TaskService) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._plans: dict[tuple[str, str], Plan] = {}

    def ask_or_act(
        self,
        request: Request,
        form: Form,
        action: Action,
        *,
        question: Callable[[Plan], Question],
        notice: Callable[[Result], str],
        if_empty: str,
    ) -> str | Question:
        """Carry out the plan that the form agrees to, or else ask about a new one, with all that follows from it."""
        address = f"{request.url.path}?{request.url.query}"
        ticket = form.get("ticket", "") if is_confirmed(form) else ""
        with self._lock:
            plan = self._plans.pop((address, ticket), None)
        # If all that was counted has changed since, the question is asked anew.
        if plan is not None and (result := plan.carry_out()).done.tasks:
            return notice(result)
        plan = operations(self._service).admin.plan(action)
        if not plan.counted.tasks:
            return if_empty
        # Another process may have asked the question. Its plan is this one, unless something has changed since.
        if ticket and form.get("digest") == plan.digest:
            return notice(plan.carry_out())
        asked = question(plan)
        preface = "Nothing has been done yet, because the tasks have changed since you were asked. " * bool(ticket)
        agreed = {**asked.agreed, "ticket": self._keep(address, plan), "digest": plan.digest}
        consequence = preface + asked.consequence + dependents_warning(plan.counted)
        return replace(asked, consequence=consequence, agreed=agreed, counts=effect_lines(plan.counted.downstream))

    def _keep(self, address: str, plan: Plan) -> str:
        ticket = secrets.token_hex(8)
        with self._lock:
            self._plans[address, ticket] = plan
            if len(self._plans) > _KEPT:
                del self._plans[next(iter(self._plans))]
        return ticket
