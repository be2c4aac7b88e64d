"""The steps of an async handler, whose branches may run side by side, race, and cancel each other."""

import asyncio
import inspect
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from ...api.step_runner import Waiting, Work
from ...api.steps import StepFailed, Suspended
from ...timing.times import SECOND
from ..running import outcomes
from .functions import Functions
from .passes import Pass, Unfinished
from .rules import Abandoned, Failure, Result, Rules, StepAttempt, Value
from .turns import Turns, in_thread, outlast_cancellation

# A branch may be between two steps when the others wait. It gets this many seconds to reach the next.
_BETWEEN_STEPS = 0.05
_LOOK_EVERY = 0.005
# An abandoned step waits this much longer than it first did for the handler to cancel it again.
_CANCELLED_WITHIN = 5.0

Gate = asyncio.Future[None]


class Branches:
    def __init__(self, this_pass: Pass, rules: Rules, functions: Functions) -> None:
        self._pass = this_pass
        self._rules = rules
        self._functions = functions
        self._turns = Turns(this_pass)
        self._tasks: set[asyncio.Task[Any]] = set()  # those that are in a step
        self._first_task: asyncio.Task[Any] | None = None
        self._moves = 0  # it rises whenever a step begins or ends
        self._parked: dict[Gate, Unfinished] = {}
        self._held: list[Gate] = []  # branches whose failures wait for the other steps to end
        self._abandoned: set[Gate] = set()
        self._watch: asyncio.Task[None] | None = None

    async def run(self, step: Work | Waiting) -> Any:
        task, began = asyncio.current_task(), time.monotonic()
        assert task is not None
        self._first_task = self._first_task or task
        self._turns.has_branches |= task is not self._first_task
        self._tasks.add(task)
        self._moves += 1
        try:
            return await self._give_to_handler(step.name, await self._result_of(step))
        except asyncio.CancelledError:
            self._pass.note_cancelled(step.name, int((time.monotonic() - began) * SECOND))
            raise
        except Suspended:
            # If nothing awaits this branch, asyncio would log its suspension as an error that was never retrieved.
            task.add_done_callback(lambda _: task.cancelled() or task.exception())
            raise
        finally:
            self._tasks.discard(task)
            self._moves += 1

    async def close(self, is_cancelled: bool) -> None:
        """The handler has ended. Its steps in progress are finished, unless it was cancelled."""
        for waiter in [*self._parked, *self._held, *self._abandoned, *(self._tasks if is_cancelled else ())]:
            waiter.cancel()
        while self._tasks:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(_LOOK_EVERY)

    async def _result_of(self, step: Work | Waiting) -> Result:
        rule = partial(self._rules.begin, step) if isinstance(step, Work) else partial(self._rules.wait, step)
        found = await self._in_turn(step.name, rule)
        return await self._attempt(found) if isinstance(found, StepAttempt) else found

    async def _in_turn(self, name: str, rule: Callable[[], StepAttempt | Result]) -> StepAttempt | Result:
        turn = self._turns.add(name, partial(self._pass.locked, rule))
        try:
            await asyncio.wait([turn.done])
        except asyncio.CancelledError:
            if turn.has_begun:
                await outlast_cancellation(turn.done)
                if turn.done.exception() is None:
                    self._pass.locked(partial(self._rules.give_back_signal, name))
            turn.done.cancel()
            raise
        found: StepAttempt | Result = turn.done.result()
        return found

    async def _attempt(self, attempt: StepAttempt) -> Result:
        """Neither a thread nor a write can be cancelled, so a cancellation takes effect once they have ended."""
        call = partial(attempt.work.function, *attempt.work.args)
        result, error, was_cancelled = None, None, False
        try:
            with self._functions.calling(attempt):
                if not inspect.iscoroutinefunction(attempt.work.function):
                    was_cancelled = await outlast_cancellation(thread := in_thread(copy_context(), call))
                    call = partial(thread.result)
                result = call()
                if inspect.isawaitable(result):
                    result = await outcomes.finish(result)
        except Exception as raised:
            error = raised
        finish = partial(self._pass.locked, partial(self._rules.finish, attempt, result, error))
        turn = self._turns.add(attempt.work.name, finish)
        was_cancelled |= await outlast_cancellation(turn.done)
        found: Result = turn.done.result()
        if was_cancelled:
            raise asyncio.CancelledError
        return found

    async def _give_to_handler(self, name: str, result: Result) -> Any:
        match result:
            case Value():
                return result.value
            case Unfinished():
                await self._park(result)
                raise Suspended
            case Abandoned():
                await self._await_cancellation(result.seconds + _CANCELLED_WITHIN)
                raise result.error
            case Failure():
                is_new = isinstance(result.error, StepFailed) and name not in self._pass.steps.standing_failures
                if is_new and self._turns.has_branches:
                    await self._hold()
                self._pass.locked(self._pass.note_failures_seen)
                raise result.error

    async def _park(self, unfinished: Unfinished) -> None:
        """The other branches go on until they wait too."""
        self._parked[gate := _new_gate()] = unfinished
        try:
            await self._until_quiet(gate)
        finally:
            del self._parked[gate]

    async def _hold(self) -> None:
        """The handler may answer a failure by undoing the other steps, and none of them may succeed after that."""
        self._held.append(gate := _new_gate())
        try:
            await self._until_quiet(gate)
        finally:
            self._held.remove(gate)
        self._pass.check_may_go_on()

    async def _await_cancellation(self, seconds: float) -> None:
        self._pass.check_may_go_on()
        self._abandoned.add(gate := _new_gate())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(gate, seconds)
        finally:
            self._abandoned.discard(gate)

    async def _until_quiet(self, gate: Gate) -> None:
        self._pass.check_may_go_on()
        self._moves += 1
        if self._watch is None or self._watch.done():
            self._watch = asyncio.create_task(self._open_gates_when_quiet())
        await gate

    async def _open_gates_when_quiet(self) -> None:
        moves = -1
        while (waiting := len(self._parked) + len(self._held)) and (moves != self._moves or waiting < len(self._tasks)):
            moves = self._moves
            await asyncio.sleep(_BETWEEN_STEPS)
        parked = sorted(self._parked.values(), key=lambda unfinished: unfinished.step.number)
        gates = list(self._held)
        if parked and (not self._held or any(unfinished.step.kind == "step" for unfinished in parked)):
            with suppress(Suspended):
                self._pass.suspend(parked)
            gates += self._parked
        elif parked:
            self._watch = asyncio.create_task(self._open_gates_when_quiet())
        for gate in gates:
            if not gate.done():
                gate.set_result(None)


def _new_gate() -> Gate:
    return asyncio.get_running_loop().create_future()
