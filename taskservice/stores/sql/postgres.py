"""PostgreSQL, with no lock held between round trips.

Each request is one message, which the server reads whole, runs and commits without hearing from the client again.
So a frozen client blocks nobody, and no state is left in the session, which PgBouncer may give to another client.
"""

import random
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import count, islice
from typing import Any, cast

from sqlalchemy import Table

from ...errors import StoreError
from ...model.record import Record
from ..protocols import Change, Decide, Due, Versioned
from ..transactions import UNIQUE_PREFIX, Locked, lock_wait
from . import postgres_sql as sql
from . import queries
from .access import Access, hint, new_version
from .database import Conflict, Refused
from .postgres_rows import Decisions, Write, action, batches
from .tables import notes, tasks
from .writes import Row, warn_of_lost_chunks

_INSERT_WAIT = 100  # milliseconds. An insert cannot skip an id that an open transaction has inserted, only give up
_LOCK_TIMEOUT = "55P03"
_LASTING_ERRORS = ("22", "23", "42", "54", "P0", "XX")  # SQLSTATE classes that a retry does not cure
_FEWEST_TRIES = 5

Meanwhile = Callable[[], object] | None


class PostgresAccess(Access):
    def rows(self, query: Any, **parameters: Any) -> Sequence[Any]:
        return self._send(sql.render(query, parameters))

    def write(self, statement: Any, **parameters: Any) -> None:
        self._send(sql.render(statement, parameters), write=True)

    def query(self, text: str) -> list[Row]:
        return self._send(text)

    def by_id(self, query: Any, ids: Sequence[str], urgent: bool = False) -> list[Row]:
        if not ids:
            return []
        columns = query.selected_columns
        text = sql.BY_ID.format(columns=", ".join(columns.keys()), table=columns.id.table.name, ids=sql.names(ids))
        return self._send(text, urgent=urgent)

    def due(self, limits: Mapping[str, int], handlers: Collection[str], horizon: int) -> dict[str, list[Due]]:
        text = sql.DUE.format(
            queues=sql.names(limits),
            limits=sql.array(list(limits.values())),
            most=sql.literal(max(limits.values())),
            handlers=sql.literal(list(handlers)),
            horizon=sql.literal(horizon),
        )
        found: list[list[Due]] = [[] for _ in limits]
        for number, *row in self._send(text, urgent=True):
            found[number - 1].append(hint(*row))
        return dict(zip(limits, found, strict=True))

    def notify(self, channel: str, payloads: Collection[str]) -> None:
        self._send(sql.NOTIFY.format(channel=channel, payloads=sql.names(payloads)))

    def occupied(self, listings: Sequence[str]) -> set[str]:
        return {listings[number - 1] for (number,) in self._send(sql.OCCUPIED.format(listings=sql.names(listings)))}

    def report_node(self, node: str, report: bytes | None, expiry: int) -> None:
        if report is None:
            text = sql.render(queries.DROP_NODE, {"node": node})
        else:
            text = sql.REPORT.format(node=sql.literal(node), expires=sql.literal(expiry), report=sql.literal(report))
        self._send(text, write=True, urgent=True)

    def swap_shared(self, writes: Mapping[str, Versioned]) -> set[str]:
        rows = {
            key: (action(version, value), version, key.encode(), new_version(), value or b"")
            for key, (version, value) in writes.items()
            if version is not None or value is not None
        }
        swapped: set[str] = set()
        pending, began = list(rows), time.monotonic()
        for tries in count(1):
            outcomes = dict(
                zip(pending, self._write_rows(notes, [rows[key] for key in pending], {}, True), strict=True)
            )
            swapped |= {key for key in pending if outcomes[key] == sql.WRITTEN}
            # Any other value is locked only for the length of a statement.
            if not (
                pending := [key for key in pending if outcomes[key] == sql.LOCKED and key.startswith(UNIQUE_PREFIX)]
            ):
                break
            if time.monotonic() - began > self._lock_wait():
                raise Locked(f"{self._database.description}: timed out: a unique key is locked by another transaction")
            _pause(tries)
        absent = [key for key in writes if key not in rows]  # and to stay so
        return swapped | set(absent) - {row[0].decode() for row in self.by_id(queries.SHARED, absent, urgent=True)}

    def change(
        self, ids: Sequence[str], decide: Decide, guesses: Mapping[str, Record | None], expires: int, skip_locked: bool
    ) -> dict[str, Change]:
        done: dict[str, Change] = {}
        pending, began = list(dict.fromkeys(ids)), None
        for tries in count(1):
            found = self.by_id(queries.READ, [id for id in pending if id not in guesses], skip_locked)
            decisions = Decisions(found, guesses, decide, expires)
            outcomes = self._write_rows(tasks, decisions.rows(pending, skip_locked), decisions.chunks, skip_locked)
            pending = [id for id in decisions.unchanged if id in guesses]  # no write has checked these guesses
            done.update((id, change) for id, change in decisions.unchanged.items() if id not in guesses)
            for (id, change), outcome in zip(decisions.sent.items(), outcomes, strict=True):
                if outcome == sql.WRITTEN:
                    done[id] = change
                elif outcome == sql.STALE or not skip_locked:
                    pending.append(id)
            if not pending:
                break
            guesses, began = {}, began or time.monotonic()
            waited, where = time.monotonic() - began, self._database.description
            if tries > 1 and sql.LOCKED in outcomes and not skip_locked and waited > self._lock_wait():
                id = list(decisions.sent)[outcomes.index(sql.LOCKED)]
                raise Locked(f"{where}: timed out: task {id!r} is locked by another transaction")
            if tries >= _FEWEST_TRIES and waited > self._database.options.timeout:
                raise StoreError(f"{where}: timed out: task {pending[0]!r} keeps changing")
            if tries > 1:
                _pause(tries)
        return {id: done[id] for id in ids if id in done}

    def _lock_wait(self) -> float:
        return self._database.options.timeout if (wait := lock_wait.get()) is None else wait

    def _write_rows(self, table: Table, rows: Iterable[Row], chunks: Mapping[bytes, Row], urgent: bool) -> str:
        """Write each row that is unchanged and unlocked, and return a letter for what became of each.

        `chunks` need only hold those of the rows that have been consumed.
        """
        writes = (Write.of(table, batch, chunks) for batch in batches(rows))
        outcomes, upcoming = "", list(islice(writes, 1))

        def prepare_next() -> None:
            if not upcoming:
                upcoming.extend(islice(writes, 1))

        while upcoming:
            deadline = time.monotonic() + self._database.options.timeout
            outcomes += self._write_batch(upcoming.pop(), urgent, deadline, prepare_next)
            prepare_next()
        return outcomes

    def _write_batch(self, write: Write, urgent: bool, deadline: float, meanwhile: Meanwhile = None) -> str:
        table, rows, archived, text = write
        if inserts := any(row[0] == sql.INSERT for row in rows):
            text = f"SET LOCAL lock_timeout = {_INSERT_WAIT}; {text}"
        try:
            return str(self._send(text, write=True, urgent=urgent, meanwhile=meanwhile)[0][0])
        except Conflict:
            return sql.STALE * len(rows)
        except Refused as error:
            if archived and error.code.startswith(_LASTING_ERRORS):
                outcomes = self._write_batch(Write.of(table, rows, {}), urgent, deadline)
                warn_of_lost_chunks(error)
                return outcomes
            if error.code != _LOCK_TIMEOUT or not inserts:
                raise
            if len(rows) == 1:
                return sql.LOCKED
            if time.monotonic() > deadline:
                raise
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]  # to find the rows that must wait
        return "".join(self._write_batch(Write.of(table, half, archived), urgent, deadline) for half in halves)

    def _send(self, text: str, write: bool = False, urgent: bool = False, meanwhile: Meanwhile = None) -> list[Row]:
        """Run statements as one transaction, and return the rows of the last. `meanwhile` may be called before that."""
        millis = max(1, int(self._database.options.timeout * 1000))
        # The estimate for a large write, or a poll of many queues, turns on JIT compilation, which takes far longer
        # than the statement.
        settings = f"SET LOCAL statement_timeout = {millis}; SET LOCAL jit = off"
        message = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {settings}; {text}"
        with self._database.transaction(write, urgent) as connection:
            if self._database.dialect.driver == "psycopg":
                return cast(list[Row], connection.connection.exchange(message, meanwhile))
            with closing(connection.connection.cursor()) as cursor:
                cursor.execute(message)
                return with_bytes(cursor.fetchall()) if cursor.description else []


def with_bytes(rows: Iterable[Sequence[Any]]) -> list[Row]:
    """psycopg2 returns binary values as memory views."""
    return [tuple(bytes(value) if isinstance(value, memoryview) else value for value in row) for row in rows]


def _pause(tries: int) -> None:
    """Waiting here, not in the server, holds no lock and no connection."""
    time.sleep(random.uniform(0, min(0.1, 0.001 * tries**2)))
