"""The queries on the two indexes of due work, in portable SQL.

Each reads a few entries in the order of its index, so its cost does not depend on the server's statistics. Skipping
from one handler or group to the next takes a request each, which `due_sqlite.py` and `due_postgres.py` avoid.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import and_, bindparam, literal_column, or_, select, update

from ...model.spans import FOREVER
from ..candidates import Candidate
from .access import Access
from .queries import LIMIT, Size, by_index
from .tables import COMING, PLAIN, READY, tasks
from .writes import Row

Parameters = dict[str, Any]

_task = tasks.c
_STAGE: Any = bindparam("stage")
_OF_HANDLER = _task.queue == bindparam("of_queue"), _task.handler == bindparam("of_handler")
# A partial index is used only by a query that repeats its condition, without a parameter.
_IS_DUE = _task.wake.is_not(None), _task.wake <= bindparam("now")
_IN_TURNS = *_OF_HANDLER, _task.stage == literal_column(str(READY))
_CANDIDATES = select(
    *(_task.id, _task.handler, _task.wake, _task.tiebreak, _task.rev, Size(_task.record).label("size")),
    *(_task.priority, _task.group_key, _task.since),
).limit(LIMIT)

_NEXT_WAKES = by_index(
    select(_task.queue, _task.stage, _task.handler, _task.wake)
    .where(_task.queue == bindparam("of_queue"), _task.wake.is_not(None))
    .where(or_(_task.stage > _STAGE, and_(_task.stage == _STAGE, _task.handler > bindparam("after"))))
    .order_by(_task.stage, _task.handler, _task.wake)
    .limit(LIMIT),
    "taskservice_wakes",
)
_OLDEST = by_index(
    _CANDIDATES.where(*_OF_HANDLER, _task.stage == _STAGE, _task.wake >= bindparam("first"), *_IS_DUE).order_by(
        _task.wake, _task.tiebreak
    ),
    "taskservice_wakes",
)
_PROMOTE = (
    update(tasks)
    .where(_task.id.in_(bindparam("ids", expanding=True)), _task.stage == COMING, *_IS_DUE)
    .values(stage=READY)
    .with_hint("FORCE INDEX (PRIMARY)", dialect_name="mysql")
)
_NEXT_PRIORITIES = by_index(
    select(_task.handler, _task.priority)
    .where(*_IN_TURNS, _task.priority > bindparam("after"))
    .order_by(_task.priority)
    .limit(LIMIT),
    "taskservice_turns",
)
_NEXT_GROUPS = by_index(
    select(_task.handler, _task.group_key)
    .where(*_IN_TURNS, _task.priority == bindparam("priority"), _task.group_key >= bindparam("start"))
    .order_by(_task.group_key)
    .limit(LIMIT),
    "taskservice_turns",
)
_OLDEST_IN_GROUP = by_index(
    _CANDIDATES.where(
        *_IN_TURNS, _task.priority == bindparam("priority"), _task.group_key == bindparam("group"), *_IS_DUE
    ).order_by(_task.since, _task.tiebreak),
    "taskservice_turns",
)
_IDS_A_STATEMENT = 500
_ENTRIES_A_STEP = 16


class Head(NamedTuple):
    """The first wake time among the tasks of one queue, stage and handler."""

    queue: str
    stage: int
    handler: str
    wake: int


class WakeRange(NamedTuple):
    """The tasks of one queue and stage that have one of these handlers, and wake between two times, inclusive."""

    queue: str
    stage: int
    handlers: list[str]
    first: int
    last: int

    @classmethod
    def from_heads(cls, heads: Sequence[Head], last: int) -> "WakeRange":
        """The heads must be of one queue and stage.

        Before a head lie the entries of tasks that have run, which a server keeps while any older transaction is open.
        Finding the head has stepped over them, and a range that starts there does not do so again.
        """
        queue, stage, _, _ = heads[0]
        return cls(queue, stage, [head.handler for head in heads], min(head.wake for head in heads), last)


class DueIndex:
    def __init__(self, access: Access) -> None:
        self._access = access

    def heads(self, queues: Sequence[str]) -> list[Head]:
        starts = {queue: {"of_queue": queue, "stage": PLAIN, "after": ""} for queue in queues}
        entries = self._skip_scan(_NEXT_WAKES, starts, lambda last: {"stage": last[1], "after": last[2]})
        # In this order, the earliest entry of each handler is the one that stays.
        return list({entry[:3]: Head(*entry) for entry in sorted(entries, reverse=True)}.values())

    def oldest(self, due: WakeRange, most: int) -> list[Candidate]:
        """In order."""
        given = {"of_queue": due.queue, "stage": due.stage, "first": due.first, "now": due.last, "most": most}
        found = candidates_of(self._access.rows_of_each(_OLDEST, [given | {"of_handler": one} for one in due.handlers]))
        return sorted(found, key=attrgetter("wake", "rank"))[:most]

    def promote(self, due: WakeRange, most: int) -> int:
        """Move tasks that have fallen due from COMING to READY, and return how many. No record or revision changes."""
        ids = [task.id for task in self.oldest(due, most)]
        parts = (ids[start : start + _IDS_A_STATEMENT] for start in range(0, len(ids), _IDS_A_STATEMENT))
        return sum(self._access.update_unlocked(_PROMOTE, part, now=due.last) for part in parts)

    def priorities(self, queue: str, handlers: Sequence[str]) -> list[int]:
        starts = {handler: {"of_queue": queue, "of_handler": handler, "after": -FOREVER} for handler in handlers}
        return [priority for _, priority in self._skip_scan(_NEXT_PRIORITIES, starts, lambda last: {"after": last[1]})]

    def groups(self, queue: str, handlers: Sequence[str], priority: int, start: str, most: int) -> list[str]:
        """At least the first so many groups from `start` on, in any order and perhaps with repeats."""
        given = {"of_queue": queue, "priority": priority, "start": start}
        starts = {handler: given | {"of_handler": handler} for handler in handlers}
        # A key is empty, or has 16 hexadecimal digits. So one more digit makes a start that is just past it.
        return [
            group for _, group in self._skip_scan(_NEXT_GROUPS, starts, lambda last: {"start": f"{last[1]}0"}, most)
        ]

    def oldest_in_groups(
        self, queue: str, handlers: Sequence[str], priority: int, groups: Sequence[str], now: int, each: int
    ) -> list[Candidate]:
        given = {"of_queue": queue, "priority": priority, "now": now, "most": each}
        wanted = [given | {"of_handler": handler, "group": group} for handler in handlers for group in groups]
        return candidates_of(self._access.rows_of_each(_OLDEST_IN_GROUP, wanted))

    def _skip_scan(
        self, query: Any, starts: dict[str, Parameters], past: Callable[[Row], Parameters], most: int = FOREVER
    ) -> list[Row]:
        """Distinct entries of an index, for each start. An entry's first column says which start it belongs to.

        `past` gives the parameters that skip all that are like an entry. A start ends once it has `most` entries.
        """
        found: dict[str, set[Row]] = {name: set() for name in starts}
        while starts:
            steps: dict[str, list[Row]] = defaultdict(list)
            for row in self._access.rows_of_each(query, [one | {"most": _ENTRIES_A_STEP} for one in starts.values()]):
                steps[row[0]].append(tuple(row))
                found[row[0]].add(tuple(row))
            starts = {
                name: starts[name] | past(max(rows))
                for name, rows in steps.items()
                if len(rows) == _ENTRIES_A_STEP and len(found[name]) < most
            }
        return [entry for entries in found.values() for entry in entries]


def candidates_of(rows: Iterable[Any]) -> list[Candidate]:
    return [
        Candidate(key.decode(), handler, wake, rank, rev, size=size, priority=priority, group=group, since=since)
        for key, handler, wake, rank, rev, size, priority, group, since in rows
    ]
