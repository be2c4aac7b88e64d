"""What the project's code has marked and declared. A stored name is only ever looked up here, and never imported."""

import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from django.apps import apps
from django.tasks import Task
from django.utils.module_loading import module_has_submodule

from ..service import TaskService

# Django's tasks as they are declared, by their module and name, and by the ids of their schedules.
tasks: dict[str, Any] = {}
# What to do to a backend's service, with the backend's alias. It only grows.
steps: list[tuple[str, Callable[[TaskService], object]]] = []


def add_task(task: Any) -> None:
    """`using()` makes copies. The first to be seen is the decorator's own."""
    known = tasks.get(task.module_path)
    if known is None or known.func is not task.func:
        # Another class of backend does not tell us of the original.
        declared: Any = getattr(sys.modules.get(task.func.__module__), task.name, None)
        is_original = issubclass(type(declared), Task) and declared.func is task.func
        tasks[task.module_path] = declared if is_original else task


def handler_name(task: Any, alias: str) -> str:
    """Backends may share a store, so a task has another handler on each backend that it was not declared for."""
    path: str = task.module_path
    return path if tasks.get(path, task).backend == alias else f"{path}@{alias}"


def find(handler: str) -> tuple[Any, str] | None:
    """The task that a handler runs, and the alias of the backend that it does so for."""
    if task := tasks.get(handler):
        return task, task.backend
    path, _, alias = handler.partition("@")
    return (tasks[path], alias) if path in tasks else None


def discover() -> None:
    if apps.ready:
        _import_task_modules()


@cache
def _import_task_modules() -> None:
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, "tasks"):
            # Another backend's task may come to this one through `using(backend=)`.
            for value in list(vars(import_module(f"{app.name}.tasks")).values()):
                if issubclass(type(value), Task):  # `isinstance` would evaluate a lazy object
                    add_task(value)
