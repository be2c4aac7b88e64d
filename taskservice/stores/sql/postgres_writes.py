"""The statements of PostgreSQL's conditional writes."""

from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any

from sqlalchemy import BigInteger, Column, Table, Unicode

from .postgres_sql import BYTES, TEXT, Statement, array, names, value
from .tables import ledger
from .writes import Row

# What became of each row of a conditional write.
WRITTEN, STALE, LOCKED = "w", "s", "l"
# What to do with it. A check only finds out whether the row is unchanged and unlocked.
INSERT, UPDATE, DELETE, CHECK = range(4)

_INSERT_WAIT = 100  # milliseconds. An insert cannot skip an id that an open transaction has inserted, only give up
_ACTION, _OLD = Column[int]("action", BigInteger), Column[int]("old", BigInteger)


def conditional_write(table: Table, rows: Sequence[Row], chunks: Sequence[Row], is_joined: bool) -> Statement:
    """One statement that writes each row if it is unchanged and unlocked, and returns a letter for each.

    A row is what to do, the version that was read, and the table's columns. The first two columns are the id and the
    version. A chunk is archived only if its task is written. `is_joined` is for an application's transaction.
    """
    if len(rows) == 1 and (action := rows[0][0]) in (INSERT, UPDATE) and not chunks:
        given = rows[0][2:] if action == INSERT else (*rows[0][2:], rows[0][1])
        return Statement(
            _lone_write(table, action, is_joined), list(map(value, given)), _INSERT_WAIT * (action == INSERT)
        )
    columns = [*zip(*rows, strict=True), *zip(*chunks, strict=True)]
    actions = frozenset(columns[0])
    text = _batch_write(table, actions, bool(chunks), is_joined)
    return Statement(text, list(map(_array, columns)), _INSERT_WAIT * (INSERT in actions))


def plain_insert(table: Table, rows: Sequence[Row]) -> Statement:
    """For rows whose ids are expected to be unused. It takes the server half as long, but fails if one is not."""
    if len(rows) == 1:
        return Statement(_plain_insert(table, True), list(map(value, rows[0][2:])), _INSERT_WAIT)
    return Statement(_plain_insert(table, False), list(map(_array, list(zip(*rows, strict=True))[2:])), _INSERT_WAIT)


def _array(column: Row) -> str:
    first = column[0]
    if not isinstance(first, str):
        return array(column)
    # Most batches have one queue, handler and listing. The statement gives the first to rows that have none.
    return names([first] if column.count(first) == len(column) else column)


@cache
def _batch_write(table: Table, actions: frozenset[int], has_chunks: bool, is_joined: bool) -> str:
    columns, fields = table.c.keys(), map("{{{}}}".format, count())
    name, listed = table.name, ", ".join(columns)
    unchanged = _find(table, is_joined, "given.id", "given.old")
    given = _unnest({column: next(fields) for column in [_ACTION, _OLD, *table.c]})
    parts = {
        "batch": f"SELECT *, CASE WHEN action <> {INSERT} THEN (SELECT ctid {unchanged} FOR UPDATE SKIP LOCKED) END"
        f" AS held FROM ({given}) given"
    }
    held = _at("b.held", "b.id")
    written = [f"action = {CHECK} AND held IS NOT NULL"]
    if UPDATE in actions:
        assignments = ", ".join(f"{column} = b.{column}" for column in columns[1:])
        parts["updated"] = f"UPDATE {name} t SET {assignments} FROM batch b WHERE b.action = {UPDATE} AND {held}"
    if DELETE in actions:
        parts["deleted"] = f"DELETE FROM {name} t USING batch b WHERE b.action = {DELETE} AND {held}"
    for part in sorted(parts.keys() - {"batch"}):
        parts[part] += " RETURNING b.n"
        written.append(f"n IN (SELECT n FROM {part})")
    if INSERT in actions:
        # ON CONFLICT alone would wait for a transaction that is changing the existing row.
        # Inserting in order keeps two batches from waiting for each other.
        parts["inserted"] = (
            f"INSERT INTO {name} ({listed}) SELECT {listed} FROM batch b WHERE action = {INSERT}"
            f" AND (SELECT true {_find(table, is_joined, 'b.id')}) IS NULL"
            " ORDER BY id ON CONFLICT DO NOTHING RETURNING id"
        )
        written.append("id IN (SELECT id FROM inserted)")
    if has_chunks:
        parts["archived"] = (
            f"INSERT INTO {ledger.name} (rev, id, expires, chunk) SELECT rev, id, expires, chunk"
            f" FROM ({_unnest({column: next(fields) for column in ledger.c})}) c"
            " WHERE (id IN (SELECT id FROM batch WHERE held IS NOT NULL)) IS TRUE"  # asks for a hash, not a nested loop
            " ON CONFLICT (rev, id) DO UPDATE SET expires = excluded.expires, chunk = excluded.chunk"
        )
    letter = (
        f"CASE WHEN {' OR '.join(written)} THEN '{WRITTEN}'"
        f" WHEN (SELECT true {unchanged}) THEN '{LOCKED}' ELSE '{STALE}' END"
    )
    steps = ", ".join(f"{part} AS ({text})" for part, text in parts.items())
    return f"WITH {steps} SELECT string_agg({letter}, '' ORDER BY n) FROM batch given"


@cache
def _plain_insert(table: Table, is_lone: bool) -> str:
    listed = ", ".join(table.c.keys())
    if is_lone:
        return f"INSERT INTO {table.name} ({listed}) VALUES ({', '.join(_fields(table))})"
    given = _unnest({column: f"{{{number}}}" for number, column in enumerate(table.c)})
    return f"INSERT INTO {table.name} ({listed}) SELECT {listed} FROM ({given}) given"


@cache
def _lone_write(table: Table, action: int, is_joined: bool) -> str:
    """The commonest writes, for which starting the general statement would take longer than running it."""
    if action == INSERT:
        insert = f"{_plain_insert(table, True)} ON CONFLICT DO NOTHING"
        return f"WITH i AS ({insert} RETURNING 1) SELECT coalesce((SELECT '{WRITTEN}' FROM i), '{STALE}')"
    name, columns, given = table.name, table.c.keys(), _fields(table)
    unchanged = _find(table, is_joined, given[0], f"{{{len(given)}}}::bigint")
    held = _at(f"(SELECT ctid {unchanged} FOR UPDATE SKIP LOCKED)", given[0])
    update = f"UPDATE {name} t SET ({', '.join(columns[1:])}) = ({', '.join(given[1:])})"
    return (
        f"WITH u AS ({update} WHERE {held} RETURNING 1)"
        f" SELECT coalesce((SELECT '{WRITTEN}' FROM u), (SELECT '{LOCKED}' {unchanged}), '{STALE}')"
    )


def _find(table: Table, is_joined: bool, id: str, version: str | None = None) -> str:
    """The rest of a query for one row, which only the primary key can answer without a sort.

    With `id = x`, a plan that is made while the table is small may search the whole index of listings, which also holds
    the ids, and go on doing so after the table has grown. An application's session keeps no plan, so it gets `id = x`:
    it may have JIT on, which the estimate for a range would set off.
    """
    unchanged = f" AND {table.c.keys()[1]} = {version}" if version else ""
    matches = f"= {id}" if is_joined else f"BETWEEN {id} AND {id}"
    return f"FROM {table.name} found WHERE id {matches}{unchanged} ORDER BY id"


def _at(address: str, id: str) -> str:
    """A locked row is reached by its address, with no second search. IS TRUE keeps the planner from making one."""
    return f"t.ctid = {address} AND (t.id = {id}) IS TRUE"


def _fields(table: Table) -> list[str]:
    """One row, from a value for each column."""
    return [_decoded(column, f"{{{number}}}::{_type(column)}") for number, column in enumerate(table.c)]


def _unnest(fields: dict[Any, str]) -> str:
    """Numbered rows, from an array for each column."""
    arrays = {column: f"{field}::{_type(column)}[]" for column, field in fields.items()}
    selected = []
    for column, values in arrays.items():
        decoded = _decoded(column, column.name)
        if isinstance(column.type, Unicode):
            decoded = f"coalesce({decoded}, (SELECT {TEXT.format(f'({values})[1]')}))"
        selected.append(f"{decoded} AS {column.name}")
    aliases = ", ".join(column.name for column in fields)
    return f"SELECT n, {', '.join(selected)} FROM unnest({', '.join(arrays.values())}) WITH ORDINALITY u({aliases}, n)"


def _type(column: Column[Any]) -> str:
    return "bigint" if isinstance(column.type, BigInteger) else "text"


def _decoded(column: Column[Any], sent: str) -> str:
    if isinstance(column.type, BigInteger):
        return sent
    return (TEXT if isinstance(column.type, Unicode) else BYTES).format(sent)
