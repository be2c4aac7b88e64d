"""The engine's side of a run's steps, and the checks on what a handler passes to it."""

from collections.abc import Callable, Iterable
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, Protocol

from ..model.record import Backoff
from ..model.step_records import StepKind
from ..model.steps import MOST_CHILDREN
from ..timing.times import Duration, duration_micros, optional_micros, to_micros
from .checks import check_flag, check_name
from .retry import Retry, backoff_of
from .task import Task, spec_of


class Work(NamedTuple):
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    retry: Backoff | None
    kind: StepKind = "step"


class Sleep(NamedTuple):
    name: str
    until: int | None
    duration: int
    kind: StepKind = "sleep"


class Receive(NamedTuple):
    name: str
    signal: str
    timeout: int | None
    kind: StepKind = "receive"


class CallChildren(NamedTuple):
    name: str
    tasks: list[Task]
    is_single: bool
    return_exceptions: bool
    kind: StepKind = "call"


Waiting = Sleep | Receive | CallChildren


class StepRunner(Protocol):
    def run(self, step: Work | Waiting) -> Any: ...

    async def run_async(self, step: Work | Waiting) -> Any: ...

    def succeed_in(self, connection: object, result: Any, succeed_run: Callable[[], Any]) -> Any:
        """For the step that the caller is in. Outside a step, it calls `succeed_run`."""

    def cut_off(self, reason: str) -> None:
        """Whatever the handler does next, it starts again at once, and spends no attempt."""


def checked_work(name: str, function: Callable[..., Any], args: tuple[Any, ...], retry: Retry | None) -> Work:
    name = check_name(name, "a step's name")
    if not callable(function):
        raise TypeError(f"step {name!r} needs a function and then its arguments, not a {type(function).__name__}")
    if retry is not None and not isinstance(retry, Retry):
        raise TypeError(f"retry must be a Retry, not {type(retry).__name__}")
    return Work(name, function, args, None if retry is None else backoff_of(retry))


def checked_sleep(name: str, length: Duration | datetime) -> Sleep:
    name = check_name(name, "a step's name")
    if isinstance(length, datetime):
        return Sleep(name, to_micros(length, "the end of a sleep"), 0)
    return Sleep(name, None, duration_micros(length, "the length of a sleep", allow_zero=True))


def checked_receive(name: str, signal: str | None, timeout: Duration | None) -> Receive:
    name = check_name(name, "a step's name")
    signal = name if signal is None else check_name(signal, "signal")
    return Receive(name, signal, optional_micros(timeout, "timeout", allow_zero=True))


def checked_call(name: str, given: Task | Iterable[Task], return_exceptions: bool) -> CallChildren:
    name = check_name(name, "a step's name")
    tasks = list(islice(given, MOST_CHILDREN + 1)) if isinstance(given, Iterable) else [given]
    if len(tasks) > MOST_CHILDREN:
        raise ValueError(f"step {name!r} has over {MOST_CHILDREN:,} children: call them in several steps")
    for task in tasks:
        _check_child(name, task)
    return CallChildren(name, tasks, isinstance(given, Task), check_flag(return_exceptions, "return_exceptions"))


def _check_child(name: str, task: Task) -> None:
    if not isinstance(task, Task):
        raise TypeError(f"step {name!r} calls Tasks, not a {type(task).__name__}; for a typed job, use job.task(...)")
    definition = spec_of(task)[0]
    if definition.schedule is not None:
        raise ValueError(f"step {name!r} cannot wait for a recurring task, which has no one result")
    for option, value in {"id": task.id, "unique_key": definition.unique_key, "after": definition.after}.items():
        if value:
            raise ValueError(f"a child of step {name!r} cannot have {option}=: it is a new job that only the step runs")
