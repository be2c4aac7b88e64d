"""The queries on the indexes of due work, for SQLite. Each returns one JSON text: `sqlite.py` says why."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any, TypeVar

import msgspec

from ...model.spans import FOREVER
from ..candidates import Candidate
from .due_index import DueIndex, Head, WakeRange
from .sqlite import SqliteAccess
from .tables import READY

T = TypeVar("T")

# This is how a `Candidate` is encoded.
_CANDIDATE = "json_array(CAST(t.id AS TEXT), handler, wake, tiebreak, rev, length(record), priority, group_key, since)"
_IN_TURNS = f"taskservice_tasks INDEXED BY taskservice_turns WHERE stage = {READY} AND queue = :queue"

# SQLite seeks to the start of equal row values even for ">", so the bound has a third part that is past them all.
_HEADS = f"""
WITH RECURSIVE heads(queue, stage, handler, wake) AS (
    SELECT value, -1, '', NULL FROM json_each(:queues)
    UNION ALL
    SELECT t.queue, t.stage, t.handler, t.wake FROM heads h CROSS JOIN taskservice_tasks t ON t.rowid = (
        SELECT rowid FROM taskservice_tasks
        WHERE queue = h.queue AND wake IS NOT NULL AND (stage, handler, wake) >= (h.stage, h.handler, {FOREVER} + 1)
        ORDER BY stage, handler, wake LIMIT 1
    )
) SELECT group_concat(json_array(queue, stage, handler, wake)) FROM heads WHERE wake IS NOT NULL"""

_OLDEST = f"""
SELECT group_concat({_CANDIDATE}) FROM (
    SELECT t.rowid AS found FROM json_each(:handlers) h CROSS JOIN taskservice_tasks t ON t.rowid IN (
        SELECT rowid FROM taskservice_tasks INDEXED BY taskservice_wakes
        WHERE queue = :queue AND stage = :stage AND handler = h.value AND wake BETWEEN :first AND :last
        ORDER BY wake, tiebreak LIMIT :most
    ) ORDER BY wake, tiebreak LIMIT :most
) CROSS JOIN taskservice_tasks t ON t.rowid = found"""

_PRIORITIES = f"""
WITH RECURSIVE found(of_handler, previous) AS (
    SELECT value, (SELECT min(priority) FROM {_IN_TURNS} AND handler = value) FROM json_each(:handlers)
    UNION ALL
    SELECT of_handler, (SELECT min(priority) FROM {_IN_TURNS} AND handler = of_handler AND priority > previous)
    FROM found WHERE previous IS NOT NULL
) SELECT group_concat(DISTINCT previous) FROM found"""

_FIRST_GROUP = f"SELECT min(group_key) FROM {_IN_TURNS} AND priority = :priority"
_GROUPS = f"""
WITH RECURSIVE found(of_handler, previous, number) AS (
    SELECT value, ({_FIRST_GROUP} AND handler = value AND group_key >= :start), 1 FROM json_each(:handlers)
    UNION ALL
    SELECT of_handler, ({_FIRST_GROUP} AND handler = of_handler AND group_key > previous), number + 1
    FROM found WHERE previous IS NOT NULL AND number < :most
) SELECT group_concat(json_quote(previous)) FROM found WHERE previous IS NOT NULL"""

_OLDEST_IN_GROUPS = f"""
SELECT group_concat({_CANDIDATE})
FROM json_each(:handlers) h CROSS JOIN json_each(:groups) g CROSS JOIN taskservice_tasks t ON t.rowid IN (
    SELECT rowid FROM {_IN_TURNS} AND handler = h.value AND priority = :priority AND group_key = g.value
        AND wake <= :now ORDER BY since, tiebreak LIMIT :each
)"""


class SqliteDueIndex(DueIndex):
    _access: SqliteAccess

    def heads(self, queues: Sequence[str]) -> list[Head]:
        return self._list(_HEADS, Head, queues=queues)

    def oldest(self, due: WakeRange, most: int) -> list[Candidate]:
        found = self._list(_OLDEST, Candidate, **due._asdict(), most=most)
        return sorted(found, key=attrgetter("wake", "rank"))

    def priorities(self, queue: str, handlers: Sequence[str]) -> list[int]:
        return self._list(_PRIORITIES, int, queue=queue, handlers=handlers)

    def groups(self, queue: str, handlers: Sequence[str], priority: int, start: str, most: int) -> list[str]:
        return self._list(_GROUPS, str, queue=queue, handlers=handlers, priority=priority, start=start, most=most)

    def oldest_in_groups(
        self, queue: str, handlers: Sequence[str], priority: int, groups: Sequence[str], now: int, each: int
    ) -> list[Candidate]:
        given = {"queue": queue, "handlers": handlers, "priority": priority, "groups": groups, "now": now, "each": each}
        return self._list(_OLDEST_IN_GROUPS, Candidate, **given)

    def _list(self, query: str, kind: type[T], **given: Any) -> list[T]:
        values = {
            name: value if isinstance(value, int | str) else msgspec.json.encode(value).decode()
            for name, value in given.items()
        }
        return self._access.listed(query, values, kind)
