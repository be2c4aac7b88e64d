"""Acting as an assumed role behind a pooler, where a role can be set for one transaction only."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, text

_SET_ROLE = text("SELECT set_config('role', :role, true)")


def set_local_role(connection: Connection) -> None:
    """Call it inside a transaction."""
    if role := _role(connection):
        connection.execute(_SET_ROLE, {"role": role})


@contextmanager
def as_role(connection: Connection) -> Iterator[None]:
    """For statements that go through SQLAlchemy. Those that go through a `Session` have the role already."""
    if not _role(connection):
        yield
        return
    try:
        connection.exec_driver_sql("BEGIN ISOLATION LEVEL READ COMMITTED")
        set_local_role(connection)
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        connection.invalidate()  # the driver is in autocommit mode, and may not roll back
        raise


def _role(connection: Connection) -> str | None:
    if connection.dialect.name != "postgresql":
        return None
    driver: Any = connection.connection.driver_connection
    role: str | None = None if driver.session.is_own else driver.session.role
    return role
