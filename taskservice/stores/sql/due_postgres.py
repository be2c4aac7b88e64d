"""The queries on the indexes of due work, for PostgreSQL."""

from collections.abc import Sequence

from ...model.spans import FOREVER
from ..candidates import Candidate
from .due_index import DueIndex, Head, WakeRange, candidates_of
from .postgres import PostgresAccess
from .postgres_sql import Value, bind
from .tables import COMING, READY
from .writes import Row

# Every query but the first takes the queue and the handlers as its first two values.
_HANDLERS = "unnest($2::text[]) h(name)"
_CANDIDATE = "id, handler, wake, tiebreak, rev, octet_length(record), priority, group_key, since"
_IN_TURNS = f"taskservice_tasks WHERE stage = {READY} AND queue = $1 AND handler = h.name"

_HEADS = f"""
WITH RECURSIVE heads(queue, stage, handler, wake) AS (
    SELECT name, -1::bigint, ''::text, NULL::bigint FROM unnest($1::text[]) q(name)
    UNION ALL
    SELECT h.queue, t.* FROM heads h, LATERAL (
        SELECT stage, handler::text, wake FROM taskservice_tasks t
        WHERE t.queue = h.queue AND t.wake IS NOT NULL
            AND (t.stage, t.handler, t.wake) > (h.stage, h.handler, {FOREVER})
        ORDER BY t.stage, t.handler, t.wake LIMIT 1
    ) t
) SELECT * FROM heads WHERE wake IS NOT NULL"""

_OLDEST = f"""
SELECT t.* FROM {_HANDLERS}, LATERAL (
    SELECT {_CANDIDATE} FROM taskservice_tasks
    WHERE queue = $1 AND stage = $3::bigint AND handler = h.name AND wake BETWEEN $4::bigint AND $5::bigint
    ORDER BY wake, tiebreak LIMIT $6::bigint
) t ORDER BY wake, tiebreak LIMIT $6::bigint"""

_PROMOTE = f"""
WITH promoted AS (UPDATE taskservice_tasks SET stage = {READY} WHERE ctid = ANY(ARRAY(
    SELECT t.ctid FROM {_HANDLERS}, LATERAL (
        SELECT ctid FROM taskservice_tasks
        WHERE queue = $1 AND stage = {COMING} AND handler = h.name AND wake BETWEEN $3::bigint AND $4::bigint
        ORDER BY wake LIMIT $5::bigint FOR UPDATE SKIP LOCKED
    ) t LIMIT $5::bigint
)) RETURNING 1) SELECT count(*) FROM promoted"""

_PRIORITIES = f"""
WITH RECURSIVE found(name, priority) AS (
    SELECT name, -{FOREVER} FROM {_HANDLERS}
    UNION ALL
    SELECT h.name, t.priority FROM found h, LATERAL (
        SELECT priority FROM {_IN_TURNS} AND priority > h.priority ORDER BY priority LIMIT 1
    ) t
) SELECT priority FROM found WHERE priority > -{FOREVER}"""

_GROUPS_OF_PRIORITY = f"SELECT group_key FROM {_IN_TURNS} AND priority = $3::bigint"
_GROUPS = f"""
WITH RECURSIVE found(name, group_key, number) AS (
    SELECT h.name, t.group_key, 1 FROM {_HANDLERS}, LATERAL (
        {_GROUPS_OF_PRIORITY} AND group_key >= $4 ORDER BY group_key LIMIT 1
    ) t
    UNION ALL
    SELECT h.name, t.group_key, h.number + 1 FROM found h, LATERAL (
        {_GROUPS_OF_PRIORITY} AND group_key > h.group_key ORDER BY group_key LIMIT 1
    ) t WHERE h.number < $5::bigint
) SELECT group_key FROM found"""

_OLDEST_IN_GROUPS = f"""
SELECT t.* FROM {_HANDLERS}, unnest($4::text[]) g(key), LATERAL (
    SELECT {_CANDIDATE} FROM {_IN_TURNS} AND priority = $3::bigint AND group_key = g.key
        AND wake <= $5::bigint ORDER BY since, tiebreak LIMIT $6::bigint
) t"""


class PostgresDueIndex(DueIndex):
    _access: PostgresAccess

    def heads(self, queues: Sequence[str]) -> list[Head]:
        return [Head(*row) for row in self._rows(_HEADS, queues)]

    def oldest(self, due: WakeRange, most: int) -> list[Candidate]:
        return candidates_of(self._rows(_OLDEST, due.queue, due.handlers, due.stage, due.first, due.last, most))

    def promote(self, due: WakeRange, most: int) -> int:
        statement = bind(_PROMOTE, due.queue, due.handlers, due.first, due.last, most)
        return int(self._access.run_urgently(statement, write=True)[0][0])

    def priorities(self, queue: str, handlers: Sequence[str]) -> list[int]:
        return [priority for (priority,) in self._rows(_PRIORITIES, queue, handlers)]

    def groups(self, queue: str, handlers: Sequence[str], priority: int, start: str, most: int) -> list[str]:
        return [group for (group,) in self._rows(_GROUPS, queue, handlers, priority, start, most)]

    def oldest_in_groups(
        self, queue: str, handlers: Sequence[str], priority: int, groups: Sequence[str], now: int, each: int
    ) -> list[Candidate]:
        return candidates_of(self._rows(_OLDEST_IN_GROUPS, queue, handlers, priority, groups, now, each))

    def _rows(self, text: str, *values: Value) -> list[Row]:
        return self._access.run_urgently(bind(text, *values))
