"""Choosing, among all that some work waits for at any depth, the cause that most needs a person."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from ...api.explanations import Reason
from ...timing.times import optional_datetime

Work = tuple[str, int | None]  # a task, and one of its slices

_MOST_VISITED = 1000


class Need(IntEnum):
    """How much a cause needs a person."""

    UNREADABLE = 0
    NONE = 1
    REPORTED = 2  # a child has failed, but nothing waits for it any more
    SIGNAL = 3
    FAILING = 4  # it is tried again by itself
    STOPPED = 5  # by a pause, or for want of a node
    BROKEN = 6


@dataclass(frozen=True)
class Cause:
    need: Need
    word: Callable[[], Reason]  # it may read the store, so it is called only for the cause that is chosen


@dataclass(frozen=True)
class Lead:
    """One of the things that some work waits for, and the reasons that lead to it."""

    reasons: tuple[Reason, ...]
    to: Work | Cause


Finding = Cause | Iterable[Lead]


def reasons_for(start: Work, examine: Callable[[str, int | None], Finding]) -> tuple[Reason, ...]:
    """Of causes with the same need it takes the first, so leads should come with the likeliest first."""
    if isinstance(found := examine(*start), Cause):
        return (found.word(),)
    best: tuple[tuple[Reason, ...], Cause] | None = None
    path: dict[Work, tuple[tuple[Reason, ...], Iterator[Lead]]] = {start: ((), iter(found))}
    seen = {start}
    while path and not (best and best[1].need == Need.BROKEN):
        before, leads = next(reversed(path.values()))
        if (lead := next(leads, None)) is None:
            path.popitem()
            continue
        reasons = before + lead.reasons
        if isinstance(lead.to, Cause):
            found = lead.to
        elif lead.to in path:
            found = _cycle(*lead.to)
        elif lead.to in seen:
            continue
        elif len(seen) >= _MOST_VISITED:
            if best is None:
                return reasons
            break
        else:
            seen.add(lead.to)
            if not isinstance(found := _examined(lead.to, examine), Cause):
                path[lead.to] = reasons, iter(found)
                continue
        if best is None or found.need > best[1].need:
            best = reasons, found
    assert best is not None
    return (*best[0], best[1].word())


def _examined(work: Work, examine: Callable[[str, int | None], Finding]) -> Finding:
    """A task in a zone that this machine lacks must not hide the causes beside it."""
    try:
        return examine(*work)
    except ValueError as error:
        problem = error

    def fail() -> Reason:
        raise problem

    return Cause(Need.UNREADABLE, fail)


def _cycle(id: str, slice: int | None) -> Cause:
    text = f"Task {id!r} is after itself, through the tasks above."
    return Cause(Need.BROKEN, lambda: Reason("upstream", text, id, optional_datetime(slice)))
