"""Sets of slices, stored as ranges."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import groupby
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import astuple, replace

from .schedule import Schedule

Kind = Literal[
    # Slices without an outcome, in `Record.spans`
    "owed",  # it failed, and waits for the task's next turn
    "missed",  # overdue: it gets a turn of its own at once
    "backfill",  # it runs between turns. So does a refresh
    "trigger",  # it runs at once, even in a pause
    "retry",  # it failed, and runs again at `due`
    "failed",  # out of attempts
    # Slices with one, in `Record.outcomes`
    "succeeded",
    "skipped",  # in a pause, by catch_up, or by a cancel
    "given_up",  # or forgotten
    "untracked",  # from before outcomes were kept
    "unknown",  # version 2 merged it with its neighbours to save room
    # Only in a timeline
    "running",
    "coming",
    "outside",
]
Reason = Literal["scheduled", "triggered", "backfill", "refresh"]
Ranges = list[tuple[int, int]]  # first and last times, in order, and not overlapping
Errors = tuple[tuple[int, str], ...]  # in order: a slice, and the error of the slices from there to the next entry

FOREVER = 2**62
# A range keeps so many different errors at each end. Those in between are reduced to their class, if they share one.
_ERRORS_AT_AN_END = 3


class Span(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """Consecutive slices of one schedule. It keeps its schedule, because the task's may change."""

    first: int
    last: int
    schedule: Schedule = field(name="grid")
    kind: Kind
    attempts: int = 0
    reason: Reason = "scheduled"
    generation: int = 0  # tells one backfill or refresh of a slice from another
    due: int = 0  # not to run before this
    held: bool = False  # its inputs are not settled
    errors: Errors = ()  # of failed slices, which outlive the ledger. Ranges are joined even if these differ

    def count(self) -> int | None:
        return 1 if self.first == self.last else self.schedule.count(self.first, self.last)

    @property
    def is_extra(self) -> bool:
        """Whether it is a triggered slice between two boundaries. Nothing waits for one, and it waits for nothing."""
        return self.first == self.last and self.schedule.after(self.first - 1) != self.first

    def first_after(self, time: int) -> int | None:
        if time < self.first:
            return self.first
        if time >= self.last:
            return None
        return min(self.schedule.after(time) or self.last, self.last)

    def holds(self, time: int) -> bool:
        return self.first_after(time - 1) == time

    def error_at(self, slice: int) -> str:
        """In one line. It is empty if it was not kept."""
        return next((error for first, error in reversed(self.errors) if first <= slice), "")

    def without(self, first: int, last: int) -> list["Span"]:
        if last < self.first or first > self.last:
            return [self]
        rest = []
        if self.first < first:
            rest.append(replace(self, last=max(self.schedule.before(first) or 0, self.first)))
        if (resume := self.first_after(last)) is not None:
            rest.append(replace(self, first=resume))
        return rest

    def within(self, first: int, last: int) -> "Span | None":
        start = self.first_after(first - 1) if first <= self.last and last >= self.first else None
        if start is None or start > last:
            return None
        end = self.last if last >= self.last else max(self.schedule.before(last + 1) or 0, start)
        return self if (start, end) == (self.first, self.last) else replace(self, first=start, last=end)

    def split(self, ranges: Ranges) -> tuple[list["Span"], list["Span"]]:
        """Its parts inside the ranges, and its parts outside them."""
        inside, outside, rest = [], [], self.first
        for index in range(bisect_left(ranges, self.first, key=lambda bounds: bounds[1]), len(ranges)):
            first, last = ranges[index]
            if first > self.last:
                break
            if part := self.within(first, last):
                outside.append(self.within(rest, first - 1))
                inside.append(part)
                rest = last + 1
        outside.append(self.within(rest, self.last))
        return inside, [part for part in outside if part]


Spans = tuple[Span, ...]


def add(spans: Spans, new: Span) -> Spans:
    return merged((*spans, new))


def single(span: Span, slice: int) -> Span:
    return replace(span, first=slice, last=slice)


def put(spans: Spans, new: Span) -> Spans:
    """Add `new` in place of whatever the spans, which must not overlap, have in its range."""
    if spans and _adjoins(spans[-1], new):
        return (*spans[:-1], _joined(spans[-1], new))
    if not spans or (len(spans) == 1 and new.first <= spans[0].first and spans[0].last <= new.last):
        return (new,)
    # Only the spans that it overlaps, and their neighbours, can change.
    start = max(bisect_left(spans, new.first, key=lambda span: span.last) - 1, 0)
    end = bisect_right(spans, new.last, key=lambda span: span.first) + 1
    return (*spans[:start], *merged([*subtract(spans[start:end], [new]), new]), *spans[end:])


def subtract(spans: Iterable[Span], others: Iterable[Span]) -> list[Span]:
    ranges = union((other.first, other.last) for other in others)
    return [part for span in spans for part in span.split(ranges)[1]] if ranges else list(spans)


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    joined: Ranges = []
    for first, last in sorted(ranges):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], last)
        elif first <= last:
            joined.append((first, last))
    return joined


def remove(spans: Spans, holder: Span, time: int) -> Spans:
    rest = [span for span in spans if span is not holder] + holder.without(time, time)
    return tuple(sorted(rest, key=lambda span: span.first))


def relabel(spans: Spans, old: Kind, new: Kind) -> Spans:
    return merged(replace(span, kind=new) if span.kind == old and not span.held else span for span in spans)


def oldest(spans: Spans, kind: Kind, after: int = -1) -> tuple[int, Span] | None:
    """The oldest slice of a kind that is not held."""
    best = None
    for span in spans:
        time = span.first_after(after) if span.kind == kind and not span.held else None
        if time is not None and (best is None or time < best[0]):
            best = time, span
    return best


def merged(spans: Iterable[Span]) -> Spans:
    result: list[Span] = []
    for span in sorted(spans, key=lambda span: span.first):
        if result and _adjoins(result[-1], span):
            result[-1] = _joined(result[-1], span)
        else:
            result.append(span)
    return tuple(result)


def _adjoins(left: Span, right: Span) -> bool:
    return (
        astuple(left)[2:-1] == astuple(right)[2:-1]
        and left.schedule.after(left.last) == right.first
        # A triggered slice lies between boundaries, and a range cannot start there.
        and left.schedule.after(left.first - 1) == left.first
    )


def _joined(left: Span, right: Span) -> Span:
    if not (left.errors or right.errors):
        return replace(left, last=right.last)
    errors = [next(alike) for _, alike in groupby([*_own_errors(left), *_own_errors(right)], key=lambda pair: pair[1])]
    if len(middle := errors[_ERRORS_AT_AN_END:-_ERRORS_AT_AN_END]) > 1:
        classes = {error.partition(":")[0] for _, error in middle}
        errors[_ERRORS_AT_AN_END:-_ERRORS_AT_AN_END] = [(middle[0][0], classes.pop() if len(classes) == 1 else "")]
    return replace(left, last=right.last, errors=tuple(errors))


def _own_errors(span: Span) -> list[tuple[int, str]]:
    """A part of a range still has the errors of the whole."""
    later = [(first, error) for first, error in span.errors if span.first < first <= span.last]
    return [(span.first, span.error_at(span.first)), *later]


def unheld(pending: Spans) -> Spans:
    if not any(span.held for span in pending):
        return pending
    return merged(replace(span, held=False) for span in pending)
