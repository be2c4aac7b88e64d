"""Planning an action, asking about the plan, and carrying it out."""

from typing import NoReturn

from ..presenting.forecasts import effect_lines
from ..presenting.plans import dependents_warning
from ..service import TaskService, operations
from ..service.plans import Action, Plan, Result
from .connecting import confirm
from .exits import fail
from .terminal import progress, warn


def make_plan(service: TaskService, action: Action) -> Plan:
    with progress("Counting") as advance:
        return operations(service).admin.plan(action, advance)


def carry_out(plan: Plan, question: str, yes: bool) -> Result:
    if plan.counted.tasks:
        for id, effect in effect_lines(plan.counted.downstream):
            warn(f"Downstream, {id!r}: {effect}.")
        confirm(question + dependents_warning(plan.counted), yes)
    with progress("Changing") as advance:
        return plan.carry_out(advance)


def fail_as_changed(id: str) -> NoReturn:
    fail(f"task {id!r} has changed, or gained a dependent, since it was read, so it was left alone; run this again")
