"""Calling a Django task, and ending as its steps say: their verdict overrides what the function returns or raises."""

from collections.abc import Mapping, Sequence
from inspect import iscoroutinefunction
from typing import Any

from asgiref.sync import async_to_sync

from ..api.run import Run, engine_side
from ..api.steps import Suspended
from ..engine.calls import Claim
from ..engine.steps.stepper import Stepper, finish_handler
from ..errors import LeaseLost


def call_task(run: Run, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Raises `Suspended` only if the attempt goes on in a later pass."""
    claim = engine_side(run)
    assert isinstance(claim, Claim)
    try:
        if iscoroutinefunction(task.func):
            # The event loop ends with this call, so the steps that are still in progress have to finish inside it.
            value = async_to_sync(finish_handler)(task.acall(*args, **kwargs), [claim])
        else:
            value = task.call(*args, **kwargs)
    except BaseException as error:
        _raise_verdict(claim)
        if isinstance(error, Suspended):
            raise LeaseLost("stopped before its next step: run.cancelled") from None
        raise
    _raise_verdict(claim)
    return value


def _raise_verdict(claim: Claim) -> None:
    """A task may have swallowed its `Suspended`, or a `TaskGroup` may have wrapped it."""
    outcome, error = claim.stepper.close() if isinstance(claim.stepper, Stepper) else (None, None)
    if outcome is None:
        return
    if error is not None and outcome.kind in ("failed", "fatal", "interrupted"):
        raise error
    raise Suspended
