"""One interface over the connections that applications hold. No library is imported unless the caller uses it."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any, Literal, NamedTuple

from .postgres_sql import PARAMETER
from .writes import Row

# "implicit": no transaction is open, but the driver starts one when it needs to, and leaves the commit to the caller.
State = Literal["open", "implicit", "autocommit"]


class Adapter(NamedTuple):
    """With `is_async`, each function but `note_rollback` returns an awaitable."""

    dialect: Callable[[], Any]  # "postgresql", "sqlite" or another name
    state: Callable[[], Any]
    # Takes one statement, and returns its rows. Parameters are ? on SQLite, and $1, $2 and so on for PostgreSQL.
    execute: Callable[[str, Sequence[Any]], Any]
    is_async: bool = False
    binds_values: bool = True  # psycopg2 cannot
    set_authorizer: Callable[[Callable[..., int]], Any] = lambda _: None  # SQLite's function of that name
    note_rollback: Callable[[], None] = lambda: None  # tells the library that the transaction will not commit


def adapt(connection: Any) -> Adapter:
    kinds = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(connection).__mro__}
    if kinds & {"sqlalchemy.scoped_session", "sqlalchemy.async_scoped_session"}:
        return adapt(connection())
    if "sqlalchemy.Connection" in kinds:
        return _sqlalchemy(connection)
    if "sqlalchemy.Session" in kinds:
        return _sqlalchemy(connection.connection())
    if kinds & {"sqlalchemy.AsyncConnection", "sqlalchemy.AsyncSession"}:
        return _async_sqlalchemy(connection)
    if "sqlite3.Connection" in kinds:
        return _dbapi(connection, "sqlite")
    if kinds & {"psycopg.Connection", "psycopg2.connection"}:
        return _dbapi(connection, "postgresql")
    if "psycopg.AsyncConnection" in kinds:
        return _async_psycopg(connection)
    if kinds & {"django.BaseDatabaseWrapper", "django.ConnectionProxy"}:
        return _django(connection)
    is_engine = kinds & {"sqlalchemy.Engine", "sqlalchemy.AsyncEngine"}
    raise TypeError(
        "connection must be a SQLAlchemy connection or session, or a psycopg, sqlite3 or Django connection, "
        f"not {type(connection).__name__}{'; pass the connection that engine.begin() gives' if is_engine else ''}"
    )


def _sqlalchemy(connection: Any) -> Adapter:
    def execute(sql: str, parameters: Sequence[Any]) -> list[Row]:
        if connection.dialect.paramstyle in ("format", "pyformat"):
            sql, parameters = _in_format_style(sql, parameters)
        result = connection.exec_driver_sql(sql, tuple(parameters))
        return list(result) if result.returns_rows else []

    def state() -> State:
        pooled = connection.connection
        if connection.dialect.name == "sqlite":
            return _sqlite_state(pooled.driver_connection)
        return _postgres_state(pooled.driver_connection, pooled.dbapi_connection.autocommit)

    def set_authorizer(authorizer: Callable[..., int]) -> None:
        pooled = connection.connection
        if not connection.dialect.is_async:
            pooled.driver_connection.set_authorizer(authorizer)
        elif hasattr(pooled.driver_connection, "set_authorizer"):
            pooled.dbapi_connection.run_async(lambda driver: driver.set_authorizer(authorizer))
        else:
            connection.invalidate()  # An older aiosqlite has no authorizer. Closing it refuses every statement too.

    binds = not connection.dialect.driver.startswith("psycopg2")
    return Adapter(lambda: connection.dialect.name, state, execute, binds_values=binds, set_authorizer=set_authorizer)


def _async_sqlalchemy(connection: Any) -> Adapter:
    return Adapter(
        lambda: connection.run_sync(lambda plain: adapt(plain).dialect()),
        lambda: connection.run_sync(lambda plain: adapt(plain).state()),
        lambda sql, parameters: connection.run_sync(lambda plain: adapt(plain).execute(sql, parameters)),
        is_async=True,
        set_authorizer=lambda authorizer: connection.run_sync(lambda plain: adapt(plain).set_authorizer(authorizer)),
    )


def _dbapi(connection: Any, dialect: str, errors: AbstractContextManager[Any] | None = None) -> Adapter:
    def execute(sql: str, parameters: Sequence[Any]) -> list[Row]:
        if dialect == "postgresql":
            sql, parameters = _in_format_style(sql, parameters)
        with errors or nullcontext(), closing(_tuple_cursor(connection, dialect)) as cursor:
            with _answered(connection):
                cursor.execute(sql, parameters) if parameters else cursor.execute(sql)
            return list(cursor.fetchall()) if cursor.description else []

    def state() -> State:
        if dialect == "sqlite":
            return _sqlite_state(connection)
        with errors or nullcontext(), _answered(connection):
            return _postgres_state(connection, connection.autocommit)

    return Adapter(
        lambda: dialect,
        state,
        execute,
        binds_values=not _is_psycopg2(connection),
        set_authorizer=lambda given: connection.set_authorizer(given),
    )


def _async_psycopg(connection: Any) -> Adapter:
    async def dialect() -> str:
        return "postgresql"

    async def state() -> State:
        async with _answered(connection):
            return _postgres_state(connection, connection.autocommit)

    async def execute(sql: str, parameters: Sequence[Any]) -> list[Row]:
        psycopg = sys.modules["psycopg"]
        async with psycopg.AsyncCursor(connection, row_factory=psycopg.rows.tuple_row) as cursor:
            async with _answered(connection):
                await cursor.execute(*_in_format_style(sql, parameters))
            return list(await cursor.fetchall()) if cursor.description else []

    return Adapter(dialect, state, execute, is_async=True)


def _django(connection: Any) -> Adapter:
    connection.validate_thread_sharing()
    connection.validate_no_broken_transaction()
    connection.cursor().close()  # connects, after any health check that is due

    def note_rollback() -> None:
        """Otherwise Django would take the end of the block for a commit, and call its `on_commit` hooks."""
        if connection.in_atomic_block:
            connection.set_rollback(True)

    adapter = _dbapi(connection.connection, connection.vendor, connection.wrap_database_errors)
    return adapter._replace(note_rollback=note_rollback)


def _answered(connection: Any) -> Any:
    """In psycopg's pipeline mode, answers are awaited only where a `pipeline()` block begins or ends."""
    is_pipelined = getattr(getattr(connection, "pgconn", None), "pipeline_status", 0)
    return connection.pipeline() if is_pipelined else nullcontext()


def _tuple_cursor(connection: Any, dialect: str) -> Any:
    """The connection's own cursors may give rows of another type or, like Django's, put values into the text."""
    if dialect == "sqlite":
        cursor = connection.cursor()
        cursor.row_factory = None
        return cursor
    if _is_psycopg2(connection):
        return connection.cursor(cursor_factory=sys.modules["psycopg2.extensions"].cursor)
    psycopg = sys.modules["psycopg"]
    return psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row)


def _is_psycopg2(connection: Any) -> bool:
    return not hasattr(connection, "row_factory")


def _in_format_style(sql: str, parameters: Sequence[Any]) -> tuple[str, list[Any]]:
    return PARAMETER.sub("%s", sql), [parameters[int(number) - 1] for number in PARAMETER.findall(sql)]


def _sqlite_state(connection: Any) -> State:
    if connection.in_transaction:
        return "open"
    is_autocommit = connection.isolation_level is None or getattr(connection, "autocommit", None) is True
    return "autocommit" if is_autocommit else "implicit"


def _postgres_state(connection: Any, autocommit: bool) -> State:
    # psycopg's `transaction()` opens one even in autocommit mode.
    if getattr(getattr(connection, "info", None), "transaction_status", 0):
        return "open"
    return "autocommit" if autocommit else "implicit"
