"""A Django task's call as a payload, and a job with its history as a `TaskResult`."""

import builtins
import dataclasses
import inspect
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from traceback import format_exception_only
from typing import Any

import msgspec
from django.conf import settings
from django.tasks import TaskResult, TaskResultStatus
from django.tasks.base import TaskError
from django.utils import timezone
from django.utils.json import normalize_json

from ..api.task import Task
from ..api.views import HistoryEntry, TaskState
from ..errors import LeaseLost, TaskServiceError
from ..service import TaskService
from .attempts import attempts_at

_STATUSES = {
    "waiting": TaskResultStatus.READY,
    "active": TaskResultStatus.RUNNING,
    "completed": TaskResultStatus.SUCCESSFUL,
    "failed": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}
_NOTE = "The task raised "
_NOTED = re.compile(rf"^[ |]*{_NOTE}(\S+): .*\n?", re.MULTILINE)
_LONG_MESSAGE = 500
_LAST_LINE = re.compile(r"^([\w.]+)(?::.*)?\Z", re.MULTILINE)


class Call(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    backend: str | None = None
    enqueued_at: datetime | None = None
    run_after: datetime | None = None


def call_of(stored: Task) -> Call:
    """Raises `msgspec.ValidationError` for a payload of another shape."""
    return Call() if stored.payload is None else msgspec.convert(stored.payload, Call)


def check_arguments(task: Any, call: Call) -> None:
    """Raise `TypeError` if the task's function cannot be called with them."""
    try:
        # A decorator may supply arguments itself, so only the outermost signature counts.
        signature = inspect.signature(task.func, follow_wrapped=False)
        signature.bind(*([None] if task.takes_context else []), *call.args, **call.kwargs)
    except TypeError as error:
        raise TypeError(f"the arguments do not fit {task.module_path}: {error}") from None


def plain(value: Any) -> Any:
    """What Django accepts, as it comes back from JSON: with lists for tuples, and text for keys."""
    return json.loads(json.dumps(normalize_json(value)), object_pairs_hook=_without_loss)


def _without_loss(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    converted: dict[str, Any] = {}
    for key, item in pairs:
        if key in converted:
            raise TypeError(f"a dict has two keys that JSON writes as {key!r}, so one of them would be lost")
        converted[key] = item
    return converted


def in_django(time: datetime | None) -> datetime | None:
    if time is None or settings.USE_TZ or timezone.is_naive(time):
        return time
    naive: datetime = timezone.make_naive(time, timezone.get_default_timezone())
    return naive


def new_result(task: Any, id: str, call: Call, status: Any, attempts: Sequence[HistoryEntry] = ()) -> Any:
    return TaskResult(
        task=task,
        id=id,
        status=status,
        enqueued_at=in_django(call.enqueued_at),
        started_at=in_django(attempts[0].started) if attempts else None,
        last_attempted_at=in_django(attempts[-1].started) if attempts else None,
        finished_at=None,
        args=call.args,
        kwargs=call.kwargs,
        backend=task.backend,
        errors=[_error_in(entry) for entry in attempts if entry.outcome in ("failed", "lost")],
        worker_ids=[entry.node for entry in attempts],
    )


def stored_result(service: TaskService, task: Any, call: Call, state: TaskState) -> Any:
    attempts = attempts_at(service, state.id)
    is_between_steps = state.status == "waiting" and attempts and attempts[-1].outcome == "running"
    result = new_result(task, state.id, call, _STATUSES["active" if is_between_steps else state.status], attempts)
    ended = None
    if state.status == "cancelled":
        last = next(iter(service.history(state.id, page_size=1)), None)
        why = f": {last.reason}" if last and last.reason else ""
        result.errors.append(task_error(TaskServiceError, f"The task was cancelled{why}\n"))
    elif result.is_finished and attempts and (started := attempts[-1].started):
        ended = started + attempts[-1].duration if attempts[-1].duration else started
    update(result, finished_at=in_django(ended), _return_value=state.result)
    return result


def as_enqueued(task: Any, stored: Task, call: Call, backend: str) -> Any:
    """Like `task.using(...)`, which would refuse a queue that has left the settings since."""
    copy = object.__new__(type(task))
    update(copy, **{field.name: getattr(task, field.name) for field in dataclasses.fields(task)})
    update(copy, priority=stored.priority, queue_name=stored.queue, run_after=call.run_after, backend=backend)
    return copy


def update(frozen: object, **values: Any) -> None:
    """Django's own backends change its frozen dataclasses in this way."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


def task_error(kind: type[BaseException], traceback: str) -> Any:
    return TaskError(exception_class_path=_path_of(kind), traceback=traceback)


def note_class(error: BaseException) -> None:
    """The ledger keeps an error as text. Where its last line would not name the class, a note does."""
    with suppress(Exception):  # an exception may be immutable
        path, text = _path_of(type(error)), "".join(format_exception_only(error)).rstrip()
        # The ledger has a run that ends in KeyboardInterrupt as lost, and only the note tells it from a lost lease.
        if (
            isinstance(error, BaseExceptionGroup | KeyboardInterrupt)
            or len(text) > _LONG_MESSAGE
            or _class_in(text) != path
        ):
            first_line = str(error).partition("\n")[0]
            error.add_note(f"{_NOTE}{path}: {first_line[:_LONG_MESSAGE]}")


def _class_in(text: str) -> str:
    if noted := _NOTED.findall(text):
        return str(noted[-1])
    if (last := _LAST_LINE.search(text)) and ("." in last[1] or hasattr(builtins, last[1])):
        return last[1] if "." in last[1] else f"builtins.{last[1]}"
    return _path_of(TaskServiceError)


def _path_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _error_in(entry: HistoryEntry) -> Any:
    text = (entry.error or entry.reason or entry.outcome).rstrip()
    path = _path_of(LeaseLost) if entry.outcome == "lost" and not _NOTED.search(text) else _class_in(text)
    return TaskError(exception_class_path=path, traceback=_NOTED.sub("", text).rstrip() + "\n")
