"""Reading a journal's entries, and moving those of a slice that has succeeded to the archive."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from ..errors import TaskServiceError
from ..model import journals
from ..model.record import Chunk, Record
from ..model.runs import settle
from ..model.step_records import Journal, decode_entry, decode_row
from ..model.steps import Steps
from ..stores.protocols import Archived, Records

_ROWS_AT_ONCE = 64


class JournalDamaged(TaskServiceError):
    def __init__(self, id: str) -> None:
        super().__init__(f"some of the stored steps of task {id!r} are missing or damaged")


def read_rows(store: Records, id: str, keys: Sequence[int]) -> Iterator[dict[int, bytes]]:
    """Those that exist, a few at a time, because each can be as large as a payload."""
    for start in range(0, len(keys), _ROWS_AT_ONCE):
        yield store.child_rows(id, keys[start : start + _ROWS_AT_ONCE])


def read_entries(store: Records, id: str, journal: Journal, first_row: int = 0) -> list[bytes]:
    """Oldest first. Raises `JournalDamaged`, as it also does if the journal has been dropped since it was read."""
    keys = journals.row_keys(journal)[first_row:]
    rows = {key: row for some in read_rows(store, id, keys) for key, row in some.items()}
    for key in keys if journal.has_succeeded else ():
        if key not in rows and (chunk := store.chunk(id, key)) and chunk.journal_row:
            rows[key] = chunk.journal_row
    try:
        return [*(entry for key in keys for entry in decode_row(rows[key])), *journal.tail]
    except (KeyError, msgspec.DecodeError):
        raise JournalDamaged(id) from None


def to_steps(id: str, entries: Iterable[bytes]) -> Steps:
    try:
        return Steps(map(decode_entry, entries))
    except msgspec.DecodeError:
        raise JournalDamaged(id) from None


def read_steps(store: Records, id: str, journal: Journal | None) -> Steps:
    return to_steps(id, read_entries(store, id, journal) if journal else ())


def archive_journals(store: Records, records: Iterable[Record], now: int, skip_locked: bool) -> None:
    """Child rows last as long as their task, which for a recurring one is for ever. The archive expires."""
    archived: dict[str, set[int]] = {}
    for record in records:
        for journal in (journal for journal in record.journals if journal.has_succeeded):
            for rows in read_rows(store, record.id, journals.row_keys(journal)):
                chunks = {key: Chunk((), 0, 0, now + store.retention, row) for key, row in rows.items()}
                store.add_chunks([Archived(record.id, key, chunk) for key, chunk in chunks.items()])
            archived.setdefault(record.id, set()).add(journal.stamp)

    def decide(id: str, record: Record | None) -> Record | None:
        if record is None or not any(journal.stamp in archived[id] for journal in record.journals):
            return None
        new = record.revised(now)
        new.journals = tuple(journal for journal in record.journals if journal.stamp not in archived[id])
        return settle(new, now)

    if archived:
        store.change(list(archived), decide, skip_locked=skip_locked)
