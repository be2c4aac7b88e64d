"""The store's reads and writes, on an application's connection.

The driver's errors pass through unchanged, because the application may retry its transaction on some of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, cast

from sqlalchemy.dialects.sqlite import dialect as sqlite_dialect

from ...model.record import Record
from ..protocols import Change, Decide, Versioned
from . import postgres_sql as sql
from . import queries
from .access import Access
from .adapters import Adapter
from .database import Database
from .postgres import PostgresAccess
from .postgres_requests import Exchange, Requests, with_bytes
from .postgres_sql import Statement
from .writes import Row

_IDS_A_READ = 900


class JoinedPostgres(PostgresAccess):
    def __init__(self, database: Database, adapter: Adapter) -> None:
        super().__init__(database, _JoinedRequests(database, adapter))

    def swap_shared(self, writes: Mapping[str, Versioned]) -> set[str]:
        # Two transactions with one unique key take turns, as they would at a unique index.
        self._requests.send(Statement(f"{sql.by_id(queries.SHARED)} FOR UPDATE", [sql.names(writes)]))
        return super().swap_shared(writes)


class _JoinedRequests(Requests):
    """It changes no setting, as a `SET LOCAL` would last for the rest of the application's transaction."""

    is_joined = True

    def __init__(self, database: Database, adapter: Adapter) -> None:
        super().__init__(database)
        self._adapter = adapter

    def _exchange(self, statement: Statement, write: bool, urgent: bool) -> Exchange:
        rows = with_bytes(self._adapter.execute(statement.inline(), ()))
        yield []
        yield rows


class JoinedSqlite(Access):
    """The transaction holds the file's write lock, so nothing changes between a read and a write."""

    def __init__(self, database: Database, adapter: Adapter) -> None:
        super().__init__(cast(Database, _Borrowed(database)))
        self._adapter = adapter

    def rows(self, query: Any, **parameters: Any) -> Sequence[Any]:
        expanded = _compiled(query).construct_expanded_state(parameters)
        return cast(list[Row], self._adapter.execute(expanded.statement, expanded.positional_parameters))

    def change(
        self, ids: Sequence[str], decide: Decide, guesses: Mapping[str, Record | None], expires: int, skip_locked: bool
    ) -> dict[str, Change]:
        return super().change(ids, decide, {}, expires, skip_locked)

    def _select(self, connection: Any, query: Any, ids: Sequence[str]) -> list[Row]:
        keys = [id.encode() for id in ids]
        batches = (keys[start : start + _IDS_A_READ] for start in range(0, len(keys), _IDS_A_READ))
        return [row for batch in batches for row in self.rows(query, ids=batch)]

    def _execute_many(self, connection: Any, statement: Any, rows: list[Row]) -> int:
        text = str(_compiled(statement))
        # Inserts go together, because on an async connection each statement crosses two threads.
        step = _IDS_A_READ // len(rows[0]) if statement.is_insert else 1
        for start in range(0, len(rows), step):
            batch = rows[start : start + step]
            more = f", ({', '.join('?' * len(rows[0]))})" * (len(batch) - 1)
            self._adapter.execute(text + more, [value for row in batch for value in row])
        return len(rows)

    def _archive(self, connection: Any, chunks: list[Row]) -> None:
        self._execute_many(connection, queries.ARCHIVE, chunks)


class _Borrowed:
    """Stands in for `Database`, and lends none of the service's connections."""

    def __init__(self, database: Database) -> None:
        self.dialect = database.dialect

    @contextmanager
    def transaction(self, write: bool, urgent: bool = False) -> Iterator[None]:
        yield


@cache
def _compiled(statement: Any) -> Any:
    return statement.compile(dialect=sqlite_dialect())
