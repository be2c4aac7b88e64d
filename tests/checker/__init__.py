"""The history checker: log the events of `events.py`, then pass them to `check`."""

from .events import Committed, Ended, Event, Excused, Fault, Leased, Log, Owed, Scheduled, Started, read_logs
from .verdicts import Violation, check

__all__ = [
    "Committed",
    "Ended",
    "Event",
    "Excused",
    "Fault",
    "Leased",
    "Log",
    "Owed",
    "Scheduled",
    "Started",
    "Violation",
    "check",
    "read_logs",
]
