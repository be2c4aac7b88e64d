"""Warning of a recurring task whose windows are not made up of those of its upstream tasks."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timedelta

from ..model.record import Definition
from ..model.schedule import Schedule
from ..runtime.logs import about, log
from ..timing.times import to_datetime
from ..timing.zones import zone

_WINDOWS_CHECKED = 8
# Windows whose lengths differ by less count as equal, as the long and short days of a clock change must.
_MARGIN = 0.1


def warn_of_misfits(id: str, known: Mapping[str, Definition], now: int) -> None:
    """It compares the task with those of its upstream tasks that are in `known`."""
    _warn_of_split_windows(id, known, now)
    _warn_of_other_zones(id, known, now)


def _warn_of_split_windows(id: str, known: Mapping[str, Definition], now: int) -> None:
    own = known[id]
    for other in own.after if own.schedule and not own.anchor_at_start else ():
        theirs = known[other].schedule if other in known else None
        with suppress(ValueError):  # this machine lacks a time zone
            if own.schedule and theirs and _splits(own.schedule, theirs, now):
                message = (
                    "the windows of %r do not add up to those of %r, which is after it: an input that straddles two "
                    "windows counts in the later one. Use one zone, and an interval that divides the longer one"
                )
                log.warning(message, other, id, extra=about(task=id))


def _warn_of_other_zones(id: str, known: Mapping[str, Definition], now: int) -> None:
    """A `lookback` says that the window was chosen, as it is for a report on one date in several zones."""
    own, shifted = known[id], []
    for other in own.after if own.schedule and not (own.anchor_at_start or own.lookback) else ():
        theirs = known[other].schedule if other in known and not known[other].anchor_at_start else None
        with suppress(ValueError):  # this machine lacks a time zone
            if own.schedule and theirs and _is_shifted_by_zone(own.schedule, theirs, now):
                shifted.append(other)
    if shifted:
        message = (
            "the windows of %r%s do not add up to those of %r, which is after it in another zone: a slice gets the "
            "input that ended last, which may be for another date. Use one zone, or cover the date in every zone with "
            "lookback= and choose from run.inputs"
        )
        more = f" (and {len(shifted) - 1:,} more)" if len(shifted) > 1 else ""
        log.warning(message, shifted[0], more, id, extra=about(task=id))


def _splits(own: Schedule, theirs: Schedule, now: int) -> bool:
    """Whether a boundary of `own` falls inside a shorter window of `theirs`."""
    return any(ratio < 1 - _MARGIN for _, ratio in _straddled(own, theirs, now))


def _is_shifted_by_zone(own: Schedule, theirs: Schedule, now: int) -> bool:
    """Whether a boundary of `own` falls inside an equally long window of `theirs`, whose clocks show another time.

    In one zone that is deliberate, as with a 09:00 report after a 02:00 load.
    """
    return own.tz != theirs.tz and any(
        abs(ratio - 1) <= _MARGIN and _offset(own, end) != _offset(theirs, end)
        for end, ratio in _straddled(own, theirs, now)
    )


def _straddled(own: Schedule, theirs: Schedule, now: int) -> Iterator[tuple[int, float]]:
    """The next boundaries of `own` that fall inside a window of `theirs`, with that window's length over its own."""
    end = own.after(now)
    for _ in range(_WINDOWS_CHECKED):
        if end is None or (start := own.before(end)) is None:
            return
        before, after = theirs.before(end), theirs.after(end - 1)
        if before is not None and after is not None and after != end:
            yield end, (after - before) / (end - start)
        end = own.after(end)


def _offset(schedule: Schedule, time: int) -> timedelta | None:
    return to_datetime(time).astimezone(zone(schedule.tz or "UTC")).utcoffset()
