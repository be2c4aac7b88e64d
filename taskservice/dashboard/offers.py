"""Which buttons would do something. One of these serves one page, and reads the store only when it is asked."""

from contextlib import suppress
from datetime import datetime
from functools import cached_property

from ..api.views import TaskState
from ..model import edits
from ..service import Operations
from ..timing.times import to_micros
from .words import is_job


class Offers:
    def __init__(self, ops: Operations) -> None:
        self._ops = ops

    def can_start(self, queue: str) -> bool:
        return queue not in self._paused_queues

    def can_run_now(self, state: TaskState) -> bool:
        """Whether a trigger would start something that would not start anyway."""
        if state.status not in ("waiting", "active"):
            return False
        if not is_job(state.task):
            return self.can_start(state.task.queue)
        is_due = state.due is not None and to_micros(state.due) <= self._ops.now()
        if state.status == "active" or (is_due and not state.paused) or not self.can_start(state.task.queue):
            return False
        parents = self._ops.records(after := list(state.task.after))
        return all(id in parents and parents[id].status == "completed" for id in after)

    def can_retry(self, state: TaskState, time: datetime) -> bool:
        if not any(span.first <= time <= span.last for span in state.failed):
            return False
        record = self._ops.find(state.id)
        with suppress(ValueError):  # the schedule names a zone that this machine lacks
            return record is not None and edits.retry(record, self._ops.now(), to_micros(time)) is not None
        return False

    @cached_property
    def _paused_queues(self) -> set[str]:
        return set(self._ops.queue_pauses())
