"""Steps, children and signals as a page shows them: a few at a time, with large values cut."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from ..model.children import child_ids
from ..model.step_records import ChildOutcome, Journal, Signal, StoredStep
from ..model.steps import Steps

T = TypeVar("T")
CHILD_OUTCOMES = ("succeeded", "failed", "unfinished")
_STEPS_A_PAGE = 50
_CHILDREN_A_PAGE = 100
_CHILDREN_LINKED = 3
# In hundredths of the timeline, so that a step of a millisecond shows beside a sleep of days.
_URGENCY = {"failed": 0, "unfinished": 1, "succeeded": 2}
_THINNEST_BAR = 1.0


@dataclass(frozen=True)
class Part(Generic[T]):
    """Consecutive items of a longer list."""

    items: Sequence[T]
    first: int  # from 1
    total: int
    size: int

    @property
    def last(self) -> int:
        return self.first + len(self.items) - 1


class Child(NamedTuple):
    id: str
    outcome: str
    report: ChildOutcome | None


@dataclass(frozen=True)
class StepRow:
    step: StoredStep
    status: str
    is_open: bool  # it has not ended, and its work is still going on
    value: bytes | None
    left: float
    width: float
    children: list[str]  # the first few
    outcomes: Counter[str]  # of all its children


@dataclass(frozen=True)
class Timeline:
    rows: Part[StepRow]
    start: int
    end: int
    unread: list[Signal]


def part_of(items: Sequence[T], first: str, size: int, default: int = 1) -> Part[T]:
    """`first` comes from an address, so anything that is no place in the list gives the default."""
    place = int(first) if first.isdecimal() and len(first) < 10 and 0 < int(first) <= len(items) else default
    return Part(items[place - 1 : place - 1 + size], place, len(items), size)


def timeline(id: str, journal: Journal, steps: Steps, first: str, is_live: bool, now: int) -> Timeline:
    """By default the latest steps, because that is where the work stands."""
    ordered = steps.in_order()
    part = part_of(ordered, first, _STEPS_A_PAGE, max(len(ordered) - _STEPS_A_PAGE, 0) + 1)
    start = min((step.started for step in part.items), default=now)
    end = max((_end_of(step, is_live, now) for step in part.items), default=now)
    rows = [step_row(id, journal, steps, step, is_live, now, (start, end)) for step in part.items]
    return Timeline(Part(rows, part.first, part.total, part.size), start, end, steps.unread())


def step_row(
    id: str, journal: Journal, steps: Steps, step: StoredStep, is_live: bool, now: int, axis: tuple[int, int] = (0, 0)
) -> StepRow:
    scale = 100 / max(axis[1] - axis[0], 1)
    width = max((_end_of(step, is_live, now) - step.started) * scale, _THINNEST_BAR)
    left = min((step.started - axis[0]) * scale, 100 - width)
    reports = steps.outcomes[step.number]
    outcomes = [_outcome(reports.get(index)) for index in range(step.children)]
    linked = sorted(range(step.children), key=lambda index: _URGENCY[outcomes[index]])[:_CHILDREN_LINKED]
    return StepRow(
        step,
        _status(step, is_live),
        is_live and not step.has_ended,
        step.result if step.received is None else steps.signals[step.received].value,
        round(left, 1),
        round(width, 1),
        child_ids(id, journal.stamp, step.number, step.started, linked),
        Counter(outcomes),
    )


def children_of(id: str, journal: Journal, steps: Steps, step: StoredStep, which: str, first: str) -> Part[Child]:
    reports = steps.outcomes[step.number]
    indexes = [index for index in range(step.children) if which in ("", _outcome(reports.get(index)))]
    part = part_of(indexes, first, _CHILDREN_A_PAGE)
    ids = child_ids(id, journal.stamp, step.number, step.started, part.items)
    found = [Child(id, _outcome(reports.get(i)), reports.get(i)) for id, i in zip(ids, part.items, strict=True)]
    return Part(found, part.first, part.total, part.size)


def _status(step: StoredStep, is_live: bool) -> str:
    if step.has_ended:
        return step.status
    if not is_live:
        return "unfinished"
    return "retrying" if step.error else step.status


def _end_of(step: StoredStep, is_live: bool, now: int) -> int:
    return max(step.started, step.ended or (now if is_live else 0))


def _outcome(report: ChildOutcome | None) -> str:
    return "unfinished" if report is None else "succeeded" if report.error is None else "failed"
