"""The text of PostgreSQL's statements, with their values written into it.

Bound parameters would need the extended protocol, which takes one statement at a time and commits only on a later
message from the client. Values appear only as digits or base64, so there is nothing to escape.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import BigInteger, LargeBinary, Table, Unicode
from sqlalchemy.dialects.postgresql.base import PGDialect

from .tables import ledger
from .writes import Row

# What became of each row of a conditional write.
WRITTEN, STALE, LOCKED = "w", "s", "l"
# What to do with it. A check only finds out whether the row is unchanged and unlocked.
INSERT, UPDATE, DELETE, CHECK = range(4)

_json = msgspec.json.Encoder().encode  # writes bytes as base64
# The function's result has the collation "C", with which a comparison cannot use our indexes.
_TEXT = """(convert_from(decode({}, 'base64'), 'UTF8') COLLATE "default")"""
_BYTES = "decode({}, 'base64')"

BY_ID = "SELECT {columns} FROM {table} WHERE id = ANY(ARRAY(SELECT decode(unnest({ids}::text[]), 'base64')))"
# The planner cannot see a limit that varies, so the inner one keeps it to the index.
DUE = f"""
SELECT q.n, t.* FROM unnest({{queues}}::text[], {{limits}}::bigint[]) WITH ORDINALITY q(name, most, n), LATERAL (
    SELECT * FROM (
        SELECT id, handler, wake, tiebreak, rev, octet_length(record) FROM taskservice_tasks
        WHERE queue = {_TEXT.format("q.name")} AND wake <= {{horizon}} AND handler IN {{handlers}}
        ORDER BY wake, tiebreak LIMIT {{most}}
    ) oldest LIMIT q.most
) t ORDER BY q.n, t.wake, t.tiebreak"""
# In the order of the index, or the planner may scan the table in the hope of an early match.
OCCUPIED = f"""
SELECT l.n FROM unnest({{listings}}::text[]) WITH ORDINALITY l(name, n), LATERAL (
    SELECT FROM taskservice_tasks WHERE shelf = {_TEXT.format("l.name")} ORDER BY place LIMIT 1
) t"""
NOTIFY = f"SELECT pg_notify('{{channel}}', {_TEXT.format('payload')}) FROM unnest({{payloads}}::text[]) payload"
REPORT = """
INSERT INTO taskservice_nodes (node, expires, report) VALUES ({node}, {expires}, {report})
ON CONFLICT (node) DO UPDATE SET expires = excluded.expires, report = excluded.report"""


def literal(value: int | str | bytes | list[str] | None) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, list):
        return f"({', '.join(map(literal, value)) or 'NULL'})"
    if isinstance(value, int):
        return f"({value:d})"
    form, data = (_TEXT, value.encode()) if isinstance(value, str) else (_BYTES, value)
    return form.format(f"'{_json(data)[1:-1].decode()}'")


def array(values: Sequence[int | bytes | None]) -> str:
    """A list in JSON is an array literal too, but for its brackets."""
    return f"'{{{_json(values)[1:-1].decode()}}}'"


def names(values: Iterable[str]) -> str:
    return array([value.encode() for value in values])


def render(statement: Any, parameters: dict[str, Any]) -> str:
    """One of the portable statements."""
    return _template(statement) % {name: literal(value) for name, value in parameters.items()}


@cache
def _template(statement: Any) -> str:
    sql = str(statement.compile(dialect=PGDialect(paramstyle="pyformat")))  # type: ignore[no-untyped-call]
    return sql.replace("(__[POSTCOMPILE_handlers])", "%(handlers)s")


def conditional_write(table: Table, rows: Sequence[Row], chunks: Sequence[Row]) -> str:
    """One statement that writes each row if it is unchanged and unlocked, and returns a letter for each.

    A row is what to do, the version that was read, and the table's columns, with text as UTF-8 bytes.
    The first two columns are the id and the version. A chunk is archived only if its task is written.
    """
    if len(rows) == 1 and rows[0][0] in (INSERT, UPDATE) and not chunks:
        return _lone_write(table, rows[0])
    actions, versions, *values = zip(*rows, strict=True)
    columns = table.c.keys()
    name, version, listed = table.name, columns[1], ", ".join(columns)
    unchanged = f"FROM {name} t WHERE t.id = given.id AND t.{version} = given.old"
    given = _unnest(table, values, action=actions, old=versions)
    parts = [
        f"batch AS (SELECT *, CASE WHEN action <> {INSERT} THEN (SELECT true {unchanged} FOR UPDATE SKIP LOCKED) END"
        f" AS held FROM ({given}) given)"
    ]
    written = "held"
    if UPDATE in actions:
        assignments = ", ".join(f"{column} = b.{column}" for column in columns[1:])
        parts.append(
            f"updated AS (UPDATE {name} t SET {assignments} FROM batch b"
            f" WHERE b.held AND b.action = {UPDATE} AND t.id = b.id)"
        )
    if DELETE in actions:
        parts.append(
            f"deleted AS (DELETE FROM {name} t USING batch b WHERE b.held AND b.action = {DELETE} AND t.id = b.id)"
        )
    if INSERT in actions:
        # ON CONFLICT alone would wait for a transaction that is changing the existing row.
        # Inserting in order keeps two batches from waiting for each other.
        parts.append(
            f"inserted AS (INSERT INTO {name} ({listed}) SELECT {listed} FROM batch b WHERE action = {INSERT}"
            f" AND (SELECT true FROM {name} t WHERE t.id = b.id) IS NULL"
            " ORDER BY id ON CONFLICT DO NOTHING RETURNING id)"
        )
        written += " OR id IN (SELECT id FROM inserted)"
    if chunks:
        parts.append(
            f"archived AS (INSERT INTO {ledger.name} (rev, id, expires, chunk) SELECT rev, id, expires, chunk"
            f" FROM ({_unnest(ledger, list(zip(*chunks, strict=True)))}) c"
            " WHERE (id IN (SELECT id FROM batch WHERE held)) IS TRUE"  # IS TRUE asks for a hash, not a nested loop
            " ON CONFLICT (rev, id) DO UPDATE SET expires = excluded.expires, chunk = excluded.chunk)"
        )
    letter = f"CASE WHEN {written} THEN '{WRITTEN}' WHEN (SELECT true {unchanged}) THEN '{LOCKED}' ELSE '{STALE}' END"
    return f"WITH {', '.join(parts)} SELECT string_agg({letter}, '' ORDER BY n) FROM batch given"


def _lone_write(table: Table, row: Row) -> str:
    """The commonest writes, for which planning the general statement would take longer than running it."""
    action, old, *values = row
    is_text, (key, version, *_), name = _text_columns(table), table.c.keys(), table.name
    given = [literal(value.decode() if text else value) for text, value in zip(is_text.values(), values, strict=True)]
    if action == INSERT:
        insert = f"INSERT INTO {name} ({', '.join(is_text)}) VALUES ({', '.join(given)}) ON CONFLICT DO NOTHING"
        return f"WITH i AS ({insert} RETURNING 1) SELECT coalesce((SELECT '{WRITTEN}' FROM i), '{STALE}')"
    unchanged = f"FROM {name} WHERE {key} = {given[0]} AND {version} = {literal(old)}"
    update = f"UPDATE {name} SET ({', '.join(list(is_text)[1:])}) = ({', '.join(given[1:])})"
    return (
        f"WITH u AS ({update} WHERE {key} = (SELECT {key} {unchanged} FOR UPDATE SKIP LOCKED) RETURNING 1)"
        f" SELECT coalesce((SELECT '{WRITTEN}' FROM u), (SELECT '{LOCKED}' {unchanged}), '{STALE}')"
    )


@cache
def _text_columns(table: Table) -> dict[str, bool]:
    return {column.name: isinstance(column.type, Unicode) for column in table.c}


def _unnest(table: Table, values: Sequence[Row], **numbers: Row) -> str:
    arrays = [f"{array(column)}::bigint[]" for column in numbers.values()]
    selected = list(numbers)
    for column, data in zip(table.c, values, strict=True):
        is_number = isinstance(column.type, BigInteger)
        form = "{}" if is_number else _BYTES if isinstance(column.type, LargeBinary) else _TEXT
        arrays.append(f"{array(data)}::{'bigint' if is_number else 'text'}[]")
        selected.append(f"{form.format(column.name)} AS {column.name}")
    aliases = ", ".join([*numbers, *table.c.keys()])
    return f"SELECT n, {', '.join(selected)} FROM unnest({', '.join(arrays)}) WITH ORDINALITY u({aliases}, n)"
