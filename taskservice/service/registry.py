"""The part of a service that is code: its handlers, its queues and its declared schedules."""

import inspect
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from ..api import job_names
from ..api.job import Job, declared_options, handler_of, schedule_options
from ..api.queues import Queue
from ..api.task import Task, spec_of
from ..engine.context import NodeContext
from ..model.registration import Request
from ..repository.graph import check_for_cycles


class Registry:
    """The only writer of the context's `handlers`, `queues`, hooks and `declared`."""

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._lock = threading.Lock()
        self.unstored: list[Request] = []  # declared schedules that wait for the node to start
        self.allows_processes = True
        self._sources: dict[str, tuple[str, object]] = {}  # the module and source of each job that has a default name
        self._implied: set[str] = set()  # handler names that come from `job_names.other_names`

    def reset_after_fork(self) -> None:
        self._lock = threading.Lock()

    def add_handler(self, name: str, function: Callable[..., Any]) -> None:
        handler = handler_of(function) if isinstance(function, Job) else function
        with self._lock:
            if name not in self._implied and self._context.handlers.get(name, handler) != handler:
                raise ValueError(f"another function is already the handler {name!r}")
            if name in self._implied:
                self._implied.remove(name)
                self._forget_options(name)
            self._context.handlers = {**self._context.handlers, name: handler}

    def add_job(self, job: Job[..., Any], function: Callable[..., Any], aliases: list[str], is_named: bool) -> None:
        if inspect.isfunction(function) and function in self._context.handlers.values():
            raise TypeError(
                f"{function.__name__} is already a handler, which is called with a Run and not with a job's "
                "arguments: put @service.job below the other decorator"
            )
        if not is_named and self._is_second_copy(job.name, function):
            return
        for name in (job.name, *aliases):
            self.add_handler(name, job)
        if not is_named:
            self._add_implied_names(job, function)
        options = declared_options(job)
        with self._lock:
            names = [each for each, handler in self._context.handlers.items() if handler is handler_of(job)]
            self._context.job_options = self._context.job_options | dict.fromkeys(names, options)
            self._context.handlers = dict(self._context.handlers)  # a running node then stores the options
        self.know_queues([options.queue])

    def _is_second_copy(self, name: str, function: Callable[..., Any]) -> bool:
        """A script that another module imports runs twice in one process, and defines each of its jobs twice."""
        module, source = function.__module__, job_names.source_of(function)
        first_module, first_source = self._sources.setdefault(name, (module, source))
        return module != first_module and source == first_source

    def _add_implied_names(self, job: Job[..., Any], function: Callable[..., Any]) -> None:
        """They give way to a name that the application asks for. One that two jobs would have goes to neither."""
        with self._lock:
            handlers = dict(self._context.handlers)
            for name in job_names.other_names(function):
                if name in self._implied:
                    handlers.pop(name, None)
                    self._forget_options(name)
                elif name not in handlers:
                    handlers[name] = handler_of(job)
                    self._implied.add(name)
            self._context.handlers = handlers

    def _forget_options(self, name: str) -> None:
        self._context.job_options = {other: kept for other, kept in self._context.job_options.items() if other != name}

    def add_middleware(self, function: Any) -> None:
        self._context.middleware += (function,)

    def add_lifespan(self, function: Any) -> None:
        self._context.lifespans += (function,)

    def add_schedule(self, function: Any, options: dict[str, Any], on_declared: Callable[[Task], None]) -> None:
        id = options.get("id") or getattr(function, "__name__", "")
        if not id or id == "<lambda>" or id in self._context.declared:
            raise ValueError(f"the schedule {id!r} needs an id of its own: pass id=")
        given = schedule_options(function, options) if isinstance(function, Job) else options
        task = Task(id, **{**given, "id": id})
        if task.after:
            check_for_cycles({request.id: request.definition for request in self.unstored} | {id: spec_of(task)[0]})
        self.add_handler(task.handler, function)
        on_declared(task)

    def add_declaration(self, request: Request) -> None:
        self._context.declared |= {request.id}
        self.unstored = [*(other for other in self.unstored if other.id != request.id), request]

    def drop_declaration(self, id: str, is_replacement: bool) -> None:
        """The schedule that it was to replace stays declared, or `prune` would cancel it."""
        if not is_replacement:
            self._context.declared -= {id}
        self.unstored = [request for request in self.unstored if request.id != id]

    def add_queue(self, queue: Queue) -> None:
        if not self.allows_processes:
            queue = replace(queue, in_process=False)
        with self._lock:
            self._context.queues = {**self._context.queues, queue.name: queue}

    def know_queues(self, names: Iterable[str]) -> None:
        """Serve these queues too, whether or not this service configures them."""
        with self._lock:
            known = self._context.queues
            self._context.queues = known | {name: Queue(name) for name in names if name not in known}
