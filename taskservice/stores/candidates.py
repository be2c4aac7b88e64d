"""A node's question to the store, "what is due?", and the answer."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from .turns import GroupTurns


class _Ranked(Struct, array_like=True, gc=False, kw_only=True):
    # Cassandra stores these by position. Keyword-only fields are encoded last, after those of any subclass.
    size: int = 0  # about how many bytes the record takes
    priority: int = 0
    group: str = ""  # its `group_key`
    since: int = 0  # its `waiting_since`, if it has a priority or a group


class Candidate(_Ranked, array_like=True, gc=False):
    """An index entry, which says that a task wants a node at `wake`. Only its record says whether it still does."""

    id: str
    handler: str
    wake: int
    rank: int
    rev: int = 0

    @property
    def age(self) -> tuple[int, int]:
        """Its place in its group. Lower goes first."""
        return self.since or self.wake, self.rank


@dataclass
class Search:
    """What a node wants of one queue."""

    limit: int
    turns: GroupTurns = field(default_factory=GroupTurns)
    # By id, those that the node has tried in vain. A later revision of one is a candidate again.
    passed_over: Mapping[str, Candidate] = field(default_factory=dict)
    is_held_back: Callable[[str], bool] = lambda _group: False
    most_in_a_group: int | None = None  # if groups have a limit. No task of such a group may pass an older one
    is_strict: bool = False  # the whole queue runs one call at a time, in order
    # The tasks whose records are on their way. Later ones of the same priority and group wait for them.
    unstored: Container[str] = ()
    # By priority, the only groups that it asks about. By default it asks about all.
    only: Mapping[int, list[str]] = field(default_factory=dict)


class Found(NamedTuple):
    candidates: list[Candidate]
    next_wake: int | None = None  # when another task falls due, if that is by the horizon
    is_finished: bool = True  # otherwise the store cannot yet say which task is first, and wants another call at once
