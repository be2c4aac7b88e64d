"""Every query that the store runs, and the narrow interface through which it runs them."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple, Protocol

from ...errors import StoreError

_TASK = "bucket = ? AND shard = ? AND id"
_SLICE = "queue = ? AND slice = ? AND shard = ?"
_SHELF = "shelf = ? AND hour = ? AND part = ?"


class Query(Enum):
    READ_TASKS = f"SELECT id, rev, record FROM @tasks WHERE {_TASK} IN ?"
    CREATE_TASK = "INSERT INTO @tasks (bucket, shard, id, rev, record) VALUES (?, ?, ?, ?, ?) IF NOT EXISTS"
    UPDATE_TASK = f"UPDATE @tasks SET rev = ?, record = ? WHERE {_TASK} = ? IF rev = ?"
    DELETE_TASK = f"DELETE FROM @tasks WHERE {_TASK} = ? IF rev = ?"

    READ_SLICE = f"SELECT page, pointers FROM @slices WHERE {_SLICE}"
    ADD_TO_SLICE = "INSERT INTO @slices (queue, slice, shard, page, pointers) VALUES (?, ?, ?, ?, ?)"
    DROP_SLICE = f"DELETE FROM @slices WHERE {_SLICE}"

    READ_AGENDA = (
        "SELECT slice, shard, page FROM @agenda WHERE queue = ? AND hour = ? AND slice >= ? AND slice <= ? LIMIT ?"
    )
    ADD_TO_AGENDA = "UPDATE @agenda SET page = ? WHERE queue = ? AND hour = ? AND slice = ? AND shard = ?"
    DROP_FROM_AGENDA = "DELETE FROM @agenda WHERE queue = ? AND hour = ? AND slice = ? AND shard = ?"

    # The timestamp is the value, so the mark only rises.
    SEAL = "UPDATE @marks USING TIMESTAMP ? SET value = ? WHERE name = 'sealed'"
    READ_SEALED = "SELECT value, toUnixTimestamp(now()) FROM @marks WHERE name = 'sealed'"

    READ_PARKED = "SELECT handler, page, pointers FROM @parked WHERE queue = ? AND handler IN ? LIMIT ?"
    READ_ANY_PARKED = "SELECT handler, page, pointers FROM @parked WHERE queue = ? LIMIT ?"
    PARK = "INSERT INTO @parked (queue, handler, page, pointers) VALUES (?, ?, ?, ?)"
    UNPARK = "DELETE FROM @parked WHERE queue = ? AND handler = ? AND page = ?"

    HOURS_FROM = "SELECT hour FROM @hours WHERE list = ? AND hour >= ? LIMIT ?"
    HOURS_BACK_FROM = "SELECT hour FROM @hours WHERE list = ? AND hour <= ? ORDER BY hour DESC LIMIT ?"
    ADD_HOUR = "INSERT INTO @hours (list, hour) VALUES (?, ?)"
    DROP_HOUR = "DELETE FROM @hours WHERE list = ? AND hour = ?"

    SHELF_AFTER = f"SELECT place, id, rev FROM @shelves WHERE {_SHELF} AND (place, id) > (?, ?) LIMIT ?"
    SHELF_BEFORE = (
        f"SELECT place, id, rev FROM @shelves WHERE {_SHELF} AND (place, id) < (?, ?) "
        "ORDER BY place DESC, id DESC LIMIT ?"
    )
    COUNT_SHELF = f"SELECT COUNT(*) FROM @shelves WHERE {_SHELF}"
    # The timestamp is the task's revision, so these apply in the task's order, whoever sends them.
    SHELVE = f"UPDATE @shelves USING TIMESTAMP ? SET rev = ? WHERE {_SHELF} AND place = ? AND id = ?"
    UNSHELVE = f"DELETE FROM @shelves USING TIMESTAMP ? WHERE {_SHELF} AND place = ? AND id = ?"

    READ_CHUNK = "SELECT chunk FROM @ledger WHERE hour = ? AND shard = ? AND id = ? AND rev = ?"
    ARCHIVE = "INSERT INTO @ledger (hour, shard, id, rev, chunk) VALUES (?, ?, ?, ?, ?) USING TTL ?"

    READ_NOTE = "SELECT version, value FROM @notes WHERE id = ?"
    CREATE_NOTE = "INSERT INTO @notes (id, version, value) VALUES (?, ?, ?) IF NOT EXISTS"
    UPDATE_NOTE = "UPDATE @notes SET version = ?, value = ? WHERE id = ? IF version = ?"
    DELETE_NOTE = "DELETE FROM @notes WHERE id = ? IF version = ?"

    READ_NODES = "SELECT report FROM @nodes WHERE roster = 0"
    REPORT_NODE = "INSERT INTO @nodes (roster, node, report) VALUES (0, ?, ?) USING TTL ?"
    DROP_NODE = "DELETE FROM @nodes WHERE roster = 0 AND node = ?"

    __hash__ = object.__hash__  # Enum's own hash runs Python code, once for each task in a batch


Statement = tuple[Query, tuple[Any, ...]]
Rows = list[tuple[Any, ...]]


class Request(NamedTuple):
    """One statement, or a batch of them on one partition. A condition's first column says if it applied."""

    statements: Sequence[Statement]
    serial: bool = False


class Session(Protocol):
    description: str

    @property
    def shards(self) -> int: ...

    def connect(self) -> None: ...

    def schema(self) -> list[str]: ...

    def close(self) -> None: ...

    def run(self, requests: Sequence[Request]) -> list[Rows | StoreError]:
        """Send the requests together, in no order, and wait for them all."""


def request(query: Query, *parameters: Any, serial: bool = False) -> Request:
    return Request([(query, parameters)], serial)


def batches(statements: Sequence[Statement], size: int = 500) -> list[Request]:
    return [Request(statements[start : start + size]) for start in range(0, len(statements), size)]


def run_all(session: Session, requests: Sequence[Request]) -> list[Rows]:
    answers = []
    for answer in session.run(requests) if requests else ():
        if isinstance(answer, StoreError):
            raise answer
        answers.append(answer)
    return answers


def run_one(session: Session, query: Query, *parameters: Any, serial: bool = False) -> Rows:
    return run_all(session, [request(query, *parameters, serial=serial)])[0]
