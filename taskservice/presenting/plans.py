"""A plan and its result in words, so that the command line and the dashboard ask and report alike."""

from ..service.plans import Result, Tally
from .forecasts import downstream_warning
from .wording import counted

QUEUES_NAMED = 5
RUN_IS_STOPPED = " Its run in progress is told to stop, and is not replayed."
CORRECTION = (
    "It keeps its options and its history, and starts afresh with a new run.key. "
    "Any steps and checkpoints are forgotten, and unfinished children are cancelled."
)


def failed_work(tally: Tally) -> str:
    return _both((tally.jobs, "failed job"), (tally.slices, "failed slice"))


def live_work(tally: Tally) -> str:
    return _both((tally.recurring, "recurring task"), (tally.jobs, "waiting job"))


def dependents_warning(tally: Tally) -> str:
    """What ending some work does to other tasks: sentences with a space in front, or nothing."""
    return cancel_warning(tally) + downstream_warning(tally.downstream)


def cancel_warning(tally: Tally) -> str:
    return f" This also cancels {_dependents(tally)}." if tally.dependents else ""


def side_notes(result: Result) -> str:
    """What a notice adds to the tasks that were changed: sentences with a space in front, or nothing."""
    notes = f" That also cancelled {_dependents(result.done)}." if result.done.dependents else ""
    notes += downstream_warning(result.done.downstream)
    if result.left:
        left = counted(len(result.left), "task")
        notes += f" Left {left} alone that had changed, or gained a dependent, since the count."
    return notes


def _both(*parts: tuple[int | None, str]) -> str:
    return " and ".join(counted(count, noun) for count, noun in parts if count != 0) or "nothing"


def _dependents(tally: Tally) -> str:
    queues = sorted(tally.dependents.items(), key=lambda item: (-item[1], item[0]))
    places = [f"{count:,} in the queue {name!r}" for name, count in queues[:QUEUES_NAMED]]
    if rest := queues[QUEUES_NAMED:]:
        places.append(f"{sum(count for _, count in rest):,} in {counted(len(rest), 'more queue')}")
    jobs = _both((tally.children, "child job"), (tally.dependents.total() - tally.children, "dependent job"))
    return f"{jobs}: {', '.join(places)}"
