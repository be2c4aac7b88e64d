"""Applying the rules to async steps one at a time, in an order that is the same on every pass."""

import asyncio
import heapq
from collections.abc import Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from ...model.spans import FOREVER
from ..running.executor import handler_threads
from .passes import Pass

# A result needs a few rounds of the event loop to reach the handler through `gather`, `wait` or a task group.
_ROUNDS = 10


@dataclass(eq=False)
class Turn:
    name: str
    rule: Callable[[], Any]
    done: "asyncio.Future[Any]"
    context: Context = field(default_factory=copy_context)
    has_begun: bool = False


class Turns:
    """Steps that have ended go first, in the order in which the handler first saw them end.

    So whichever branch won a race wins it again, and no new step overtakes one whose result came before it.
    """

    def __init__(self, this_pass: Pass) -> None:
        self._pass = this_pass
        self._arrived: list[Turn] = []
        self._ordered: list[tuple[int, int, Turn]] = []
        self._numbers = count()
        self._server: asyncio.Task[None] | None = None
        self._is_loaded = False
        self.has_branches = False

    def add(self, name: str, rule: Callable[[], Any]) -> Turn:
        """Cancel its `done` to withdraw it, unless it `has_begun`."""
        self._arrived.append(turn := Turn(name, rule, asyncio.get_running_loop().create_future()))
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._serve())
        return turn

    async def _serve(self) -> None:
        if not self._is_loaded:
            # If this fails, it has ended the pass, and each rule raises.
            await asyncio.wait([loading := in_thread(copy_context(), lambda: self._pass.steps)])
            self._is_loaded = loading.exception() is None
        while self._arrived or self._ordered:
            # The handler may cancel a branch, or reach an earlier step, in answer to the last result.
            for _ in range(_ROUNDS if self.has_branches else 0):
                await asyncio.sleep(0)
            for turn in self._arrived:
                heapq.heappush(self._ordered, (self._place(turn.name), next(self._numbers), turn))
            self._arrived = []
            place, _, turn = heapq.heappop(self._ordered)
            if not turn.done.cancelled():
                await self._take(turn, may_write=place == FOREVER)

    def _place(self, name: str) -> int:
        step = self._pass.steps.by_name.get(name) if self._is_loaded else None
        return self._pass.steps.end_order[name] if step and step.has_ended else FOREVER

    async def _take(self, turn: Turn, may_write: bool) -> None:
        turn.has_begun = True
        try:
            turn.done.set_result(await in_thread(turn.context, turn.rule) if may_write else turn.rule())
        except asyncio.CancelledError:  # the loop is closing
            turn.done.cancel()
            raise
        except BaseException as error:
            turn.done.set_exception(error)


def in_thread(context: Context, function: Callable[[], Any]) -> "asyncio.Future[Any]":
    return asyncio.get_running_loop().run_in_executor(handler_threads.get(), context.run, function)


async def outlast_cancellation(future: "asyncio.Future[Any]") -> bool:
    """Wait until it is done, and say whether the caller was cancelled meanwhile."""
    was_cancelled = False
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError:
            was_cancelled = True
    return was_cancelled
