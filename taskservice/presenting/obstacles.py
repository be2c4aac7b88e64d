"""What keeps an action from taking effect at once, so that its notice does not promise more than happens."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from ..service import TaskService, operations

_HOLDS = ("upstream", "paused", "queue_paused")
_DELAYS = ("no_node", "no_handler", "rate_limit", "concurrency")


class Obstacle(NamedTuple):
    text: str = ""  # sentences with a space in front, or nothing
    holds: bool = False  # no node would start the work, even if one were free


def obstacle_to(service: TaskService, id: str, time_slice: datetime | None = None) -> Obstacle:
    """Call this once the job or the slice has been made due."""
    # An extra slice that has run already is no slice any more, and a schedule may name a zone that this machine lacks.
    with suppress(ValueError):
        reason = service.explain(id, time_slice).reasons[0]
        if reason.kind in _HOLDS + _DELAYS:
            return Obstacle(f" It does not start yet. {reason.text}", reason.kind in _HOLDS)
    return Obstacle()


def run_in_progress(service: TaskService, id: str) -> str:
    """For a task that has just been paused. A sentence with a space in front, or nothing."""
    ops = operations(service)
    record = ops.find(id)
    if record is None or record.lease is None or record.lease.expiry <= ops.now():
        return ""
    return " Its run in progress goes on" + (", and the pause holds only a later attempt." if record.is_job else ".")
