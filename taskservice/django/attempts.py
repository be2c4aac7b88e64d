"""A task's attempts as Django counts them. The passes of a task that waits between its steps are one attempt."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from ..api.views import HistoryEntry
from ..service import TaskService


def attempts_at(service: TaskService, id: str, time_slice: datetime | None = None) -> list[HistoryEntry]:
    """Oldest first. A snooze is not an attempt, and one that waits between its steps is still "running".

    Each has the `started` and `token` of its first pass, and the rest of its last.
    """
    attempts: list[HistoryEntry] = []
    is_waiting = False
    for entry in reversed(list(_passes(service, id, time_slice))):
        waits = entry.step is not None
        if entry.outcome == "snoozed" and not waits:
            continue
        if waits:
            entry = replace(entry, outcome="running", error=None)
        attempts.append(_joined(attempts.pop(), entry) if is_waiting else entry)
        is_waiting = waits
    return attempts


def _passes(service: TaskService, id: str, time_slice: datetime | None) -> Iterator[HistoryEntry]:
    token = None
    while True:
        page = service.history(id, time_slice=time_slice, page_size=1000, token=token)
        yield from (entry for entry in page if entry.node)
        if not (token := page.next):
            return


def _joined(first: HistoryEntry, last: HistoryEntry) -> HistoryEntry:
    assert first.started and last.started
    duration = last.started - first.started + (last.duration or timedelta())
    return replace(last, started=first.started, token=first.token, duration=duration)
