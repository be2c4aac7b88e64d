"""`run.aio`: the blocking methods of a `Run`, for async handlers."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from datetime import datetime
from typing import Any, TypeVar, TypeVarTuple, overload

from ..timing.times import Duration
from .retry import Retry
from .step_runner import StepRunner, checked_call, checked_receive, checked_sleep, checked_work
from .task import Task

T = TypeVar("T")
Args = TypeVarTuple("Args")


class AsyncRun:
    """Each method is the twin of the `Run`'s. Steps may run side by side, as under `asyncio.gather`."""

    def __init__(
        self,
        steps: Callable[[], StepRunner],
        checkpoint: Callable[[Any], None],
        succeed_in: Callable[[object, Any], Any],
    ) -> None:
        self._steps = steps
        self._checkpoint = checkpoint
        self._succeed_in = succeed_in

    @overload
    async def step(
        self, name: str, function: Callable[[*Args], Awaitable[T]], /, *args: *Args, retry: Retry | None = None
    ) -> T: ...

    @overload
    async def step(
        self, name: str, function: Callable[[*Args], T], /, *args: *Args, retry: Retry | None = None
    ) -> T: ...

    async def step(self, name: str, function: Callable[..., Any], /, *args: Any, retry: Retry | None = None) -> Any:  # type: ignore[misc]
        """`Run.step`. An async function runs on the event loop, and a plain one on a thread."""
        return await self._steps().run_async(checked_work(name, function, args, retry))

    async def sleep(self, name: str, length: Duration | datetime, /) -> None:
        """`Run.sleep`."""
        await self._steps().run_async(checked_sleep(name, length))

    async def receive(self, name: str, /, *, signal: str | None = None, timeout: Duration | None = None) -> Any:
        """`Run.receive`."""
        return await self._steps().run_async(checked_receive(name, signal, timeout))

    async def call(self, name: str, tasks: Task | Iterable[Task], /, *, return_exceptions: bool = False) -> Any:
        """`Run.call`."""
        return await self._steps().run_async(checked_call(name, tasks, return_exceptions))

    async def checkpoint(self, value: Any) -> None:
        """`Run.checkpoint`."""
        await asyncio.to_thread(self._checkpoint, value)

    async def succeed_in(self, connection: object, result: Any = None) -> None:
        """`Run.succeed_in`, for an async connection."""
        if inspect.isawaitable(pending := self._succeed_in(connection, result)):
            await pending
