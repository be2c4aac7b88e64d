"""Acting as an assumed role behind a pooler, where a role can be set for one transaction only."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from sqlalchemy import Connection, text

_SET_ROLE = text("SELECT set_config('role', :role, true)")


@contextmanager
def transaction_in_role(connection: Connection, *settings: str) -> Iterator[None]:
    """A PostgreSQL transaction in the assumed role, if there is one. `settings` are sent together with its `BEGIN`."""
    try:
        connection.exec_driver_sql("; ".join(["BEGIN ISOLATION LEVEL READ COMMITTED", *settings]))
        if role := _role(connection):
            connection.execute(_SET_ROLE, {"role": role})
        yield
        connection.exec_driver_sql("COMMIT")
    except BaseException:
        connection.invalidate()  # the driver is in autocommit mode, and may not roll back
        raise


def as_role(connection: Connection) -> AbstractContextManager[None]:
    """For statements that go through SQLAlchemy. Those that go through a `Session` have the role already."""
    return transaction_in_role(connection) if _role(connection) else nullcontext()


def _role(connection: Connection) -> str | None:
    if connection.dialect.name != "postgresql":
        return None
    driver: Any = connection.connection.driver_connection
    role: str | None = None if driver.session.is_own else driver.session.role
    return role
