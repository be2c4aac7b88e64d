"""The part of a service that is code: its handlers, its queues and its declared schedules."""

import inspect
import threading
from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from .checks import check_count, check_name
from .declaring import Declaring, Decorator, F
from .engine.setup import Setup
from .queues import ErrorHook, Queue
from .retry import Retry
from .task import Task
from .times import Duration, optional_micros


class Registry(Declaring):
    _setup: Setup
    _registering: threading.Lock

    def handler(self, name: str) -> Decorator:
        """Register a function, plain or async, that takes a `Run` (in a queue with batches, a list of them)."""
        if callable(name):
            raise TypeError('give the handler a name: @service.handler("name")')
        name = check_name(name, "handler")

        def register(function: F) -> F:
            _check_handler(function)
            with self._registering:
                if self._setup.handlers.get(name, function) != function:
                    raise ValueError(f"another function is already the handler {name!r}")
                self._setup.handlers = {**self._setup.handlers, name: function}
            return function

        return register

    def queue(
        self,
        name: str,
        *,
        retry: Retry | None = None,
        max_concurrency: int | None = None,
        batch_size: int | None = None,
        batch_wait: Duration | None = None,
        payload_type: Any = None,
        on_error: ErrorHook | None = None,
        executor: Literal["thread", "process"] = "thread",
    ) -> None:
        """Configure a queue, replacing any earlier settings, and serve it."""
        name = check_name(name, "queue")
        if retry is not None and not isinstance(retry, Retry):
            raise TypeError(f"retry must be a Retry, not {type(retry).__name__}")
        if batch_wait is not None and batch_size is None:
            raise ValueError("batch_wait needs a batch_size")
        if on_error is not None and (not callable(on_error) or inspect.iscoroutinefunction(on_error)):
            raise TypeError("on_error must be a plain function that takes a run and an exception")
        kind = str(executor).strip().lower()
        if kind not in ("thread", "process"):
            raise ValueError(f"executor must be 'thread' or 'process', not {executor!r}")
        queue = Queue(
            name,
            retry or Retry(),
            None if max_concurrency is None else check_count(max_concurrency, "max_concurrency", 1, 1_000_000),
            None if batch_size is None else check_count(batch_size, "batch_size", 1, 10_000),
            optional_micros(batch_wait, "batch_wait", allow_zero=True),
            None if payload_type is None else msgspec.json.Decoder(payload_type),
            on_error,
            kind == "process",
        )
        with self._registering:
            self._setup.queues = {**self._setup.queues, name: queue}

    def _know_queues(self, names: Iterable[str]) -> None:
        with self._registering:
            known = self._setup.queues
            self._setup.queues = known | {name: Queue(name) for name in names if name not in known}

    def _declare(self, **options: Any) -> Decorator:
        Task("check", **options)  # a mistake shows on the decorator's line

        def declare(function: F) -> F:
            id = options.get("id") or getattr(function, "__name__", "")
            if not id or id == "<lambda>" or id in self._setup.declared:
                raise ValueError(f"the schedule {id!r} needs an id of its own: pass id=")
            self.handler(id)(function)
            self._add_declaration(Task(id, **{**options, "id": id}))
            return function

        return declare

    def _add_declaration(self, task: Task) -> None:
        raise NotImplementedError


def _check_handler(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"a handler must be a function, not {type(function).__name__}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a handler cannot be a generator: calling one runs none of its code")
    if inspect.isfunction(function):
        try:
            inspect.signature(function, follow_wrapped=False).bind(None)
        except TypeError:
            raise TypeError(f"the handler {function.__name__} must take one argument, the run") from None
