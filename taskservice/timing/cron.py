"""Cron expressions in a time zone.

The fields match wall-clock times; this layer turns those into instants. Instants and
wall-clock times are both whole seconds since 1970 here, and differ by the zone's offset.
"""

from bisect import bisect_left
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from . import cron_dialects, cron_words
from .cron_fields import CronFields
from .zones import zone, zone_name

MAX_EXPRESSION_LENGTH = 1000

_SECOND = timedelta(seconds=1)
_WALL_EPOCH = datetime(1970, 1, 1)
_EPOCH = _WALL_EPOCH.replace(tzinfo=UTC)
# No zone's clock has moved further than this: some crossed the date line.
_WINDOW = 26 * 3600
# Ends the search for an expression that matches only times the zone skips, year after year.
_MAX_WINDOWS = 1000


@dataclass(frozen=True, init=False)
class Cron:
    """A cron expression and the zone whose clock it reads. Immutable.

    When daylight saving skips a fixed time, it shifts by the gap, and a repeated one matches once. An expression whose
    minute or hour starts with `*` follows real time instead.

    Args:
        expr: Five fields, six with seconds first, or seven with a year last; up to 1,000 characters. Sunday is 0 or 7.
            If both day fields are restricted, either may match, unless day-of-week starts with `+`. For one from
            another scheduler, see `convert`.
        tz: An IANA name, an offset, a `tzinfo` or "local". Default UTC, not the machine's zone.
    """

    expr: str
    tz: str
    _fields: CronFields = field(repr=False, compare=False)

    def __init__(self, expr: str, tz: str | tzinfo | timedelta | None = None) -> None:
        expr = _normalised(expr)
        try:
            fields = CronFields(expr)
        except ValueError as error:
            raise ValueError(f"cron expression {expr!r}: {error}{cron_dialects.advice(expr)}") from None
        object.__setattr__(self, "expr", expr)
        object.__setattr__(self, "tz", zone_name(tz))
        object.__setattr__(self, "_fields", fields)

    @staticmethod
    def convert(expr: str, dialect: str) -> str:
        """Rewrite an expression of "quartz", "spring", "aws" (EventBridge) or "celery" as ours for the same times.

        Raises `ValueError` if there is none. The zone is not part of an expression: Quartz and Spring default to the
        machine's zone, and we to UTC.
        """
        if not isinstance(dialect, str):
            raise TypeError(f"dialect must be a string, not {type(dialect).__name__}")
        return cron_dialects.convert(_normalised(expr), dialect.strip().lower())

    @property
    def warning(self) -> str | None:
        """Both readings in words, if Quartz or Spring would run this expression on other days. Otherwise None."""
        return cron_dialects.ambiguity(self.expr, self._fields)

    def next_after(self, dt: datetime) -> datetime | None:
        """Return the first match strictly after `dt`, in UTC, or None. A naive `dt` is local time."""
        return self._search(_since_epoch(dt) // _SECOND + 1, 1)

    def previous_before(self, dt: datetime) -> datetime | None:
        """Return the last match strictly before `dt`, in UTC, or None. A naive `dt` is local time."""
        return self._search(-(-_since_epoch(dt) // _SECOND) - 1, -1)

    def describe(self) -> str:
        """Return the expression in English, without the zone."""
        return cron_words.describe(self._fields)

    def _search(self, start: int, direction: int) -> datetime | None:
        try:
            instant = self._nearest_instant(zone(self.tz), start, direction)
            return None if instant is None else _EPOCH + instant * _SECOND
        except OverflowError:  # Past the years that datetime can hold.
            return None

    def _nearest_instant(self, tz: tzinfo, start: int, direction: int) -> int | None:
        """Search one window at a time, leaping over those that cannot hold a match."""
        if isinstance(tz, timezone):
            return self._nearest_at_offset(tz.utcoffset(None) // _SECOND, start, direction)
        for _ in range(_MAX_WINDOWS):
            end = start + direction * _WINDOW
            estimate = self._nearest_at_offset(_offset(tz, start), start, direction)
            matches = []
            spans = self._spans(tz, min(start, end), max(start, end))
            for offset, first, last in spans:
                edge = first if direction > 0 else last
                match = estimate if len(spans) == 1 else self._nearest_at_offset(offset, edge, direction)
                if match is not None and first <= match <= last:
                    matches.append(match)
            if matches:
                return min(matches) if direction > 0 else max(matches)
            if estimate is None:
                return None
            start = max(end, estimate - _WINDOW) if direction > 0 else min(end, estimate + _WINDOW)
        return None

    def _spans(self, tz: tzinfo, first: int, last: int) -> list[tuple[int, int, int]]:
        """Split a window into (offset, first, last): the instants at which each offset's clock counts."""
        # A change just before the window still shifts or suppresses times inside it.
        instants = range(first - _WINDOW, last + 1)
        before, after = _offset(tz, instants[0]), _offset(tz, last)
        if before == after:
            return [(before, first, last)]
        change = instants[bisect_left(instants, True, key=lambda instant: _offset(tz, instant) != before)]
        old_ends = new_begins = change
        if not self._fields.follows_real_time:
            old_ends += max(after - before, 0)  # Skipped times happen by the old clock.
            new_begins += max(before - after, 0)  # Repeated times have happened already.
        return [(before, first, min(last, old_ends - 1)), (after, max(first, new_begins), last)]

    def _nearest_at_offset(self, offset: int, start: int, direction: int) -> int | None:
        wall = self._fields.nearest(_WALL_EPOCH + (start + offset) * _SECOND, direction)
        return None if wall is None else (wall - _WALL_EPOCH) // _SECOND - offset


def _normalised(expr: str) -> str:
    if not isinstance(expr, str):
        raise TypeError(f"a cron expression must be a string, not {type(expr).__name__}")
    if len(expr) > MAX_EXPRESSION_LENGTH:
        raise ValueError(f"cron expression is longer than {MAX_EXPRESSION_LENGTH} characters")
    return " ".join(expr.lower().split())


def _since_epoch(dt: datetime) -> timedelta:
    if not isinstance(dt, datetime):
        raise TypeError(f"expected a datetime, not {type(dt).__name__}")
    return (dt.astimezone(UTC) if dt.utcoffset() is None else dt) - _EPOCH


def _offset(tz: tzinfo, instant: int) -> int:
    return ((_EPOCH + instant * _SECOND).astimezone(tz).utcoffset() or timedelta(0)) // _SECOND
