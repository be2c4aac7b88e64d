"""Comparing one queue's choices with a second poll. Order holds among the tasks of one priority and one group."""

from collections import defaultdict
from collections.abc import Iterable

from ...stores.candidates import Candidate
from ..calls import Choice

_Line = tuple[int, str, str]  # a priority, a group, and for batches a handler


def groups_by_priority(choices: list[Choice]) -> dict[int, list[str]]:
    groups: dict[int, list[str]] = defaultdict(list)
    for priority, group in sorted({(task.priority, task.group) for choice in choices for task in choice.candidates}):
        groups[priority].append(group)
    return groups


def overtaking(choices: list[Choice], found: list[Candidate]) -> list[Choice]:
    """The choices whose tasks are not the first that the second poll has found in their lines."""
    # Each handler's batches are gathered separately, so one need not wait for an older job of another handler.
    by_handler = choices[0].queue.batch_size is not None
    lines = _lines(found, by_handler)

    def is_first(choice: Choice) -> bool:
        chosen = _lines(choice.candidates, by_handler)
        # The second poll's limit may have cut off the end of a batch, but never its first task.
        pairs = (pair for line, ids in chosen.items() for pair in zip(ids, lines.get(line, ()), strict=False))
        return next(iter(chosen)) in lines and all(id == found_id for id, found_id in pairs)

    return [choice for choice in choices if not is_first(choice)]


def _lines(tasks: Iterable[Candidate], by_handler: bool) -> dict[_Line, list[str]]:
    lines: dict[_Line, list[str]] = defaultdict(list)
    for task in tasks:
        lines[task.priority, task.group, task.handler if by_handler else ""].append(task.id)
    return lines
