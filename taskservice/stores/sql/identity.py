"""Telling whether an application's connection reaches the store's PostgreSQL database."""

from collections.abc import Callable
from typing import NamedTuple

from .tables import STORE_ID, notes, tasks
from .writes import Row

Query = Callable[[str], list[Row]]

# No privilege is needed for this. The table's number differs between schemas, and the time between servers.
_PLACE = (
    f"SELECT current_database()::text, to_regclass('{tasks.name}')::oid::text,"
    " extract(epoch FROM pg_postmaster_start_time())::text, pg_is_in_recovery()"
)
# One statement, because a proxy may send each to another server.
_PLACE_AND_ID = f"{_PLACE}, (SELECT encode(value, 'hex') FROM {notes.name} WHERE id = '{STORE_ID}')"


class _Place(NamedTuple):
    database: str
    table: str | None
    started: str
    is_standby: bool
    store_id: str | None = None


class Identity:
    def __init__(self, own: Query) -> None:
        self._query = own
        self._own: _Place | None = None

    def other_database(self, theirs: Query) -> str | None:
        """What the application's connection reaches, unless that is the store."""
        if self._own and _is_same(self._own, _Place(*theirs(_PLACE)[0]), theirs):
            return None
        # Ours may be unknown yet, or from before a restart. Reading it also creates the schema.
        self._own = own = _Place(*self._query(_PLACE_AND_ID)[0])
        # A transaction goes on believing that a table is missing until it locks another one, such as this.
        found = _Place(*theirs(f"{_PLACE} FROM pg_catalog.pg_am LIMIT 1")[0])
        if _is_same(own, found, theirs):
            return None
        elsewhere = " on another server or with another search_path" if found.database == own.database else ""
        return f"the database {found.database!r}{elsewhere}"


def _is_same(own: _Place, found: _Place, theirs: Query) -> bool:
    if (found.database, found.table) != (own.database, own.table):
        return False
    # This needs no row, so it also holds for a transaction whose snapshot is older than the store.
    if found.started == own.started:
        return True
    # A proxy such as Pgpool-II may send either side's reads to a standby, which has the store's id. So has a copy that
    # was restored or promoted, but that is a second primary.
    again = _Place(*theirs(_PLACE_AND_ID)[0])
    has_standby = own.is_standby or found.is_standby
    return has_standby and own.store_id is not None and again.store_id == own.store_id
