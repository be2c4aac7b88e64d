"""Judging how a handler ended, from what it returned or raised. Threads, coroutines and processes all use this."""

import asyncio
import gc
import inspect
import traceback
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import AsyncContextDecorator, ContextDecorator
from datetime import timedelta
from types import AsyncGeneratorType, FrameType, GeneratorType, TracebackType
from typing import Any

from msgspec import Struct

from ...api.checks import encode_json
from ...api.retry import classes_of
from ...api.run import Fail, PayloadMisfit, Snooze
from ...model.runs import Ending
from ...model.step_records import Suspension

_MOST_CHARACTERS = 8000
_LONGEST_CAUSE = 1000
# A handler that returns one of these has been called, and its body has not run.
_NOT_RUN = (GeneratorType, AsyncGeneratorType, ContextDecorator, AsyncContextDecorator)


class RemoteError(Exception):
    """A handler raised in another process, such as a worker, or in an earlier pass. The message is its traceback."""


class Outcome(Struct, frozen=True, gc=False):
    kind: Ending
    error: str | None = None
    result: bytes | None = None
    delay: int = 0
    result_dropped: str | None = None  # why the result of a success could not be stored
    reason: str | None = None  # why the payload does not fit, or what the run waits for
    suspension: Suspension | None = None
    classes: list[list[str]] = []  # of what the handler raised, for `Retry(on=, unless=)`


SUCCEEDED = Outcome("succeeded")


def is_pending(result: Any) -> bool:
    """Whether the handler's work goes on in what it returned. Raises if that can never be finished."""
    if inspect.isawaitable(result) or isinstance(result, Future):
        return True
    if isinstance(result, _NOT_RUN):
        raise Fail(
            f"the handler returned a {type(result).__name__}, so its body never ran: "
            "a handler cannot be a generator or a context manager, even behind a decorator"
        )
    return False


async def finish(result: Any) -> Any:
    """Await a handler's result, and whatever that returns, as a decorator that forgot its `await` does."""
    while result is not None and is_pending(result):
        result = await (asyncio.wrap_future(result) if isinstance(result, Future) else result)
    return result


def of_result(result: Any, keep: bool) -> Outcome:
    if result is None or not keep:
        return SUCCEEDED
    try:
        return Outcome("succeeded", result=encode_json(result, "its result"))
    except BaseException as error:
        # Failing the job would repeat work that was done.
        return Outcome("succeeded", result_dropped=_text_of(error)[:_LONGEST_CAUSE])


def of_error(error: BaseException) -> Outcome:
    """It trusts no method of the error: any of them may raise."""
    kind = type(error)
    if kind is PayloadMisfit:
        return of_misfit(error)
    if issubclass(kind, Snooze) and isinstance(delay := _attributes(error).get("delay"), timedelta):
        # At least 1, or a tick on a clock that stands still would never end.
        return Outcome("snoozed", delay=max(delay // timedelta(microseconds=1), 1))
    return Outcome("fatal" if issubclass(kind, Fail) else "failed", describe(error), classes=classes_of(error))


def of_misfit(error: BaseException) -> Outcome:
    return Outcome("misfit", reason=" ".join(_text_of(error)[:_LONGEST_CAUSE].split()))


def describe(error: BaseException) -> str:
    """An exception as the ledger keeps it."""
    try:
        text = "".join(traceback.format_exception(error)).rstrip()
    except BaseException:
        frames = "".join(traceback.format_tb(traceback_of(error)))
        text = f"Traceback (most recent call last):\n{frames}{type(error).__qualname__}: {_text_of(error)}"
    if len(text) > _MOST_CHARACTERS:
        text = f"{text[: _MOST_CHARACTERS // 2]}\n[...]\n{text[-_MOST_CHARACTERS // 2 :]}"
    return text.encode(errors="backslashreplace").decode()


def drop_locals(error: BaseException) -> None:
    """Free the local variables in the tracebacks of an exception and its causes. The tracebacks stay printable."""
    for each in _with_causes(error):
        for frame, _ in traceback.walk_tb(traceback_of(each)):
            if _has_returned(frame):
                frame.clear()


def drop_frames(error: BaseException) -> None:
    """Remove the tracebacks of an exception and its causes.

    Their frames usually form a cycle with it, which the garbage collector may not visit for minutes.
    """
    for each in _with_causes(error):
        BaseException.with_traceback(each, None)


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    pending, seen = [error], set()
    while pending:
        error = pending.pop()
        if id(error) not in seen:
            seen.add(id(error))
            yield error
            pending += [cause for name in ("__cause__", "__context__") if (cause := _field(error, name)) is not None]
            if issubclass(type(error), BaseExceptionGroup):
                pending += vars(BaseExceptionGroup)["exceptions"].__get__(error)


def _has_returned(frame: FrameType) -> bool:
    """Clearing any other frame would raise, or close a suspended coroutine that had only passed the exception on.

    Python has no direct test. A frame's contents belong to its thread or coroutine until it returns, and only then does
    the frame itself show them to the garbage collector.
    """
    return any(referent is frame.f_code for referent in gc.get_referents(frame))


def traceback_of(error: BaseException) -> TracebackType | None:
    found: TracebackType | None = _field(error, "__traceback__")
    return found


def _field(error: BaseException, name: str) -> Any:
    """Reads past any property or `__getattribute__` of a subclass."""
    return vars(BaseException)[name].__get__(error)


def _attributes(error: BaseException) -> dict[str, Any]:
    attributes: dict[str, Any] = _field(error, "__dict__")
    return attributes


def _text_of(error: BaseException) -> str:
    try:
        return str(error).encode(errors="backslashreplace").decode()
    except BaseException:
        return "<its message cannot be read>"
