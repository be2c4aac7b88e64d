"""Steps in words, so that the command line and the dashboard ask and report alike."""

from ..model.step_records import StoredStep, Suspension
from ..model.steps import Steps
from ..service.steps import Delivery
from .wording import counted

_STEPS_NAMED = 20
_DELIVERIES: dict[Delivery, str] = {
    "awaited": "Sent the signal {signal} to {id}, which was waiting for it.",
    "kept": "Sent the signal {signal} to {id}. It is not waiting for that now, so the signal is kept until it is read.",
    "repeated": "Nothing changed: {id} has already been sent the signal {signal} with that key.",
    "ended": "Nothing changed: {id} has ended, so it takes no signal.",
}
WAITS = {"sleep": "sleeping", "signal": "waits for a signal", "children": "waits for children", "retry": "retrying"}


def delivery_notice(delivery: Delivery, id: str, signal: str) -> str:
    """`id` and `signal` come with their quotes."""
    return _DELIVERIES[delivery].format(id=id, signal=signal)


def children(count: int) -> str:
    return f"{count:,} {'child' if count == 1 else 'children'}"


def wake_notice(name: str, wait: Suspension, ends_a_wait: bool) -> str:
    """For work that was triggered while its steps waited."""
    if ends_a_wait:
        return f"Woke {name}."
    what = "a signal" if wait.signals else "its children"
    return f"Made {name} due now, but that does not end its wait for {what}."


def forgotten_from(steps: Steps, name: str) -> list[StoredStep]:
    first = steps.by_name[name].number
    return [step for step in steps.in_order() if step.number >= first]


def names_of(forgotten: list[StoredStep]) -> tuple[list[str], str]:
    """The first few names, and words for the rest, if there are any."""
    rest = len(forgotten) - _STEPS_NAMED
    return [step.name for step in forgotten[:_STEPS_NAMED]], f"and {counted(rest, 'later step')}" * (rest > 0)


def rewind_effects(forgotten: list[StoredStep]) -> str:
    signals = sum(step.received is not None for step in forgotten)
    called = sum(step.children for step in forgotten)
    return (
        "What they did is not undone, and is done again."
        + f" The job gets back {counted(signals, 'signal')} that they read." * bool(signals)
        + f" New jobs take the place of their {children(called)}, and any unfinished are cancelled." * bool(called)
    )
