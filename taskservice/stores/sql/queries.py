"""Every statement that the SQL store runs, apart from its DDL."""

from typing import Any

from sqlalchemy import Integer, Select, and_, bindparam, delete, func, insert, or_, select, tuple_, update

from .tables import ledger, nodes, notes, tasks, versions

_task = tasks.c
_LIMIT = bindparam("most", type_=Integer)
_UNCHANGED = and_(_task.id == bindparam("old_id"), _task.rev == bindparam("old_rev"))

VERSION = select(func.max(versions.c.version))

_RECORDS = select(_task.id, _task.rev, _task.record)
READ = _RECORDS.where(_task.id.in_(bindparam("ids", expanding=True)))
READ_LOCKED = READ.order_by(_task.id).with_for_update().with_hint(tasks, "WITH (UPDLOCK, ROWLOCK)", "mssql")

# The parameters of the statements from here to ARCHIVE go by position, in the order written.
INSERT = insert(tasks)
REWRITE = (
    update(tasks)
    .values({column.name: bindparam(column.name) for column in tasks.c if column.name != "id"})
    .where(_UNCHANGED)
)
# For a task that stays on its shelf: naming no other column spares that index.
ADVANCE = update(tasks).values({name: bindparam(name) for name in ("rev", "wake", "record")}).where(_UNCHANGED)
DELETE = delete(tasks).where(_UNCHANGED)
ARCHIVE = insert(ledger)

EARLIEST_OF_ANY = (
    select(_task.id, _task.handler, _task.wake, _task.tiebreak, _task.rev)
    .where(_task.queue == bindparam("queue"), _task.wake.is_not(None))
    .order_by(_task.wake, _task.tiebreak)
    .limit(_LIMIT)
)
EARLIEST = EARLIEST_OF_ANY.where(_task.handler.in_(bindparam("handlers", expanding=True)))
DUE = EARLIEST.where(_task.wake <= bindparam("horizon"))

COUNT = select(func.count()).select_from(tasks).where(_task.shelf == bindparam("shelf"))

CHUNK = select(ledger.c.chunk).where(ledger.c.rev == bindparam("rev"), ledger.c.id == bindparam("id"))
EXPIRED_CHUNKS = (
    select(ledger.c.expires).where(ledger.c.expires <= bindparam("now")).order_by(ledger.c.expires).limit(_LIMIT)
)
DROP_CHUNKS = delete(ledger).where(ledger.c.expires <= bindparam("now"))

_NOTE_UNCHANGED = and_(notes.c.id == bindparam("old_id"), notes.c.version == bindparam("old_version"))
NOTE = select(notes.c.version, notes.c.value).where(notes.c.id == bindparam("id"))
ADD_NOTE = insert(notes)
SWAP_NOTE = update(notes).values(version=bindparam("version"), value=bindparam("value")).where(_NOTE_UNCHANGED)
DROP_NOTE = delete(notes).where(_NOTE_UNCHANGED)

NODES = select(nodes.c.report).where(nodes.c.expires > bindparam("now"))
ADD_NODE = insert(nodes)
DROP_NODE = delete(nodes).where(nodes.c.node == bindparam("node"))
DROP_EXPIRED_NODES = delete(nodes).where(nodes.c.expires <= bindparam("now"))


def page(backwards: bool, bounded: bool, row_values: bool) -> Select[Any]:
    order = (_task.place.desc(), _task.id.desc()) if backwards else (_task.place, _task.id)
    query: Select[Any] = _RECORDS.where(_task.shelf == bindparam("shelf")).order_by(*order).limit(_LIMIT)
    if not bounded:
        return query
    place, id = bindparam("place", type_=_task.place.type), bindparam("id", type_=_task.id.type)
    if row_values:
        here, bound = tuple_(_task.place, _task.id), tuple_(place, id)
        return query.where(here < bound if backwards else here > bound)
    if backwards:
        return query.where(_task.place <= place, or_(_task.place < place, _task.id < id))
    return query.where(_task.place >= place, or_(_task.place > place, _task.id > id))
