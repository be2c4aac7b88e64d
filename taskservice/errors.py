"""The exceptions of the public API. Bad arguments raise plain `ValueError` or `TypeError`."""

from collections.abc import Iterable
from difflib import get_close_matches


class TaskServiceError(Exception):
    """Base of the errors below."""


class StoreError(TaskServiceError):
    """The store did not answer or refused. A write that raised this may still have applied."""


class SchemaError(StoreError):
    """The store's schema is missing, or newer than this code."""


class ServiceClosed(TaskServiceError, RuntimeError):
    """The service was used after `shutdown()`."""


class UnknownTask(TaskServiceError, LookupError):
    """No task has this id."""

    def __init__(self, id: str) -> None:
        super().__init__(f"no task has the id {id!r}")


class LeaseLost(TaskServiceError):
    """A run's node died, froze or stopped before it could commit."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    known = sorted(choices)
    close = get_close_matches(word.lower(), known, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from: {', '.join(known)}"
