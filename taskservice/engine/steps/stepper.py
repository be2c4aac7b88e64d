"""What a `Run` calls for its steps. It runs those of a plain handler itself."""

import asyncio
import inspect
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...api.step_runner import Waiting, Work
from ...api.steps import Suspended
from ...stores import abort_on_error
from ..calls import Claim
from ..running import outcomes
from ..running.outcomes import Outcome
from .branches import Branches
from .functions import Functions
from .passes import Pass, Unfinished
from .rules import Result, Rules, StepAttempt, Value

_LOOK_EVERY = 0.005


class Stepper:
    def __init__(self, this_pass: Pass, rules: Callable[[Pass], Rules] = Rules) -> None:
        self._pass = this_pass
        self._rules = rules(this_pass)
        self._functions = Functions()
        self._branches: Branches | None = None
        self._in_progress: list[str] = []  # the blocking steps, which the handler may have put on threads of its own

    def run(self, step: Work | Waiting) -> Any:
        self._check_caller(step)
        if _is_on_event_loop():
            self._pass.refuse(
                f"run.{step.kind}({step.name!r}) would block the event loop: use await run.aio.{step.kind}"
            )
        self._in_progress.append(step.name)
        try:
            return self._give_to_handler(self._result_of(step))
        finally:
            self._in_progress.remove(step.name)

    async def run_async(self, step: Work | Waiting) -> Any:
        self._check_caller(step)
        self._branches = self._branches or Branches(self._pass, self._rules, self._functions)
        return await self._branches.run(step)

    def succeed_in(self, connection: object, result: Any, succeed_run: Callable[[], Any]) -> Any:
        if (attempt := self._functions.current()) is not None:
            attempt.succeeds_itself = True
            return abort_on_error(connection, lambda: self._succeed_step(attempt, connection, result))
        if self._pass.outcome is None and not self._functions.running:
            return succeed_run()
        return abort_on_error(connection, self._refuse_success)

    def cut_off(self, reason: str) -> None:
        self._pass.set_outcome(Outcome("snoozed", delay=1, reason=reason))

    def close(self) -> tuple[Outcome | None, BaseException | None]:
        """Once the handler has ended, wait for its steps on other threads. Returns what overrides its outcome."""
        self._pass.is_closed = True
        while self._in_progress and not _is_on_event_loop():
            time.sleep(_LOOK_EVERY)
        return self._pass.outcome, self._pass.error

    async def close_async(self, is_cancelled: bool) -> None:
        self._pass.is_closed = True
        if self._branches:
            await self._branches.close(is_cancelled)

    def _check_caller(self, step: Work | Waiting) -> None:
        if (outer := self._functions.current()) is not None:
            self._pass.refuse(
                f"run.{step.kind}({step.name!r}) is called inside step {outer.work.name!r}. A step's function cannot "
                "wait or have steps of its own: call them from the handler"
            )

    def _result_of(self, step: Work | Waiting) -> Result:
        if not isinstance(step, Work):
            return self._pass.locked(partial(self._rules.wait, step))
        if inspect.iscoroutinefunction(step.function):
            self._pass.refuse(f"step {step.name!r} has an async function: use await run.aio.step in an async handler")
        found = self._pass.locked(partial(self._rules.begin, step))
        return self._attempt(found) if isinstance(found, StepAttempt) else found

    def _attempt(self, attempt: StepAttempt) -> Result:
        result, error = None, None
        try:
            with self._functions.calling(attempt):
                result = attempt.work.function(*attempt.work.args)
        except Exception as raised:
            error = raised
        if inspect.isawaitable(result):
            if inspect.iscoroutine(result):
                result.close()
            self._pass.refuse(f"step {attempt.work.name!r} returned an awaitable: use await run.aio.step")
        return self._pass.locked(partial(self._rules.finish, attempt, result, error))

    def _give_to_handler(self, result: Result) -> Any:
        if isinstance(result, Value):
            return result.value
        with self._pass.lock:
            if isinstance(result, Unfinished):
                self._pass.suspend([result])
            self._pass.note_failures_seen()
        raise result.error

    def _succeed_step(self, attempt: StepAttempt, connection: object, result: Any) -> Any:
        write = self._pass.write_of(self._rules.succeeded(attempt, result))
        return self._pass.channel.succeed_step_in(self._pass.claim, connection, write)

    def _refuse_success(self) -> None:
        if self._pass.outcome is None:
            self._pass.refuse("run.succeed_in is called outside a step while one is running, as from a new thread")
        raise Suspended


async def finish_handler(pending: Any, claims: Sequence[Claim]) -> Any:
    """Await what a handler returned, and then the steps that it has left in progress."""
    is_cancelled = False
    try:
        return await outcomes.finish(pending)
    except asyncio.CancelledError:
        is_cancelled = True
        raise
    finally:
        for claim in claims:
            if isinstance(claim.stepper, Stepper):
                await claim.stepper.close_async(is_cancelled)


def close_steps(claims: Sequence[Claim]) -> tuple[Outcome | None, BaseException | None]:
    """For a call that has ended. Returns the outcome and the error, if its steps and not its handler decide them."""
    ending: tuple[Outcome | None, BaseException | None] = None, None
    for claim in claims:
        if isinstance(claim.stepper, Stepper) and (found := claim.stepper.close())[0]:
            ending = found
        # The garbage collector does not track a claim, so a cycle through its stepper would never be freed.
        claim.stepper = claim.channel = None
    return ending


def _is_on_event_loop() -> bool:
    try:
        return asyncio.current_task() is not None
    except RuntimeError:
        return False
