"""Sending statements to PostgreSQL, with no lock held between round trips.

Each request is one message, which the server reads whole, runs and commits without hearing from the client again.
So a frozen client blocks nobody.
"""

import time
from collections import deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any

from sqlalchemy import Table

from ...errors import StoreError
from .database import Conflict, Database, Refused
from .postgres_rows import Write, batches
from .postgres_session import Session
from .postgres_sql import Statement
from .postgres_writes import LOCKED, STALE, WRITTEN
from .writes import Row, warn_of_lost_chunks

_LOCK_TIMEOUT = "55P03"
_LASTING_ERRORS = ("22", "23", "42", "54", "P0", "XX")  # SQLSTATE classes that a retry does not cure
_WRITES_IN_FLIGHT = 3  # the server takes over twice as long to write a row as a node takes to decide it
_ONE_WRITE_FOR = 30.0  # seconds, after the server has refused a further connection

# A request. Its first step takes a connection and, with psycopg 3, sends it. Its second gives the rows.
Exchange = Generator[list[Row], None, None]


class Requests:
    is_joined = False  # to an application's transaction

    def __init__(self, database: Database) -> None:
        self._database = database
        self._is_psycopg = database.dialect.driver == "psycopg"
        self._one_write_until = 0.0

    def write_rows(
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

        def start(write: Write) -> None:
            in_flight.append((write, exchange := self._exchange(write.statement, True, urgent)))
            next(exchange)

        try:
            for batch in batches(rows):
                write = Write.inserting(table, batch) if are_new else Write.of(table, batch, chunks, self.is_joined)
                collect(_WRITES_IN_FLIGHT - 1 if overlaps and time.monotonic() > self._one_write_until else 0)
                try:
                    start(write)
                except StoreError:
                    in_flight.pop()
                    if not in_flight:
                        raise
                    # The server may have no connection to spare, and one is enough.
                    self._one_write_until = time.monotonic() + _ONE_WRITE_FOR
                    collect(0)
                    start(write)
            collect(0)
        except BaseException as error:
            _abandon([exchange for _, exchange in in_flight], error)
            raise
        return "".join(outcomes)

    def _outcomes(self, write: Write, sent: Exchange, urgent: bool, deadline: float | None = None) -> str:
        table, rows, archived, statement = write
        deadline = deadline or time.monotonic() + self._database.options.timeout

        def resend(rows: list[Row], chunks: Mapping[bytes, Row]) -> str:
            again = Write.of(table, rows, chunks, self.is_joined)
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
                outcomes = resend(rows, {})
                warn_of_lost_chunks(error)
                return outcomes
            if error.code != _LOCK_TIMEOUT or not statement.lock_timeout:
                raise
            if len(rows) == 1:
                return LOCKED
            if time.monotonic() > deadline:
                raise
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]  # to find the rows that must wait
        return "".join(resend(half, archived) for half in halves)

    def send(self, statement: Statement, write: bool = False, urgent: bool = False) -> list[Row]:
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
