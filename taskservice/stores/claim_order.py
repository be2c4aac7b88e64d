"""The order in which a queue's due tasks are claimed: by priority, then groups in turn, then oldest first.

Tasks without a group take their turns as the group "". Each store supplies the two indexes, and this reads them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from math import ceil
from operator import attrgetter
from typing import Protocol

from .candidates import Candidate, Search
from .turns import SMALLEST_PAGE, key_after

_age = attrgetter("age")


class RankedTasks(Protocol):
    """An index of a queue's due tasks that have a priority or a group, for the handlers of one node."""

    def priorities(self) -> Iterable[int]: ...

    def groups(self, priority: int, start: str, most: int) -> list[str]:
        """The first groups from `start` on, in the order of their keys."""

    def oldest(self, priority: int, groups: Sequence[str], each: int) -> Iterable[Candidate]:
        """At least the oldest so many tasks of each group, in any order."""


def plain_limit(search: Search) -> int:
    """How many of the tasks with neither a priority nor a group `in_claim_order` may need."""
    return search.limit + len(search.passed_over)


def in_claim_order(search: Search, plain: list[Candidate], ranked: RankedTasks | None) -> list[Candidate]:
    """`plain` has the oldest tasks with neither a priority nor a group, in order."""
    plain = _usable(search, "", plain)[: search.limit]
    if ranked is None:
        return plain
    found: list[Candidate] = []
    for priority in sorted(search.only or {0, *ranked.priorities()}, reverse=True):
        if len(found) < search.limit:
            found += _in_turns(search, [] if priority else plain, ranked, priority, search.limit - len(found))
    return found


def _in_turns(search: Search, plain: list[Candidate], ranked: RankedTasks, priority: int, most: int) -> list[Candidate]:
    turns = search.turns[priority]
    turns.move_on_if_done()
    page = _page(search, bool(plain), ranked, priority, max(most, SMALLEST_PAGE))
    turns.note_page(page)
    by_group = _oldest_of_each(search, plain, ranked, priority, page, most)
    for group in page:
        if not by_group[group]:
            turns.had_turn(group)  # or a page of such groups would never be left
    waiting = sorted(filter(None, by_group.values()), key=lambda tasks: (turns.last_turn(tasks[0].group), tasks[0].age))
    return list(filter(None, chain.from_iterable(zip_longest(*waiting))))[:most]


def _page(search: Search, has_plain: bool, ranked: RankedTasks, priority: int, size: int) -> list[str]:
    """The next groups that are not held back. After the last key, it goes on with the first."""
    if search.only:
        return [group for group in search.only[priority] if not search.is_held_back(group)]
    page: dict[str, None] = {}
    first = search.turns[priority].start
    for start, end in [(first, None), ("", first)] if first else [("", None)]:
        if has_plain and not start and len(page) < size:
            page[""] = None
        batch = size
        while len(page) < size and (end is None or start < end):
            groups = ranked.groups(priority, start, batch)
            page |= dict.fromkeys(group for group in groups if not search.is_held_back(group))
            if len(groups) < batch:
                break
            start, batch = key_after(groups[-1]), batch * 2
    return list(page)[:size]


def _oldest_of_each(
    search: Search, plain: list[Candidate], ranked: RankedTasks, priority: int, page: list[str], most: int
) -> dict[str, list[Candidate]]:
    """Equally many of each group, and more of the long ones if the short ones leave fewer than `most` in all."""
    by_group: dict[str, list[Candidate]] = {group: [] for group in page}
    passed_over = Counter(task.group for task in search.passed_over.values() if task.priority == priority)
    longer, depth, total = page, 0, 0
    while longer and total < most:
        depth += ceil((most - total) / len(longer))
        read: dict[str, list[Candidate]] = {group: [] for group in longer}
        each = depth if "" in read else min(depth, search.most_in_a_group or depth)
        for task in ranked.oldest(priority, longer, each + max(passed_over[group] for group in longer)):
            read[task.group].append(task)
        for group, tasks in read.items():
            usable = plain if plain and not group else _usable(search, group, sorted(tasks, key=_age))
            by_group[group] = usable[:depth]
        is_at_limit = depth >= (search.most_in_a_group or most)
        longer = [group for group in longer if len(by_group[group]) == depth and not (group and is_at_limit)]
        total = sum(map(len, by_group.values()))
    return by_group


def _usable(search: Search, group: str, tasks: list[Candidate]) -> list[Candidate]:
    """Those of one group's tasks, oldest first, that the node may try."""
    if group and search.most_in_a_group:
        tasks = tasks[: search.most_in_a_group]
    if search.unstored:
        tasks = tasks[: next((count for count, task in enumerate(tasks, 1) if task.id in search.unstored), None)]
    if not (passed_over := search.passed_over):
        return tasks
    return [task for task in tasks if task.id not in passed_over or task.rev > passed_over[task.id].rev]
