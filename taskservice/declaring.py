"""Decorators that register a handler and declare its schedule. Each is a thin layer over `Task`."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, time
from typing import Any, Never, Protocol, TypeVar

from .checks import check_count
from .errors import did_you_mean
from .times import Duration

F = TypeVar("F", bound=Callable[..., Any])

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


class Decorator(Protocol):
    def __call__(self, function: F, /) -> F: ...


class Declaring:
    """`options` are those of `Task`. The id, which is also the handler's name, defaults to the function's name."""

    def _declare(self, **options: Any) -> Decorator:
        raise NotImplementedError

    def every(self, interval: Duration, **options: Any) -> Decorator:
        return self._declare(interval=interval, **options)

    def cron(self, expr: str, **options: Any) -> Decorator:
        return self._declare(cron=expr, **options)

    def hourly(self, *stray: Never, **options: Any) -> Decorator:
        _refuse_arguments(stray, "hourly")
        return self.hourly_at(0, **options)

    def hourly_at(self, minute: int, **options: Any) -> Decorator:
        return self.cron(f"{check_count(minute, 'minute', 0, 59)} * * * *", **options)

    def daily(self, *stray: Never, **options: Any) -> Decorator:
        _refuse_arguments(stray, "daily")
        return self.daily_at("00:00", **options)

    def daily_at(self, at: str | time, **options: Any) -> Decorator:
        return self.cron(f"{_time_fields(at)} * * *", **options)

    def weekdays_at(self, at: str | time, **options: Any) -> Decorator:
        return self.cron(f"{_time_fields(at)} * * mon-fri", **options)

    def weekly_on(self, day: str, at: str | time = "00:00", **options: Any) -> Decorator:
        return self.cron(f"{_time_fields(at)} * * {_weekday(day)}", **options)

    def monthly_on(self, day: int | str, at: str | time = "00:00", **options: Any) -> Decorator:
        """`day` is 1 to 31 (months that lack it are passed over), or "last"."""
        last = isinstance(day, str) and day.strip().lower() == "last"
        if isinstance(day, str) and not last:
            raise ValueError(f"day must be a number from 1 to 31, or 'last', not {day!r}")
        field = "L" if isinstance(day, str) else check_count(day, "day", 1, 31)
        return self.cron(f"{_time_fields(at)} {field} * *", **options)


def _refuse_arguments(stray: tuple[object, ...], name: str) -> None:
    if stray:
        raise TypeError(f"write @service.{name}(), with the parentheses, or use {name}_at to name a time")


def _time_fields(at: str | time) -> str:
    if isinstance(at, str):
        at = _parse_time(at)
    if not isinstance(at, time):
        raise TypeError(f"the time of day must be text such as '09:00' or a datetime.time, not {type(at).__name__}")
    if at.tzinfo is not None or at.microsecond:
        raise ValueError("the time of day takes whole seconds and no zone; give the zone as tz=")
    return f"{f'{at.second} ' if at.second else ''}{at.minute} {at.hour}"


def _parse_time(text: str) -> time:
    squeezed = "".join(text.split()).upper()
    for pattern in ("%H:%M", "%H:%M:%S", "%I:%M%p", "%I:%M:%S%p", "%I%p"):
        with suppress(ValueError):
            return datetime.strptime(squeezed, pattern).time()
    raise ValueError(f"{text[:40]!r} is not a time of day; write it as '09:00', '21:30:15' or '9am'")


def _weekday(day: str) -> str:
    word = str(day).strip().lower()
    if len(word) < 3 or not any(name.startswith(word) for name in _DAYS):
        raise ValueError(f"{word[:40]!r} is not a day of the week; {did_you_mean(word, _DAYS)}")
    return word[:3]
