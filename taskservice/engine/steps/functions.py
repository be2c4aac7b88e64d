"""Knowing which step's function, if any, the calling code is inside."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from .rules import StepAttempt

_inside: ContextVar["tuple[Functions, StepAttempt] | None"] = ContextVar("inside_step", default=None)


class Functions:
    """The functions of one pass's steps."""

    def __init__(self) -> None:
        self.running: set[str] = set()

    @contextmanager
    def calling(self, attempt: StepAttempt) -> Iterator[None]:
        marker = _inside.set((self, attempt))
        self.running.add(attempt.work.name)
        try:
            yield
        finally:
            self.running.discard(attempt.work.name)
            _inside.reset(marker)

    def current(self) -> StepAttempt | None:
        """A step's function may run another handler under `tick()`, which inherits the variable."""
        inside = _inside.get()
        return inside[1] if inside and inside[0] is self else None
