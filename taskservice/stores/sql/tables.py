"""The SQL schema, and the statements that bring an older one up to date."""

from typing import Any

from sqlalchemy import VARBINARY, BigInteger, Column, Index, Integer, LargeBinary, MetaData, Table, Unicode, text
from sqlalchemy.dialects import mssql
from sqlalchemy.engine import Dialect
from sqlalchemy.schema import CreateColumn, CreateIndex, CreateTable

from ...model.codec import VERSION
from ..protocols import Migration

# Ids are bytes: PostgreSQL's text refuses NUL, and SQL Server's ignores case and trailing spaces.
_Key = LargeBinary().with_variant(VARBINARY(850), "mssql")
_Name = Unicode(420).with_variant(mssql.NVARCHAR(420, collation="Latin1_General_BIN2"), "mssql")
# A name has at most 200 characters. At this width, SQL Server can fit two in the key of an index.
_ShortName = Unicode(420).with_variant(mssql.NVARCHAR(402, collation="Latin1_General_BIN2"), "mssql")
# Groups take turns in the order of their keys, so the server must sort them as Python does.
_GroupKey = Unicode(16).with_variant(Unicode(16, collation="C"), "postgresql")
_Blob = LargeBinary().with_variant(VARBINARY(), "mssql")

# The `stage` of a task. One with a priority or a group enters the index of turns only when it falls due, so that a
# search for the next group passes none that has only future work.
PLAIN, COMING, READY = 0, 1, 2

# On PostgreSQL, the key of a shared value that the server draws at random when it makes the tables.
STORE_ID = "store-id"


def _partial_index(name: str, *columns: str, where: str) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where), mssql_where=text(where))


_VERSION_3_COLUMNS: list[Column[Any]] = [
    Column("stage", BigInteger, nullable=False, server_default=text("0")),
    Column("priority", BigInteger, nullable=False, server_default=text("0")),
    Column("group_name", _Name, nullable=False, server_default=""),
    Column("group_key", _GroupKey, nullable=False, server_default=""),
    Column("since", BigInteger, nullable=False, server_default=text("0")),
]
_VERSION_3_INDEXES = [
    _partial_index("taskservice_wakes", "queue", "stage", "handler", "wake", "tiebreak", where="wake IS NOT NULL"),
    _partial_index(
        "taskservice_turns", "queue", "handler", "priority", "group_key", "since", "tiebreak", where=f"stage = {READY}"
    ),
]

metadata = MetaData()

versions = Table("taskservice_schema", metadata, Column("version", Integer, primary_key=True, autoincrement=False))

tasks = Table(
    "taskservice_tasks",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("rev", BigInteger, nullable=False),
    Column("queue", _ShortName, nullable=False),
    Column("handler", _ShortName, nullable=False),
    Column("wake", BigInteger),
    Column("tiebreak", BigInteger, nullable=False),
    Column("shelf", _Name, nullable=False),
    Column("place", BigInteger, nullable=False),
    *_VERSION_3_COLUMNS,
    Column("record", _Blob, nullable=False),
    *_VERSION_3_INDEXES,
    Index("taskservice_shelves", "shelf", "place", "id"),
)

child_rows = Table(
    "taskservice_child_rows",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("part", BigInteger, primary_key=True, autoincrement=False),
    Column("value", _Blob, nullable=False),
)

ledger = Table(
    "taskservice_ledger",
    metadata,
    Column("rev", BigInteger, primary_key=True, autoincrement=False),
    Column("id", _Key, primary_key=True),
    Column("expires", BigInteger, nullable=False),
    Column("chunk", _Blob, nullable=False),
    Index("taskservice_expiry", "expires"),
)

notes = Table(
    "taskservice_notes",
    metadata,
    Column("id", _Key, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("value", _Blob, nullable=False),
)

nodes = Table(
    "taskservice_nodes",
    metadata,
    Column("node", _Name, primary_key=True),
    Column("expires", BigInteger, nullable=False),
    Column("report", _Blob, nullable=False),
)


def migrations(dialect: Dialect, found: int) -> list[Migration]:
    """A new store gets the present tables at once, so its later migrations only store their numbers."""
    statements = {1: _creation(dialect)} if found == 0 else {3: changes_for_version_3(dialect)}
    later = range(found + 1, VERSION + 1)
    return [Migration(version, [*statements.get(version, ()), _stamp(version)]) for version in later]


def changes_for_version_3(dialect: Dialect) -> list[str]:
    alter, name = f"ALTER TABLE {tasks.name}", "taskservice_plain_queue"
    # Version 2 indexed a task with a priority or a group under its queue's name and this character. Nodes no longer
    # look there, so such a write by a process of that release must fail. The migration rewrites the existing rows.
    refusal = {
        "postgresql": f"{alter} ADD CONSTRAINT {name} CHECK (strpos(queue, chr(31)) = 0) NOT VALID",
        "mssql": f"{alter} WITH NOCHECK ADD CONSTRAINT {name} CHECK (CHARINDEX(NCHAR(31), queue) = 0)",
    }
    triggers = [
        f"CREATE TRIGGER {name}_{event.split()[0].lower()} BEFORE {event} ON {tasks.name}"
        " WHEN instr(NEW.queue, char(31))"
        " BEGIN SELECT RAISE(FAIL, 'the store was migrated: upgrade taskservice to give a priority or a group'); END"
        for event in ("INSERT", "UPDATE OF queue")
    ]
    return [
        *(f"{alter} ADD {_compiled(CreateColumn(column), dialect)}" for column in _VERSION_3_COLUMNS),
        _compiled(CreateTable(child_rows), dialect),
        "DROP INDEX taskservice_due" + (f" ON {tasks.name}" if dialect.name == "mssql" else ""),
        *(_compiled(CreateIndex(index), dialect) for index in _VERSION_3_INDEXES),
        *(triggers if dialect.name == "sqlite" else [refusal[dialect.name]]),
        *_drawing_an_id(dialect),
    ]


def _creation(dialect: Dialect) -> list[str]:
    statements = []
    for table in metadata.sorted_tables:
        indexes = sorted(table.indexes, key=lambda index: str(index.name))
        statements += [_compiled(item, dialect) for item in (CreateTable(table), *map(CreateIndex, indexes))]
    return statements + _drawing_an_id(dialect)


def _drawing_an_id(dialect: Dialect) -> list[str]:
    drawn = "decode(md5(random()::text || clock_timestamp()::text), 'hex')"
    insert = f"INSERT INTO {notes.name} (id, version, value) VALUES ('{STORE_ID}', 1, {drawn}) ON CONFLICT DO NOTHING"
    return [insert] if dialect.name == "postgresql" else []


def _compiled(item: Any, dialect: Dialect) -> str:
    return str(item.compile(dialect=dialect)).strip()


def _stamp(version: int) -> str:
    return f"INSERT INTO {versions.name} (version) VALUES ({version})"
