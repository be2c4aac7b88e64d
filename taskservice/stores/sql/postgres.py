"""PostgreSQL, with no lock held between round trips.

Each request is one message, which the server reads whole, runs and commits without hearing from the client again.
So a frozen client blocks nobody.
"""

import random
import time
from collections import deque
from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import count
from typing import Any

from sqlalchemy import Table

from ...errors import StoreError
from ...model.record import Record
from ..protocols import Change, Decide, Due, Versioned
from ..transactions import UNIQUE_PREFIX, Locked, lock_wait
from . import postgres_sql as sql
from . import queries
from .access import Access, new_version
from .database import Conflict, Database, Refused
from .postgres_rows import Decisions, Write, action, batches
from .postgres_session import Session
from .postgres_sql import Statement
from .postgres_writes import LOCKED, STALE, WRITTEN
from .tables import notes, tasks
from .writes import Row, warn_of_lost_chunks

_LOCK_TIMEOUT = "55P03"
_LASTING_ERRORS = ("22", "23", "42", "54", "P0", "XX")  # SQLSTATE classes that a retry does not cure
_FEWEST_TRIES = 5
_ONE_WRITE_FOR = 30.0
_FEW_DUE, _SMALL_RECORD = 16, 1024
_WRITES_IN_FLIGHT = 3  # the server takes over twice as long to write a row as a node takes to decide it

# A request. Its first step takes a connection and, with psycopg 3, sends it. Its second gives the rows.
Exchange = Generator[list[Row], None, None]


class PostgresAccess(Access):
    _is_joined = False  # to an application's transaction

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        # While polls find little, they also fetch the records, so that claiming a lone job takes no read.
        self._is_quiet = True
        self._polled: dict[str, Row] = {}
        self._is_psycopg = database.dialect.driver == "psycopg"
        self._one_write_until = 0.0

    def rows(self, query: Any, **parameters: Any) -> Sequence[Any]:
        return self._send(sql.render(query, parameters))

    def write(self, statement: Any, **parameters: Any) -> None:
        self._send(sql.render(statement, parameters), write=True)

    def query(self, text: str) -> list[Row]:
        return self._send(Statement(text))

    def by_id(self, query: Any, ids: Sequence[str], urgent: bool = False) -> list[Row]:
        return self._send(Statement(sql.by_id(query), [sql.names(ids)]), urgent=urgent) if ids else []

    def due(self, limits: Mapping[str, int], handlers: Collection[str], horizon: int) -> dict[str, list[Due]]:
        most = list(limits.values())
        sizes = sql.value(max(most)), sql.value(_SMALL_RECORD if self._is_quiet else 0)
        values = sql.names(limits), sql.array(most), sql.value(horizon), sql.names(handlers), *sizes
        rows = self._send(Statement(sql.DUE, values), urgent=True)
        self._is_quiet = len(rows) <= _FEW_DUE
        self._polled = {row[1].decode(): (row[1], row[5], row[7]) for row in rows[:_FEW_DUE] if row[7]}
        found: list[list[Due]] = [[] for _ in limits]
        for number, key, handler, wake, rank, rev, size, _ in rows:
            found[number - 1].append(Due(key.decode(), handler, wake, rank, rev, size=size))
        return dict(zip(limits, found, strict=True))

    def notify(self, channel: str, payloads: Collection[str]) -> None:
        self._send(Statement(sql.NOTIFY, [f"'{channel}'", sql.names(payloads)]))

    def occupied(self, listings: Sequence[str]) -> set[str]:
        return {listings[number - 1] for (number,) in self._send(Statement(sql.OCCUPIED, [sql.names(listings)]))}

    def report_node(self, node: str, report: bytes | None, expiry: int) -> None:
        if report is None:
            statement = sql.render(queries.DROP_NODE, {"node": node})
        else:
            statement = Statement(sql.REPORT, [sql.value(node), sql.value(expiry), sql.value(report)])
        self._send(statement, write=True, urgent=True)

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
            swapped |= {key for key in pending if outcomes[key] == WRITTEN}
            # Any other value is locked only for the length of a statement.
            if not (pending := [key for key in pending if outcomes[key] == LOCKED and key.startswith(UNIQUE_PREFIX)]):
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
            unknown = [id for id in pending if id not in guesses]
            decisions = Decisions(self._rows_to_decide(unknown, skip_locked), guesses, decide, expires)
            # A plain insert may fail, which would abort an application's transaction.
            are_new = not self._is_joined and not unknown and not any(guesses.values())
            rows = decisions.rows(pending, skip_locked)
            outcomes = self._write_rows(tasks, rows, decisions.chunks, skip_locked, are_new)
            pending = [id for id in decisions.unchanged if id in guesses]  # no write has checked these guesses
            done.update((id, change) for id, change in decisions.unchanged.items() if id not in guesses)
            for (id, change), outcome in zip(decisions.sent.items(), outcomes, strict=True):
                if outcome == WRITTEN:
                    done[id] = change
                elif outcome == STALE or not skip_locked:
                    pending.append(id)
            if not pending:
                break
            guesses, began = {}, began or time.monotonic()
            waited, where = time.monotonic() - began, self._database.description
            if tries > 1 and LOCKED in outcomes and not skip_locked and waited > self._lock_wait():
                id = list(decisions.sent)[outcomes.index(LOCKED)]
                raise Locked(f"{where}: timed out: task {id!r} is locked by another transaction")
            if tries >= _FEWEST_TRIES and waited > self._database.options.timeout:
                raise StoreError(f"{where}: timed out: task {pending[0]!r} keeps changing")
            if tries > 1:
                _pause(tries)
        return {id: done[id] for id in ids if id in done}

    def _rows_to_decide(self, ids: list[str], skip_locked: bool) -> list[Row]:
        # With `skip_locked` the write also checks the rows that are left as they are, so old ones do no harm.
        if skip_locked and len(ids) <= _FEW_DUE:
            polled = [row for id in ids if (row := self._polled.pop(id, None))]
            if len(polled) == len(ids):
                return polled
        return self.by_id(queries.READ, ids, skip_locked)

    def _lock_wait(self) -> float:
        return self._database.options.timeout if (wait := lock_wait.get()) is None else wait

    def _write_rows(
        self, table: Table, rows: Iterable[Row], chunks: Mapping[bytes, Row], urgent: bool, are_new: bool = False
    ) -> str:
        """Write each row that is unchanged and unlocked, and return a letter for what became of each.

        `chunks` need only hold those of the rows that have been consumed.
        """
        # An ordinary call has one turn at a connection. Waiting for another while it holds that could deadlock.
        overlaps = urgent and self._is_psycopg
        in_flight: deque[tuple[Write, Exchange]] = deque()
        outcomes: list[str] = []

        def collect(leave: int) -> None:
            while len(in_flight) > leave:
                outcomes.append(self._outcomes(*in_flight.popleft(), urgent))

        def send(write: Write) -> None:
            in_flight.append((write, exchange := self._exchange(write.statement, True, urgent)))
            next(exchange)

        try:
            for batch in batches(rows):
                write = Write.inserting(table, batch) if are_new else Write.of(table, batch, chunks, self._is_joined)
                collect(_WRITES_IN_FLIGHT - 1 if overlaps and time.monotonic() > self._one_write_until else 0)
                try:
                    send(write)
                except StoreError:
                    in_flight.pop()
                    if not in_flight:
                        raise
                    # The server may have no connection to spare, and one is enough.
                    self._one_write_until = time.monotonic() + _ONE_WRITE_FOR
                    collect(0)
                    send(write)
            collect(0)
        except BaseException as error:
            _abandon([exchange for _, exchange in in_flight], error)
            raise
        return "".join(outcomes)

    def _outcomes(self, write: Write, sent: Exchange, urgent: bool, deadline: float | None = None) -> str:
        table, rows, archived, statement = write
        deadline = deadline or time.monotonic() + self._database.options.timeout

        def send(rows: list[Row], chunks: Mapping[bytes, Row]) -> str:
            again = Write.of(table, rows, chunks, self._is_joined)
            next(exchange := self._exchange(again.statement, True, urgent))
            return self._outcomes(again, exchange, urgent, deadline)

        try:
            with closing(sent):
                answer = next(sent)
            return str(answer[0][0]) if answer else WRITTEN * len(rows)
        except Conflict:
            return STALE * len(rows)
        except Refused as error:
            if archived and error.code.startswith(_LASTING_ERRORS):
                outcomes = send(rows, {})
                warn_of_lost_chunks(error)
                return outcomes
            if error.code != _LOCK_TIMEOUT or not statement.lock_timeout:
                raise
            if len(rows) == 1:
                return LOCKED
            if time.monotonic() > deadline:
                raise
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]  # to find the rows that must wait
        return "".join(send(half, archived) for half in halves)

    def _send(self, statement: Statement, write: bool = False, urgent: bool = False) -> list[Row]:
        """Run a statement as one transaction, and return its rows."""
        with closing(self._exchange(statement, write, urgent)) as exchange:
            next(exchange)
            return next(exchange)

    def _exchange(self, statement: Statement, write: bool, urgent: bool) -> Exchange:
        with self._database.transaction(write, urgent) as lent:
            connection = lent.connection
            if self._is_psycopg:
                driver: Any = connection.dbapi_connection
                driver.send(driver.session.message(statement))
                yield []
                rows = driver.receive()
            else:
                yield []
                with closing(connection.cursor()) as cursor:
                    cursor.execute(Session(self._database.options.timeout).message(statement))
                    rows = with_bytes(cursor.fetchall()) if cursor.description else []
        yield rows


def _abandon(exchanges: list[Exchange], error: BaseException) -> None:
    """After an error the caller reads what has applied, so wait for the writes, unless the server is what failed."""
    try:
        with suppress(StoreError):
            for exchange in () if isinstance(error, StoreError) else exchanges:
                list(exchange)
    finally:
        for exchange in exchanges:
            exchange.close()


def with_bytes(rows: Iterable[Sequence[Any]]) -> list[Row]:
    """psycopg2 returns binary values as memory views."""
    return [tuple(bytes(value) if isinstance(value, memoryview) else value for value in row) for row in rows]


def _pause(tries: int) -> None:
    """Waiting here, not in the server, holds no lock and no connection."""
    time.sleep(random.uniform(0, min(0.1, 0.001 * tries**2)))
