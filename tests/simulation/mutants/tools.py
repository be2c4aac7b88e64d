"""Making a mutant, and finding a seed or running a race that catches it."""

from collections.abc import Callable
from typing import NamedTuple
from unittest.mock import patch

from ..cluster import simulate
from ..tables import Tables, plan_of
from ..themes import seeds_of

# A mutant must be caught within this many seeds of its theme. One that seeds seldom show has a scripted race instead.
MOST_TRIES = 200


class Mutant(NamedTuple):
    name: str
    applied: Callable  # returns a context manager
    caught_by: str | Callable  # the name of a theme, or a function of `races.py` or `step_races.py`
    verdict: str | None = None  # if only this one counts as a catch


class Catch(NamedTuple):
    seed: int
    tries: int
    verdicts: list[str]


def catch(mutant):
    """The first seed that fails with the mutant and passes without it, or None."""
    for tries, seed in enumerate(seeds_of(mutant.caught_by, MOST_TRIES), 1):
        with mutant.applied():
            verdicts = sorted({violation.verdict for violation in simulate(seed).violations})
        # A mutant that merely breaks the code proves nothing.
        is_caught = mutant.verdict in verdicts if mutant.verdict else verdicts
        if is_caught and not {"exception", "corrupt"} & set(verdicts) and not simulate(seed).violations:
            return Catch(seed, tries, verdicts)
    return None


def loses_race(mutant):
    """Whether its race, which must pass without it, fails an assertion with it."""
    mutant.caught_by()
    with mutant.applied():
        try:
            mutant.caught_by()
        except AssertionError:
            return True
    return False


def swapped(owner, name, replacement):
    """Replace a function, method or constant. `patch.object` raises if the name is gone."""
    return lambda: patch.object(owner, name, replacement)


def wrapped(owner, name, wrapper):
    """Replace a function or method by `wrapper(original, *arguments)`."""
    original = getattr(owner, name)
    return swapped(owner, name, lambda *arguments, **options: wrapper(original, *arguments, **options))


def returning(owner, name, value=None):
    return swapped(owner, name, lambda *_, **__: value)


def unconditional(query):
    """As if the statement had no IF."""
    holds = Tables._holds
    return lambda: patch.object(
        Tables, "_holds", lambda self, plan, row: plan is plan_of(query) or holds(self, plan, row)
    )
