"""A SQL store that is bound to an application's transaction, so that the repository's code can run in it."""

import os
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any, cast

from ...timing.clock import Clock
from ..migrations import check_version
from ..protocols import MaybeAwaitable, Purpose, T, Versioned, Work
from ..transactions import UNIQUE_PREFIX, Joined
from . import postgres_sql as sql
from . import queries
from .adapters import Adapter, adapt
from .database import Database
from .identity import Identity
from .joined_access import JoinedPostgres, JoinedSqlite, run_in_postgres
from .postgres import PostgresAccess
from .relay import relay
from .schema import pending_statements
from .store import SqlStore
from .tables import changes_for_version_3, tasks, versions

# SQLite does not wait for the write lock in a transaction that has already read, so the first statement takes it.
_TAKE_LOCK = f"UPDATE {versions.name} SET version = version WHERE 0"
_SAVEPOINT, _RELEASE = "SAVEPOINT taskservice", "RELEASE SAVEPOINT taskservice"
_UNDO = ["ROLLBACK TO SAVEPOINT taskservice", _RELEASE]


class JoinableStore(SqlStore):
    """The service's own store in a PostgreSQL database or a SQLite file."""

    @cached_property
    def _identity(self) -> Identity:
        return Identity(cast(PostgresAccess, self._access).query)

    def in_transaction(self, connection: object, work: Work[T], purpose: Purpose) -> MaybeAwaitable[T]:
        adapter, run = adapt(connection), partial(self._run, work, purpose)
        return _named(relay(adapter, run), purpose) if adapter.is_async else run(adapter)

    def _run(self, work: Work[T], purpose: Purpose, adapter: Adapter) -> T:
        database = self._database
        self._check_database(adapter)
        state, begin = adapter.state(), "BEGIN IMMEDIATE" if database.file else "BEGIN"
        if state == "autocommit" and purpose == "outcome":
            raise ValueError(
                "the connection is in autocommit mode, so the outcome would not be committed with the handler's "
                "writes: open a transaction first"
            )
        if state == "implicit" and database.file:  # the driver would not start one before a savepoint or a read
            adapter.execute(begin, ())
        # In autocommit mode the caller has no transaction, and the call takes effect at once, as a statement would.
        with _block(adapter, begin, ["COMMIT"], ["ROLLBACK"]) if state == "autocommit" else nullcontext():
            store: SqlStore
            if database.file:
                store = _InSqlite(database, adapter, self._clock, self.retention)
            else:
                store = _InPostgres(self, database, adapter, self._clock, self.retention)
            store.may_upgrade, store.page_cache = self.may_upgrade, self.page_cache
            with _savepoint(adapter) if purpose == "writes" and state != "autocommit" else nullcontext():
                return work(store)

    def _check_database(self, adapter: Adapter) -> None:
        file = self._database.file
        if (dialect := adapter.dialect()) != self._database.dialect.name:
            found = f"a {dialect} database"
        elif file:
            theirs = os.fsdecode(adapter.execute("PRAGMA database_list", ())[0][2])
            with suppress(OSError):
                if os.path.samefile(theirs, file):
                    return
            found = f"the SQLite file {theirs}" if theirs else "a SQLite database in memory"
        elif other := self._identity.other_database(lambda text: adapter.execute(text, ())):
            found = other
        else:
            return
        raise ValueError(
            f"the connection is to another database: it reaches {found}, and the store is "
            f"{self._database.description}. Give the service the application's database, or enqueue after the commit"
        )


class _InPostgres(SqlStore, Joined):
    """Only records and unique keys are in the transaction. Other shared values are needed by the whole cluster."""

    def __init__(self, own: SqlStore, database: Database, adapter: Adapter, clock: Clock, retention: int) -> None:
        super().__init__(database, JoinedPostgres(database, adapter), clock, retention)
        self.outside = self._own = own
        self._adapter = adapter

    def hold(self, ids: Sequence[str], to_change: bool) -> dict[str, int]:
        return self._lock(ids, "FOR UPDATE" if to_change else "FOR SHARE")

    def held_by_others(self, ids: Sequence[str]) -> set[str]:
        # Going back to the savepoint releases the locks that the test takes.
        with _block(self._adapter, _SAVEPOINT, _UNDO, _UNDO):
            return set(ids) - self._lock(ids, "FOR UPDATE SKIP LOCKED").keys()

    def _lock(self, ids: Sequence[str], clause: str) -> dict[str, int]:
        if not ids:
            return {}
        select = sql.by_id(queries.READ, ids, clause)
        rows = run_in_postgres(self._adapter, select._replace(text=f"SELECT id, rev FROM ({select.text}) locked"))
        return {id.decode(): rev for id, rev in rows}

    def shared(self, keys: Sequence[str]) -> dict[str, Versioned]:
        inside = [key for key in keys if key.startswith(UNIQUE_PREFIX)]
        return super().shared(inside) | self._own.shared([key for key in keys if key not in inside])

    def swap_shared(self, writes: Mapping[str, Versioned]) -> set[str]:
        inside = {key: write for key, write in writes.items() if key.startswith(UNIQUE_PREFIX)}
        others = {key: write for key, write in writes.items() if key not in inside}
        return super().swap_shared(inside) | self._own.swap_shared(others)


class _InSqlite(SqlStore, Joined):
    """Everything is in the transaction, even creating the schema: the service's connections would wait for its lock."""

    outside = None

    def __init__(self, database: Database, adapter: Adapter, clock: Clock, retention: int) -> None:
        super().__init__(database, JoinedSqlite(database, adapter), clock, retention)
        self._adapter = adapter
        try:
            adapter.execute(_TAKE_LOCK, ())
        except Exception as error:  # each library has a class of its own for it
            if "no such table" not in str(error):
                raise
            if not database.options.create_schema:
                check_version(None, self.description)
            self._execute(pending_statements(database.dialect, 0))
        check_version(self.schema_version(), self.description)

    def prepare_upgrade(self) -> None:
        columns = {name for _, name, *_ in self._adapter.execute(f"PRAGMA table_info({tasks.name})", ())}
        if tasks.c.stage.name not in columns:
            self._execute(changes_for_version_3(self._database.dialect))

    def upgrade(self) -> None:
        self._execute(pending_statements(self._database.dialect, self.schema_version()))

    def _execute(self, statements: list[str]) -> None:
        for statement in statements:
            self._adapter.execute(statement, ())


def _savepoint(adapter: Adapter) -> AbstractContextManager[None]:
    return _block(adapter, _SAVEPOINT, [_RELEASE], _UNDO)


@contextmanager
def _block(adapter: Adapter, begin: str, keep: list[str], undo: list[str]) -> Iterator[None]:
    adapter.execute(begin, ())
    try:
        yield
        for statement in keep:
            adapter.execute(statement, ())
    except BaseException:
        with suppress(Exception):  # the connection may be lost, and the first error says more
            for statement in undo:
                adapter.execute(statement, ())
        raise


def _named(coroutine: Coroutine[Any, Any, T], purpose: Purpose) -> Coroutine[Any, Any, T]:
    """Python shows this name if the caller forgets to await it."""
    name = "Run.succeed_in" if purpose == "outcome" else "TaskService call with connection="
    coroutine.__qualname__ = name  # type: ignore[attr-defined]
    return coroutine
