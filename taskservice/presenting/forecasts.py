"""What an action makes run or wait, task by task, in words that the command line and the dashboard share."""

from ..api.ranges import total_slices
from ..model.spans import Span
from ..repository.previews import Effect, Forecast, Obstacle
from ..timing.times import utc_text
from .wording import counted

_WAITS: dict[Obstacle, str] = {
    "paused": "until it is resumed",
    "queue_paused": "until its queue is resumed",
    "inputs": "for inputs",
}


def slice_total(forecast: Forecast) -> int | None:
    return total_slices(span for effect in forecast.values() for span in effect.slices)


def totals(forecast: Forecast) -> str:
    """Such as "29 slices of 3 tasks", or "1 slice now and 2 later, of 3 tasks"."""
    total, tasks = slice_total(forecast), counted(len(forecast), "task")
    waiting = total_slices(span for effect in forecast.values() for span in effect.waiting)
    if waiting == 0:
        return f"{counted(total, 'slice')} of {tasks}"
    if total is None or waiting is None:
        return f"many slices of {tasks}, not all of them now"
    if waiting == total:
        return f"{counted(total, 'slice')} of {tasks} later"
    return f"{counted(total - waiting, 'slice')} now and {waiting:,} later, of {tasks}"


def effect_lines(forecast: Forecast) -> list[tuple[str, str]]:
    """Each task's id, and what becomes of it."""
    return [(id, _described(effect)) for id, effect in forecast.items()]


def downstream_warning(forecast: Forecast) -> str:
    """For an action that ends slices. Sentences with a space in front, or nothing."""
    running = {id: effect for id, effect in forecast.items() if effect.slices}
    cut_off = sum(effect.is_cut_off for effect in forecast.values())
    text = (
        f" Downstream, this runs {totals(running)}, without waiting for the input that is written off."
        if running
        else ""
    )
    if cut_off:
        text += f" Every later slice of {counted(cut_off, 'dependent task')} will run without this input."
    return text


def _described(effect: Effect) -> str:
    parts = []
    if effect.slices:
        first, last = min(span.first for span in effect.slices), max(span.last for span in effect.slices)
        times = utc_text(first) if first == last else f"{utc_text(first)} to {utc_text(last)}"
        parts.append(f"{_count(effect.slices)}, {times}")
    if effect.released:
        parts.append(f"releases {_count(effect.released, 'held slice')}")
    if effect.slices and effect.runs_once:
        parts.append("it is not refreshed if its inputs change later")
    if effect.waiting:
        parts.append(f"{_count(effect.waiting)} will wait {_WAITS[effect.obstacle]}")
    if effect.is_cut_off:
        parts.append("every later slice will run without this input")
    return "; ".join(parts)


def _count(slices: list[Span], noun: str = "slice") -> str:
    return counted(total_slices(slices), noun)
