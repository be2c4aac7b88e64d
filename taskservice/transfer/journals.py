"""The lines of an export that hold the older entries of journals."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from ..model import journals
from ..model.record import Chunk, Entry, Record
from ..model.step_records import Journal, decode_entry, decode_row
from ..repository.journals import read_rows
from ..stores.protocols import Archive, Archived, Store


class JournalRow(Struct, forbid_unknown_fields=True, omit_defaults=True):
    steps: str  # the task's id
    key: Annotated[int, Meta(ge=-(2**62), lt=0)]
    entries: bytes
    expires: Annotated[int, Meta(ge=0, le=2**58)] | None = None  # if it is in the archive


def journal_documents(store: Store, record: Record) -> Iterator[dict[str, Any]]:
    for journal in record.journals:
        for rows in read_rows(store, record.id, journals.row_keys(journal)):
            yield from (msgspec.to_builtins(JournalRow(record.id, key, row)) for key, row in rows.items())
    yield from archived_journal_documents(store, record.id, record.log)


def archived_journal_documents(store: Archive, id: str, entries: Iterable[Entry]) -> Iterator[dict[str, Any]]:
    for journal in (entry.journal for entry in entries if entry.journal):
        for key in journals.row_keys(journal):
            if (chunk := store.chunk(id, key)) and chunk.journal_row:
                yield msgspec.to_builtins(JournalRow(id, key, chunk.journal_row, chunk.expires))


def to_journal_row(document: dict[str, Any]) -> JournalRow:
    row = msgspec.convert(document, JournalRow)
    for entry in decode_row(row.entries):
        decode_entry(entry)
    return row


def check_journal(journal: Journal) -> None:
    if not 0 <= journal.rows < 2**20 or journal.stamp < 0:
        raise ValueError("a journal's `rows` or `stamp` is out of range")
    for entry in journal.tail:
        decode_entry(entry)
    for call in journal.calls:
        if call.count <= 0 or len(call.pending) != (call.count + 7) // 8:
            raise ValueError("a call's `pending` does not have a bit for each child")


def import_rows(store: Store, rows: Sequence[JournalRow]) -> None:
    store.add_chunks(
        [Archived(row.steps, row.key, Chunk((), 0, 0, row.expires, row.entries)) for row in rows if row.expires]
    )
    by_task: dict[str, dict[int, bytes]] = {}
    for row in (row for row in rows if not row.expires):
        by_task.setdefault(row.steps, {})[row.key] = row.entries
    for id, own in by_task.items():
        store.add_child_rows(id, own)
