"""Finding the user's `TaskService` from `module:name`."""

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from types import ModuleType

from ..api.job import Job
from ..errors import StoreError
from ..service import TaskService, operations


def load_service(target: str, url: str | None) -> TaskService:
    module_name, _, attribute = (part.strip() for part in target.partition(":"))
    named = None
    if url is not None:
        named = operations(TaskService(url)).store_description
        os.environ["TASKSERVICE_URL"] = url
    module, attribute = _import(module_name), attribute or "service"
    try:
        service: object = reduce(getattr, attribute.split("."), module)
    except AttributeError:
        raise ValueError(f"the module {module.__name__!r} has no {attribute!r}; {_services_in(module)}") from None
    if callable(service) and not isinstance(service, Job):
        service = _call_factory(attribute, service)
    if not isinstance(service, TaskService):
        raise ValueError(f"{attribute!r} is a {type(service).__name__}, not a TaskService; {_services_in(module)}")
    own = operations(service).store_description
    if named not in (None, own):
        raise ValueError(f"--url cannot apply: the application chooses its own store, {own}")
    return service


def _call_factory(name: str, factory: Callable[..., object]) -> TaskService:
    try:
        service = factory()
    except StoreError:
        raise
    except Exception as error:
        raise ValueError(f"calling {name}() raised {type(error).__name__}: {error}{_places(error)}") from None
    if not isinstance(service, TaskService):
        if inspect.iscoroutine(service):
            service.close()
        raise ValueError(f"{name}() returned a {type(service).__name__}; a factory must return a TaskService")
    return service


def _import(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    # Shells complete a module's name to its path.
    name = ".".join(Path(name.removesuffix(".py")).parts)
    if not all(name.split(".")) or os.sep in name:
        raise ValueError("name a module that can be imported from the current folder, as in app:service")
    try:
        return importlib.import_module(name)
    except StoreError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ValueError(f"there is no module {name!r} in {os.getcwd()} or on Python's path") from None
        raise ValueError(f"importing {name!r} raised {type(error).__name__}: {error}{_places(error)}") from None


def _places(error: Exception) -> str:
    """Where it happened, without the source lines: those may hold a URL with its password."""
    ours = (str(Path(__file__).parents[1]) + os.sep, os.path.dirname(importlib.__file__), "<frozen")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    return "".join(f"\nat {frame.filename}:{frame.lineno}" for frame in frames)


def _services_in(module: ModuleType) -> str:
    names = [f"{module.__name__}:{name}" for name, value in vars(module).items() if isinstance(value, TaskService)]
    return f"try {' or '.join(names)}" if names else "it defines no TaskService; name a function that makes one"
