"""Counts and durations in words, for the command line and the dashboard."""

from datetime import timedelta

from ..api.ranges import SliceRange
from ..api.task import Task
from ..api.views import TaskState

_UNITS = ("d", 86400), ("h", 3600), ("min", 60), ("s", 1)


def counted(count: int | None, noun: str) -> str:
    return f"many {noun}s" if count is None else f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(length: timedelta | float, units: int = 2) -> str:
    """For reading, such as "1 min 30 s": the largest `units` units, without a sign."""
    seconds = abs(length.total_seconds() if isinstance(length, timedelta) else length)
    return " ".join(f"{number:,g} {unit}" for number, unit in _parts(seconds)[:units] if number) or "0 s"


def compact_duration(length: timedelta) -> str:
    """For typing back into a command, such as "1m30s": every unit, without spaces."""
    seconds = length.total_seconds()
    text = "".join(f"{number:g}{unit.replace('min', 'm')}" for number, unit in _parts(abs(seconds)) if number)
    return f"{'-' if seconds < 0 else ''}{text}" if text else "0s"


def is_job(task: Task) -> bool:
    return not (task.interval or task.cron)


def not_waiting(state: TaskState) -> tuple[SliceRange, ...]:
    """The owed slices, without those whose steps wait as planned."""
    waiting = set(state.waiting)
    return tuple(span for span in state.owed if span not in waiting)


def _parts(seconds: float) -> list[tuple[float, str]]:
    """(number, unit), from the largest unit that is not zero down to seconds."""
    # Not humanize: it spells units out ("1 minute and 30 seconds"), which fits neither a table cell nor an option.
    if seconds < 0.9995:
        return [(round(seconds * 1000, 1 if seconds < 0.01 else 0), "ms")]
    if seconds < 10:
        return [(round(seconds, 1), "s")]
    parts: list[tuple[float, str]] = []
    rest = round(seconds)
    for unit, size in _UNITS:
        number, rest = divmod(rest, size)
        if number or parts:
            parts.append((number, unit))
    return parts
