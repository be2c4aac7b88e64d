"""Finding due tasks in SQL."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from ...model.spans import FOREVER
from ..candidates import Candidate, Found, Search
from ..claim_order import in_claim_order, plain_limit
from .due_index import DueIndex, Head, WakeRange
from .tables import COMING, PLAIN, READY

_PROMOTED_AT_ONCE = 5000


def candidates(
    index: DueIndex, searches: Mapping[str, Search], handlers: Collection[str], now: int
) -> dict[str, Found]:
    """One statement shows which queues and handlers have anything due, so an idle poll takes no other."""
    heads: dict[str, list[Head]] = defaultdict(list)
    for head in index.heads(list(searches)):
        if head.handler in handlers:
            heads[head.queue].append(head)
    return {queue: _search(index, queue, search, heads[queue], now) for queue, search in searches.items()}


def earliest(index: DueIndex, queue: str, handlers: Collection[str] | None) -> Candidate | None:
    heads = [head for head in index.heads([queue]) if handlers is None or head.handler in handlers]
    for head in sorted(heads, key=lambda head: head.wake):
        # The task at a head may have been claimed since.
        if found := index.oldest(WakeRange.from_heads([head], FOREVER), 1):
            return found[0]
    return None


def waking(index: DueIndex, queue: str, handlers: Collection[str] | None, by: int, most: int) -> list[Candidate]:
    found: dict[str, Candidate] = {}  # by id, because a task can change its stage between two statements
    for head in index.heads([queue]):
        if head.wake <= by and len(found) < most and (handlers is None or head.handler in handlers):
            found |= {task.id: task for task in index.oldest(WakeRange.from_heads([head], by), most - len(found))}
    return list(found.values())


def _search(index: DueIndex, queue: str, search: Search, heads: list[Head], now: int) -> Found:
    due: dict[int, list[Head]] = defaultdict(list)
    for head in heads:
        if head.wake <= now:
            due[head.stage].append(head)
    next_wake = min((head.wake for head in heads if head.wake > now), default=None)
    if due[COMING]:
        coming = WakeRange.from_heads(due[COMING], now)
        if index.promote(coming, _PROMOTED_AT_ONCE) == _PROMOTED_AT_ONCE:
            return Found([], is_finished=False)  # any of those that are left may be the most urgent
        if search.most_in_a_group:
            left = index.oldest(coming, _PROMOTED_AT_ONCE)
            search = _holding_back(search, {task.group for task in left})
    plain = index.oldest(WakeRange.from_heads(due[PLAIN], now), plain_limit(search)) if due[PLAIN] else []
    ready = sorted({head.handler for head in due[READY] + due[COMING]})
    return Found(in_claim_order(search, plain, _Ready(index, queue, ready, now) if ready else None), next_wake)


def _holding_back(search: Search, groups: set[str]) -> Search:
    """A task that was locked has not been promoted, and the later tasks of its group must not pass it."""
    return replace(search, is_held_back=lambda group: (group in groups and group != "") or search.is_held_back(group))


@dataclass
class _Ready:
    """The `RankedTasks` of one queue."""

    index: DueIndex
    queue: str
    handlers: list[str]
    now: int

    def priorities(self) -> Iterable[int]:
        return self.index.priorities(self.queue, self.handlers)

    def groups(self, priority: int, start: str, most: int) -> list[str]:
        return sorted(set(self.index.groups(self.queue, self.handlers, priority, start, most)))[:most]

    def oldest(self, priority: int, groups: Sequence[str], each: int) -> Iterable[Candidate]:
        return self.index.oldest_in_groups(self.queue, self.handlers, priority, groups, self.now, each)
