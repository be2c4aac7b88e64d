"""Running a handler's steps: calling their functions, and ending the pass when a step has to wait."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Any, NoReturn

from ...api.step_runner import Waiting, Work
from ...api.steps import Suspended
from ...stores import abort_on_error
from ..calls import Claim
from ..running import outcomes
from ..running.executor import handler_threads
from ..running.outcomes import Outcome
from .passes import Pass, Unfinished
from .rules import Rules, StepAttempt

_LOOK_EVERY = 0.005
# A branch of an async handler may be between two steps when the others wait. It gets this long to reach the next.
_BETWEEN_STEPS = 0.05

_inside: ContextVar["tuple[Stepper, StepAttempt] | None"] = ContextVar("inside_step", default=None)
_handler_task: ContextVar["asyncio.Task[Any] | None"] = ContextVar("handler_task", default=None)


class Stepper:
    def __init__(self, this_pass: Pass, rules: Callable[[Pass], Rules] = Rules) -> None:
        self._pass = this_pass
        self._rules = rules(self._pass)
        self._lock = threading.RLock()
        self._busy: set[object] = set()  # a token for each step in progress, or its task if it is async
        self._begun = 0
        self._functions = 0  # those that are running
        self._parked: dict[asyncio.Future[None], Unfinished] = {}
        self._watch: asyncio.Task[None] | None = None

    def step(self, work: Work) -> Any:
        self._check_caller(work.name, "step", blocks=True)
        if inspect.iscoroutinefunction(work.function):
            self._pass.refuse(f"step {work.name!r} has an async function: use await run.aio.step in an async handler")
        return self._or_suspend(self._run_plain(work))

    def wait(self, waiting: Waiting) -> Any:
        self._check_caller(waiting.name, waiting.kind, blocks=True)
        return self._or_suspend(self._locked(self._rules.wait, waiting))

    async def step_async(self, work: Work) -> Any:
        self._check_caller(work.name, "step", blocks=False)
        return await self._or_park(self._run_async(work))

    async def wait_async(self, waiting: Waiting) -> Any:
        self._check_caller(waiting.name, waiting.kind, blocks=False)
        return await self._or_park(self._in_thread(self._locked, self._rules.wait, waiting))

    def succeed_in(self, connection: object, result: Any, succeed_run: Callable[[], Any]) -> Any:
        if (attempt := self._current_attempt()) is not None:
            attempt.succeeds_itself = True
            return abort_on_error(connection, lambda: self._succeed_step(attempt, connection, result))
        if self._pass.outcome is None and not self._functions:
            return succeed_run()
        return abort_on_error(connection, self._refuse_success)

    def cut_off(self, reason: str) -> None:
        self._pass.set_outcome(Outcome("snoozed", delay=1, reason=reason))

    def close(self) -> tuple[Outcome | None, BaseException | None]:
        """Once the handler has ended, wait for its steps on other threads. Returns what overrides its outcome."""
        self._pass.is_closed = True
        while self._busy and not _is_on_event_loop():
            time.sleep(_LOOK_EVERY)
        return self._pass.outcome, self._pass.error

    async def close_async(self, is_cancelled: bool) -> None:
        self._pass.is_closed = True
        for waiter in [*self._parked, *(self._busy.copy() if is_cancelled else ())]:
            if isinstance(waiter, asyncio.Future):
                waiter.cancel()
        # A thread cannot be cancelled, and its run must not be seen to end while it goes on.
        while self._busy:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(_LOOK_EVERY)

    def _check_caller(self, name: str, method: str, blocks: bool) -> None:
        self._begun += 1
        if (outer := self._current_attempt()) is not None:
            self._pass.refuse(
                f"run.{method}({name!r}) is called inside step {outer.work.name!r}. A step's function cannot wait or "
                "have steps of its own: call them from the handler"
            )
        if blocks and _is_on_event_loop():
            self._pass.refuse(f"run.{method}({name!r}) would block the event loop: use await run.aio.{method}")

    def _current_attempt(self) -> StepAttempt | None:
        inside = _inside.get()
        return inside[1] if inside and inside[0] is self else None

    def _run_plain(self, work: Work) -> Any:
        self._busy.add(token := object())
        try:
            attempt = self._locked(self._rules.begin, work)
            return self._call_plain(attempt) if isinstance(attempt, StepAttempt) else attempt
        finally:
            self._busy.discard(token)

    def _call_plain(self, attempt: StepAttempt) -> Any:
        """If the function returns an awaitable, so does this, and the attempt is not finished."""
        marker = _inside.set((self, attempt))
        self._functions += 1
        try:
            result = attempt.work.function(*attempt.work.args)
        except Exception as error:
            return self._locked(self._rules.finish, attempt, None, error)
        finally:
            self._functions -= 1
            _inside.reset(marker)
        if inspect.isawaitable(result):
            return _Pending(attempt, result)
        return self._locked(self._rules.finish, attempt, result, None)

    async def _run_async(self, work: Work) -> Any:
        if inspect.iscoroutinefunction(work.function):
            attempt = await self._in_thread(self._locked, self._rules.begin, work)
            if not isinstance(attempt, StepAttempt):
                return attempt
            return await self._call_async(attempt, lambda: work.function(*work.args))
        found = await self._in_thread(self._run_plain, work)
        return await self._call_async(found.attempt, lambda: found.result) if isinstance(found, _Pending) else found

    async def _call_async(self, attempt: StepAttempt, call: Callable[[], Any]) -> Any:
        marker = _inside.set((self, attempt))
        self._functions += 1
        try:
            result = await outcomes.finish(call())
        except Exception as error:
            return await self._in_thread(self._locked, self._rules.finish, attempt, None, error)
        finally:
            self._functions -= 1
            _inside.reset(marker)
        return await self._in_thread(self._locked, self._rules.finish, attempt, result, None)

    async def _in_thread(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """It goes on if the caller is cancelled, so that a function which has returned has its result stored."""
        loop = asyncio.get_running_loop()
        future = loop.run_in_executor(handler_threads.get(), copy_context().run, function, *arguments)
        self._busy.add(token := object())
        future.add_done_callback(lambda _: self._busy.discard(token))
        return await asyncio.shield(future)

    def _locked(self, rule: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            return rule(*arguments)

    def _or_suspend(self, found: Any) -> Any:
        if isinstance(found, _Pending):
            if inspect.iscoroutine(found.result):
                found.result.close()
            self._pass.refuse(f"step {found.attempt.work.name!r} returned an awaitable: use await run.aio.step")
        if isinstance(found, Unfinished):
            self._pass.suspend([found, *self._parked.values()])
        return found

    async def _or_park(self, step: Awaitable[Any]) -> Any:
        task = asyncio.current_task()
        assert task is not None
        self._busy.add(task)
        try:
            found = await step
            self._busy.discard(task)
            return await self._park(found) if isinstance(found, Unfinished) else found
        except Suspended:
            # If nothing awaits this branch, asyncio would log its suspension as an error that was never retrieved.
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
            raise
        finally:
            self._busy.discard(task)

    async def _park(self, unfinished: Unfinished) -> NoReturn:
        """The handler's other branches go on until they wait too."""
        self._pass.check_may_go_on()
        ended = asyncio.get_running_loop().create_future()
        self._parked[ended] = unfinished
        if self._watch is None or self._watch.done():
            is_branch = asyncio.current_task() is not _handler_task.get()
            self._watch = asyncio.create_task(self._suspend_when_quiet(_BETWEEN_STEPS if is_branch else 0))
        try:
            await ended
        finally:
            del self._parked[ended]
        raise Suspended

    async def _suspend_when_quiet(self, quiet_for: float) -> None:
        begun, was_busy = -1, True
        while self._parked and (was_busy or self._busy or begun != self._begun):
            begun, was_busy = self._begun, bool(self._busy)
            await asyncio.sleep(max(quiet_for, _LOOK_EVERY) if was_busy else quiet_for)
        if parked := {ended: found for ended, found in self._parked.items() if not ended.done()}:
            with suppress(Suspended):
                self._pass.suspend(sorted(parked.values(), key=lambda found: found.step.number))
            for ended in parked:
                ended.set_result(None)

    def _succeed_step(self, attempt: StepAttempt, connection: object, result: Any) -> Any:
        write = self._pass.write_of(self._rules.succeeded(attempt, result))
        return self._pass.channel.succeed_step_in(self._pass.claim, connection, write)

    def _refuse_success(self) -> None:
        if self._pass.outcome is None:
            self._pass.refuse("run.succeed_in is called outside a step while one is running, as from a new thread")
        raise Suspended


class _Pending:
    """What a step's plain function has left to be awaited."""

    def __init__(self, attempt: StepAttempt, result: Any) -> None:
        self.attempt = attempt
        self.result = result


async def finish_handler(pending: Any, claims: Sequence[Claim]) -> Any:
    """Await what a handler returned, and then the steps that it has left in progress."""
    _handler_task.set(asyncio.current_task())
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
