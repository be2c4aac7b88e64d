"""Turning the decisions of a `change` into rows to write."""

from collections.abc import Mapping
from typing import Any

from ...model.codec import decode, pack, pack_record
from ...model.limits import group_key
from ...model.pages import changed_rows
from ...model.record import Record
from ...runtime.logs import log
from ..protocols import Change, Decide, Delete, archived_chunk
from .tables import COMING, PLAIN, READY

Row = tuple[Any, ...]


def decided(id: str, old: Record | None, decide: Decide) -> Change:
    new = decide(id, old)
    if new is None:
        new = old
    return Change(old, None if isinstance(new, Delete) else new)


def records_of(rows: list[Row]) -> dict[str, Record]:
    return {(id := key.decode()): decode(id, rev, data) for key, rev, data in rows}


def task_columns(record: Record) -> Row:
    """The values of the tasks table after the id, in its order."""
    definition, queue = record.definition, record.queue
    order: Row = PLAIN, 0, "", "", 0
    if record.hook_lease is not None:
        queue = record.lane
    elif definition.is_ranked:
        # A revision is the time of its write, so a task that is due when it is stored needs no promotion.
        stage = READY if record.wake is not None and record.wake <= record.rev else COMING
        order = stage, definition.priority, definition.group or "", group_key(definition.group), record.waiting_since
    return record.rev, queue, record.handler, record.wake, record.rank, *record.listing, *order, pack_record(record)


def chunk_rows(changes: Mapping[str, Change], expires: int) -> list[Row]:
    """Rows for the ledger table, in the order of its columns."""
    return [
        (new.archived, id.encode(), expires, pack(chunk))
        for id, change in changes.items()
        if (old := change.before) and (new := change.after) and new.archived != old.archived
        if (chunk := archived_chunk(old, new, expires))
    ]


def child_changes(change: Change) -> list[Row]:
    """The task's id, a key and a value for each child row to write, with None for a value to delete it."""
    old, new = change.before, change.after
    if (task := new or old) is None or not (task.pages or task.journals or (old and (old.pages or old.journals))):
        return []
    return [(task.id.encode(), key, value) for key, value in changed_rows(old, new).items()]


def warn_of_lost_chunks(error: object) -> None:
    log.warning("older history could not be archived and is lost; runs go on: %s", error)


def only_wake_changes(old: Record, new: Record) -> bool:
    """Whether a write can leave every index column but `wake` as it is."""
    definition = new.definition
    # A write that keeps `wake` is rare, and may be the repair of a row whose columns disagree with its record.
    if new.wake == old.wake or definition is not old.definition or definition.priority or definition.group:
        return False
    if not (old.status == new.status == "live" and old.rank == new.rank):
        return False
    if old.queue != new.queue or old.handler != new.handler:
        return False
    if definition.schedule is None:  # a job changes its listing whenever it gains or loses a lease
        return old.lease is not None and new.lease is not None and old.since == new.since
    return (not old.spans) == (not new.spans)
