"""Every query that the store runs, and the narrow interface through which it runs them."""

import time
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, NamedTuple, Protocol

from ...errors import StoreError
from ..protocols import Migration

_LONGEST_TTL = 20 * 365 * 86400
_LAST_EXPIRY = 2**31 - 86400  # 18 January 2038: a day short of the limit, for clocks that disagree

# Up to this many tasks, round trips cost more than rows do, so independent steps are sent together.
FEW = 4
_MOST_KEYS_IN = 100  # by default, ScyllaDB refuses an IN with more

_TASK = "bucket = ? AND shard = ? AND id"
_BUCKET = "queue = ? AND slice = ? AND shard = ?"
_AGENDA_ROW = "queue = ? AND hour = ? AND slice = ? AND shard = ?"
_LISTING = "shelf = ? AND hour = ? AND part = ?"


class Query(Enum):
    """A statement, where `@` stands for the keyspace. docs/contributing/cassandra.md explains the names in it."""

    READ_TASKS = f"SELECT id, rev, record FROM @tasks WHERE {_TASK} IN ?"
    CREATE_TASK = "INSERT INTO @tasks (bucket, shard, id, rev, record) VALUES (?, ?, ?, ?, ?) IF NOT EXISTS"
    PUT_CHILD = "INSERT INTO @tasks (bucket, shard, id, rev, record) VALUES (?, ?, ?, ?, ?)"
    DROP_CHILD = f"DELETE FROM @tasks WHERE {_TASK} = ?"
    UPDATE_TASK = f"UPDATE @tasks SET rev = ?, record = ? WHERE {_TASK} = ? IF rev = ?"
    DELETE_TASK = f"DELETE FROM @tasks WHERE {_TASK} = ? IF rev = ?"

    READ_BUCKET = f"SELECT page, pointers FROM @slices WHERE {_BUCKET}"
    ADD_TO_BUCKET = "INSERT INTO @slices (queue, slice, shard, page, pointers) VALUES (?, ?, ?, ?, ?)"
    DROP_BUCKET = f"DELETE FROM @slices WHERE {_BUCKET}"

    READ_AGENDA = (
        "SELECT slice, shard, page FROM @agenda WHERE queue = ? AND hour = ? AND slice >= ? AND slice <= ? LIMIT ?"
    )
    READ_WRITE_TIMES = (
        "SELECT shard, page, WRITETIME(page) FROM @agenda "
        "WHERE queue = ? AND hour = ? AND slice = ? AND shard >= ? AND shard <= ?"
    )
    ADD_TO_AGENDA = f"UPDATE @agenda USING TIMESTAMP ? SET page = ? WHERE {_AGENDA_ROW}"
    DROP_FROM_AGENDA = f"DELETE FROM @agenda WHERE {_AGENDA_ROW}"

    # The timestamp is the value, so a lower value can never overwrite a higher one.
    SEAL = "UPDATE @marks USING TIMESTAMP ? SET value = ? WHERE name = 'sealed'"
    READ_SEALED = "SELECT value, toUnixTimestamp(now()) FROM @marks WHERE name = 'sealed'"

    READ_PARKED = "SELECT handler, page, pointers FROM @parked WHERE queue = ? AND handler IN ? LIMIT ?"
    READ_ANY_PARKED = "SELECT handler, page, pointers FROM @parked WHERE queue = ? LIMIT ?"
    PARK = "INSERT INTO @parked (queue, handler, page, pointers) VALUES (?, ?, ?, ?)"
    UNPARK = "DELETE FROM @parked WHERE queue = ? AND handler = ? AND page = ?"

    HOURS_FROM = "SELECT hour FROM @hours WHERE list = ? AND hour >= ? LIMIT ?"
    HOURS_BACK_FROM = "SELECT hour FROM @hours WHERE list = ? AND hour <= ? ORDER BY hour DESC LIMIT ?"
    LISTS_WITH_HOURS = "SELECT list FROM @hours WHERE list IN ? PER PARTITION LIMIT 1"
    ADD_HOUR = "INSERT INTO @hours (list, hour) VALUES (?, ?)"
    RESTORE_HOUR = "INSERT INTO @hours (list, hour) VALUES (?, ?) USING TIMESTAMP ?"
    DROP_HOUR = "DELETE FROM @hours WHERE list = ? AND hour = ?"

    LISTING_AFTER = f"SELECT place, id, rev FROM @shelves WHERE {_LISTING} AND (place, id) > (?, ?) LIMIT ?"
    LISTING_BEFORE = (
        f"SELECT place, id, rev FROM @shelves WHERE {_LISTING} AND (place, id) < (?, ?) "
        "ORDER BY place DESC, id DESC LIMIT ?"
    )
    COUNT_LISTING = f"SELECT COUNT(*) FROM @shelves WHERE {_LISTING}"
    # The timestamp is the task's revision, so these apply in the task's order, whoever sends them.
    ADD_TO_LISTING = f"UPDATE @shelves USING TIMESTAMP ? SET rev = ? WHERE {_LISTING} AND place = ? AND id = ?"
    DROP_FROM_LISTING = f"DELETE FROM @shelves USING TIMESTAMP ? WHERE {_LISTING} AND place = ? AND id = ?"

    READ_CHUNK = "SELECT chunk FROM @ledger WHERE hour = ? AND shard = ? AND id = ? AND rev = ?"
    ARCHIVE = "INSERT INTO @ledger (hour, shard, id, rev, chunk) VALUES (?, ?, ?, ?, ?) USING TTL ?"

    READ_SHARED = "SELECT version, value FROM @notes WHERE id = ?"
    CREATE_SHARED = "INSERT INTO @notes (id, version, value) VALUES (?, ?, ?) IF NOT EXISTS"
    UPDATE_SHARED = "UPDATE @notes SET version = ?, value = ? WHERE id = ? IF version = ?"
    DELETE_SHARED = "DELETE FROM @notes WHERE id = ? IF version = ?"

    READ_VERSION = "SELECT version FROM @settings WHERE name = 'schema'"

    READ_NODES = "SELECT report FROM @nodes WHERE roster = 0"
    REPORT_NODE = "INSERT INTO @nodes (roster, node, report) VALUES (0, ?, ?) USING TTL ?"
    DROP_NODE = "DELETE FROM @nodes WHERE roster = 0 AND node = ?"

    __hash__ = object.__hash__  # Enum's own hash runs Python code, once for each task in a batch


# Writes without a condition. A conditional batch may cover only one partition, and these any number.

Statement = tuple[Query, tuple[Any, ...]]
Rows = list[tuple[Any, ...]]


class Request(NamedTuple):
    """One statement, or a batch of them on one partition. A condition's first column says if it applied."""

    statements: Sequence[Statement]
    serial: bool = False


Send = Callable[[list[Request]], object]  # runs the requests, and raises if one fails


class Session(Protocol):
    """What the store needs of a connection. Any thread may call it, and no call waits for another."""

    description: str
    create_schema: bool

    @property
    def shards(self) -> int: ...

    def connect(self) -> None: ...

    def migrations(self) -> list[Migration]: ...

    def upgrade(self) -> None: ...

    def close(self) -> None: ...

    def timestamp(self) -> int:
        """The one that a write would get if it were sent now and named none."""

    def run(self, requests: Sequence[Request]) -> list[Rows | StoreError]:
        """Send the requests together, in no order, and wait for them all."""


def request(query: Query, *parameters: Any, serial: bool = False) -> Request:
    return Request([(query, parameters)], serial)


def capped_ttl(seconds: int) -> int:
    """Cassandra refuses a TTL of over 20 years, or one that ends after its 32-bit time does."""
    left = _LAST_EXPIRY - int(time.time())  # the server counts from the real time, even under a manual clock
    return min(seconds, _LONGEST_TTL, left if left > 0 else _LONGEST_TTL)


def batches(statements: Sequence[Statement], size: int = 500) -> list[Request]:
    return [Request(statements[start : start + size]) for start in range(0, len(statements), size)]


def in_lists(keys: Sequence[Any], size: int = _MOST_KEYS_IN) -> list[list[Any]]:
    """The keys, divided into lists that each fit one IN."""
    return [list(keys[start : start + size]) for start in range(0, len(keys), size)]


def run_all(session: Session, requests: Sequence[Request]) -> list[Rows]:
    answers = []
    for answer in session.run(requests) if requests else ():
        if isinstance(answer, StoreError):
            raise answer
        answers.append(answer)
    return answers


def run_one(session: Session, query: Query, *parameters: Any, serial: bool = False) -> Rows:
    return run_all(session, [request(query, *parameters, serial=serial)])[0]
