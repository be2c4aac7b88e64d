"""`service.aio`: the service's blocking methods, for async code."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from reactivex import Observable

if TYPE_CHECKING:
    from .facade import TaskService

P = ParamSpec("P")
T = TypeVar("T")


class AsyncService:
    """Each method is the twin of the service's, and runs on a thread. One that gives an observable gives its value."""

    def __init__(self, service: "TaskService") -> None:
        self._service = service
        self.start = _twin(service.start)
        self.tick = _twin(service.tick)
        self.time_until_next = _twin(service.time_until_next)
        self.shutdown = _twin(service.shutdown)
        self.schedule_task = _emitting_twin(service.schedule_task)
        self.enqueue = _emitting_twin(service.enqueue)
        self.enqueue_many = _emitting_twin(service.enqueue_many)
        self.outcome = _emitting_twin(service.outcome)
        self.pause = _twin(service.pause)
        self.resume = _twin(service.resume)
        self.pause_queue = _twin(service.pause_queue)
        self.resume_queue = _twin(service.resume_queue)
        self.trigger = _twin(service.trigger)
        self.backfill = _twin(service.backfill)
        self.give_up = _twin(service.give_up)
        self.retry = _twin(service.retry)
        self.forget = _twin(service.forget)
        self.clear = _twin(service.clear)
        self.prune = _twin(service.prune)
        self.ping = _twin(service.ping)
        self.get = _twin(service.get)
        self.tasks = _twin(service.tasks)
        self.jobs = _twin(service.jobs)
        self.counts = _twin(service.counts)
        self.history = _twin(service.history)
        self.steps = _twin(service.steps)
        self.slices = _twin(service.slices)
        self.explain = _twin(service.explain)
        self.status = _twin(service.status)
        self.health = _twin(service.health)

    # A type checker cannot carry overloads through `_twin`, so these two are written out.

    async def cancel(self, id: str, *, running: bool = False, connection: object = None) -> bool:
        """`TaskService.cancel`."""
        is_cancelled: bool = await _call(self._service.cancel, id, running=running, connection=connection)
        return is_cancelled

    async def send(
        self, id: str, signal: str, value: Any = None, *, key: str | None = None, connection: object = None
    ) -> bool:
        """`TaskService.send`."""
        is_sent: bool = await _call(self._service.send, id, signal, value, key=key, connection=connection)
        return is_sent


def _twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def twin(*args: P.args, **kwargs: P.kwargs) -> Any:
        return await _call(method, *args, **kwargs)

    return twin


def _emitting_twin(method: Callable[P, Observable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """`_call` awaits the observable. Only the type differs."""
    return cast(Callable[P, Coroutine[Any, Any, T]], _twin(method))


async def _call(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("connection") is None:
        result = await asyncio.to_thread(method, *args, **kwargs)
    else:  # a connection belongs to its thread or its event loop
        result = method(*args, **kwargs)
    return await result if inspect.isawaitable(result) else result
