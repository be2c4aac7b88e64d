"""Declarations in an app's `tasks.py`. They are kept, because the service is made later, and again for tests."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack

from django.tasks import DEFAULT_TASK_BACKEND_ALIAS
from django.tasks import Task as DjangoTask

from ..api.options import ScheduleOptions
from ..api.task import Task
from ..service import TaskService
from ..timing.times import Duration
from . import catalog
from .results import Call, check_arguments, plain
from .running import run_task

T = TypeVar("T")
F = TypeVar("F", bound=Callable[[TaskService], object])


def recurring(
    *,
    cron: str | None = None,
    interval: Duration | None = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    **options: Unpack[ScheduleOptions],
) -> Callable[[T], T]:
    """Declare that a Django task also runs on a schedule. Put it above `@task`. A node stores it when it starts.

    Args:
        cron: An expression, by default in the backend's zone, which is `TIME_ZONE`. Give this or `interval`.
        interval: A duration in whole seconds, counted from the Unix epoch.
        args: The task's positional arguments. Default: none.
        kwargs: Its keyword arguments. Default: none.
        options: Those of `Task`, apart from `payload`. The queue and the priority default to the task's, and `id` to
            its module and name, so a second schedule for one task needs an `id`.
    """
    if (cron is None) == (interval is None):
        raise ValueError("give @recurring either cron= or interval=")
    if "payload" in options:
        raise TypeError("a Django task's payload is its arguments: give args= or kwargs=")
    if isinstance(args, str):
        raise TypeError(f"args must be a list: write args=[{args!r}]")

    def declare(task: Any) -> Any:
        if not isinstance(task, DjangoTask):
            raise TypeError("@recurring takes a Django task: put it above @task")
        given: dict[str, Any] = {"queue": task.queue_name, "priority": int(task.priority), **options}
        given["id"] = id = given.get("id") or catalog.handler_name(task, task.backend)
        given["payload"] = Call(plain(args), plain(kwargs or {}), task.backend)
        check_arguments(task, given["payload"])
        given["after"] = list(given.get("after", ()))
        Task(id, cron=cron, interval=interval, **given)  # a mistake shows on the decorator's line
        if catalog.tasks.setdefault(id, task).module_path != task.module_path:
            raise ValueError(f"the id {id!r} belongs to {catalog.tasks[id].module_path}")

        def step(service: TaskService) -> None:
            schedule = service.cron(cron or "", **given) if interval is None else service.every(interval, **given)
            schedule(run_task)

        catalog.steps.append((task.backend, step))
        return task

    return declare


def configure(backend: str = DEFAULT_TASK_BACKEND_ALIAS) -> Callable[[F], F]:
    """Decorator for a function that sets up the backend's `TaskService`: its queues, middleware and lifespans.

    The function is called with each service that is made: once in a process, and again if tests change the database.

    Args:
        backend: The backend's alias in `TASKS`. If that is of another class, the function is not called.
    """
    if not isinstance(backend, str):
        raise TypeError("@configure needs its parentheses: write @configure()")

    def register(function: F) -> F:
        catalog.steps.append((backend, function))
        return function

    return register
