"""A psycopg connection that gives up on a silent server, and sends several statements in one round trip.

libpq has no timeout for an answer, and its TCP timeouts do not fire while a proxy still acknowledges packets.
psycopg 3.2 has none either, so this replaces its wait for the socket.
"""

import math
import select
from collections.abc import Generator
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.waiting import Ready, Wait

from ..deadlines import time_allowed
from ..sources import OPTION, Source
from .postgres_session import Session
from .postgres_sql import Statement
from .writes import Row

_HAS_PLAN_CACHE_MODE = 120000
_TEXT = psycopg.postgres.types["text"].oid


class _Connection(psycopg.Connection[Any]):
    silence: float
    session: Session
    loader: psycopg.abc.Transformer
    names: dict[str, str]  # of the prepared statements, by their text

    def wait(self, gen: Any, *args: Any, **keywords: Any) -> Any:
        # Only silence counts, so neither a long transfer nor a pause of this process is taken for a dead server.
        silence = time_allowed(self.silence)
        try:
            wanted = next(gen)
            while ready := _ready(self.pgconn.socket, wanted, silence):
                wanted = gen.send(ready)
        except StopIteration as stop:
            return stop.value
        self.close()
        raise psycopg.OperationalError(f"timed out: no answer for {silence:g} s")

    def query(self, text: str) -> list[Row]:
        self.send(text)
        return self.receive()

    def send(self, text: str) -> None:
        """Send statements without values as one message, and do not wait for their answer."""
        self.pgconn.send_query(text.encode())
        self.wait(self._flushing())

    def receive(self) -> list[Row]:
        """The rows of the last statement that has any."""
        return self._rows(self.wait(self._results()))

    def prepare(self, statement: Statement) -> str:
        """Prepare it unless that has been done, and return its name."""
        if statement.text not in self.names:
            name = f"taskservice_{len(self.names)}"
            self.pgconn.send_prepare(name.encode(), statement.text.encode(), [_TEXT] * len(statement.values))
            self.receive()
            self.names[statement.text] = name
        return self.names[statement.text]

    def run_together(self, statements: list[Statement]) -> list[Row]:
        """Send them all, and the Sync, before any answer is awaited. Returns the rows of the last one that has any."""
        pgconn = self.pgconn
        encoded = [[None if value is None else value.encode() for value in each.values] for each in statements]
        pgconn.enter_pipeline_mode()
        for statement, values in zip(statements, encoded, strict=True):
            formats = [Format.BINARY] * len(values)  # or libpq would cut a value short at a NUL
            if name := self.names.get(statement.text):
                pgconn.send_query_prepared(name.encode(), values, formats)
            else:
                pgconn.send_query_params(statement.text.encode(), values, [_TEXT] * len(values), formats)
        pgconn.pipeline_sync()
        results = self.wait(self._results_until_sync())
        pgconn.exit_pipeline_mode()
        return self._rows(results)

    def _rows(self, results: list[PGresult]) -> list[Row]:
        rows: list[Row] = []
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                if self.pgconn.transaction_status == TransactionStatus.INERROR:
                    self.query("ROLLBACK")
                raise error_from_result(result)
            if result.status == ExecStatus.TUPLES_OK:
                self.loader.set_pgresult(result)
                rows = self.loader.load_rows(0, result.ntuples, tuple)
                result.clear()  # or the loader would keep it until the next
        return rows

    def _results_until_sync(self) -> Generator[Wait, int, list[PGresult]]:
        results: list[PGresult] = []
        while not results or results[-1].status != ExecStatus.PIPELINE_SYNC:
            if self.closed:
                raise psycopg.OperationalError("the connection was lost")
            results += yield from self._results()
        return results

    def _flushing(self) -> Generator[Wait, int, None]:
        while self.pgconn.flush():
            if (yield Wait.RW) & Ready.R:
                self.pgconn.consume_input()

    def _results(self) -> Generator[Wait, int, list[PGresult]]:
        """Finish sending, and read the results of one request."""
        yield from self._flushing()
        pgconn = self.pgconn
        results: list[PGresult] = []
        while True:
            while pgconn.is_busy():
                yield Wait.R
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                return results
            results.append(result)


def _ready(socket: int, wanted: int, seconds: float) -> int:
    reading, writing = wanted & Wait.R, wanted & Wait.W
    if not hasattr(select, "poll"):  # Windows. Elsewhere `select` fails on descriptors above 1023
        readable, writable, _ = select.select([socket] if reading else [], [socket] if writing else [], [], seconds)
        return (Ready.R if readable else 0) | (Ready.W if writable else 0)
    poll = select.poll()
    poll.register(socket, (select.POLLIN if reading else 0) | (select.POLLOUT if writing else 0))
    events = sum(event for _, event in poll.poll(seconds * 1000))
    # An error counts as readable: the read then reports it.
    return (Ready.R if events & ~select.POLLOUT else 0) | (Ready.W if events & select.POLLOUT else 0)


def connect_from(
    source: Source, timeout: float, silence: float, *args: Any, **keywords: Any
) -> psycopg.Connection[Any]:
    """`keywords` are the URL's and the store's defaults. The source's parameters go before them."""
    del keywords[OPTION]
    try:
        parameters, role = source.login(keywords.pop("dbname", ""))
    except Exception as error:
        # As a driver's error, it is an outage that a node outlasts. Its text is left out, as it may quote a secret.
        raise psycopg.OperationalError(f"getting the connection's parameters raised {type(error).__name__}") from None
    try:
        return connect(timeout, silence, role, *args, **(keywords | parameters))
    except psycopg.Error as error:
        message = str(error)
    for name in ("password", "sslpassword"):
        if secret := parameters.get(name):
            message = message.replace(str(secret), "***")
    raise psycopg.OperationalError(message)


def connect(
    timeout: float, silence: float, role: str | None, /, *args: Any, **keywords: Any
) -> psycopg.Connection[Any]:
    keywords["prepare_threshold"] = None  # psycopg would prepare behind a pooler too
    if (allowed := time_allowed(math.inf)) < (float(keywords.get("connect_timeout", 0)) or math.inf):
        keywords["connect_timeout"] = math.ceil(allowed)
    connection = _Connection.connect(*args, **keywords)
    connection.silence, connection.session = silence, Session(connection, timeout, role)
    connection.loader, connection.names = Transformer(connection.adapters), {}
    try:
        # A pooler makes up the process id that it reports.
        is_direct = connection.query("SELECT pg_backend_pid()") == [(connection.pgconn.backend_pid,)]
        if is_direct and connection.pgconn.server_version >= _HAS_PLAN_CACHE_MODE:
            connection.session.own()
    except BaseException:
        connection.close()
        raise
    return connection
