"""Making coroutines of the service's blocking methods, for `service.aio`."""

import asyncio
import inspect
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar, cast

from reactivex import Observable

P = ParamSpec("P")
T = TypeVar("T")


def twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @wraps(method)
    async def wrapper(*args: P.args, **kwargs: P.kwargs) -> Any:
        return await call_aside(method, *args, **kwargs)

    return wrapper


def emitting_twin(method: Callable[P, Observable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """`call_aside` awaits the observable. Only the type differs."""
    return cast(Callable[P, Coroutine[Any, Any, T]], twin(method))


async def call_aside(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("connection") is None:
        result = await asyncio.to_thread(method, *args, **kwargs)
    else:  # a connection belongs to its thread or its event loop
        result = method(*args, **kwargs)
    return await result if inspect.isawaitable(result) else result
