"""Refusing a function that cannot be what it is declared as. This shows on the decorator's own line."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

from ..api import job_names
from ..api.checks import check_name
from ..api.job import Job, handler_of
from ..api.options import JobOptions

P = ParamSpec("P")
R = TypeVar("R")

_NOT_A_RUN = (int, float, bool, str)


def check_job_options(aliases: Iterable[str], options: JobOptions) -> list[str]:
    """Returns the aliases."""
    if isinstance(aliases, str):
        raise TypeError(f"aliases must be a list of names: write aliases=[{aliases!r}]")
    if options.get("cron") is not None or options.get("interval") is not None:
        raise ValueError(
            "@service.job declares no schedule, so cron= and interval= would never run it. Put @service.cron(...) "
            "or @service.every(...) above it, or give schedule_task the task of job.options(cron=...)"
        )
    return [check_name(alias, "handler") for alias in aliases]


def checked_job(
    function: Callable[P, R], name: str | None, options: JobOptions, enqueue: Callable[..., Any]
) -> Job[P, R]:
    if not callable(function):
        raise TypeError("@service.job takes a function; to name the job, write @service.job(name=...)")
    _refuse_generator(function)
    if name is None and getattr(function, "__name__", "<lambda>") == "<lambda>":
        raise ValueError("a job that is not a named function needs a name: pass name=")
    own = check_name(job_names.default_name(function) if name is None else name, "name")
    return Job(function, own, options, enqueue, job_names.name_in_script(function) if name is None else None)


def check_handler(function: Any) -> None:
    function = handler_of(function) if isinstance(function, Job) else function
    if not callable(function):
        raise TypeError(f"a handler must be a function, not {type(function).__name__}")
    _refuse_generator(function)
    if inspect.isfunction(function):
        try:
            signature = inspect.signature(function, follow_wrapped=False)
            signature.bind(None)
        except TypeError:
            raise TypeError(f"the handler {function.__name__} must take one argument, the run") from None
        first = next(iter(signature.parameters.values()))
        if isinstance(first.default, _NOT_A_RUN) or any(first.annotation in (k, k.__name__) for k in _NOT_A_RUN):
            raise TypeError(
                f"the handler {function.__name__} would get the run as {first.name!r}. "
                "To give a function arguments, put @service.job directly above it"
            )


def _refuse_generator(function: Any) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a handler cannot be a generator: calling one runs none of its code")


def check_hook(function: Any, decorator: str, takes: str, *arguments: None) -> None:
    if not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        raise TypeError(f"@service.{decorator} takes a function that yields once, without @contextmanager")
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise TypeError(f"a function for @service.{decorator} must take {takes}") from None
