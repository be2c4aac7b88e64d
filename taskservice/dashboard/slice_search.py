"""Finding one slice's lines in a ledger of any length. A chunk names only the one before it, so the way is long."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..model.record import Entry, Record
from ..model.spans import FOREVER
from ..repository.paging import walk_chunks
from ..service import TaskService, operations
from ..service.accounts import ON_TIME

# A page reads for so many seconds. Its next refresh goes on from there.
_PATIENCE = 3.0
_SEARCHES_KEPT = 64


@dataclass(frozen=True)
class Found:
    lines: tuple[Entry, ...] = ()  # newest first, with the ranges that span the slice's time
    unread: int = 0  # the chunk at which the search goes on, if it has not ended
    complete: bool = False  # no older line can concern the slice
    expires: int = FOREVER  # when the first of the lines does


class SliceSearch:
    def __init__(self, service: TaskService) -> None:
        self._service = service
        self._lock = threading.Lock()
        # A chunk never changes, so what was found from one chunk back stays true until it expires.
        self._kept: dict[tuple[str, int], tuple[int, Found]] = {}

    def find(self, record: Record, slice: int, now: int) -> Found:
        own = _read_on(Found(), record.log, record.logged, record.archived, FOREVER, slice)
        if own.complete or not own.unread:
            return own
        archived = self._in_archive(record, slice, now)
        return replace(archived, lines=own.lines + archived.lines)

    def _in_archive(self, record: Record, slice: int, now: int) -> Found:
        store, key, stop_at = operations(self._service).store, (record.id, slice), time.monotonic() + _PATIENCE
        start, earlier = self._kept.get(key, (0, Found()))
        found = Found(unread=record.archived)
        while found.unread:
            if found.unread == start and earlier.expires > now:
                found = replace(earlier, lines=found.lines + earlier.lines, expires=min(found.expires, earlier.expires))
                start = 0
                continue
            _, chunk = next(walk_chunks(store, record.id, found.unread, now), (0, None))
            if chunk is None:
                found = replace(found, unread=0)
            else:
                found = _read_on(found, chunk.entries, chunk.logged, chunk.older, chunk.expires, slice)
            if time.monotonic() >= stop_at:
                break
        with self._lock:
            self._kept.pop(key, None)
            self._kept[key] = record.archived, found
            if len(self._kept) > _SEARCHES_KEPT:
                del self._kept[next(iter(self._kept))]
        return found


def is_before(entry: Entry, slice: int) -> bool:
    """Whether the line was written before the slice fell due, so that no older line can concern it."""
    return entry.outcome != "lost" and entry.at + (entry.duration or 0) < slice - ON_TIME


def concerns(entry: Entry, slice: int) -> bool:
    return entry.slice <= slice <= (entry.last or entry.slice)


def _read_on(found: Found, entries: Sequence[Entry], logged: int, older: int, expires: int, slice: int) -> Found:
    lines, complete = [], logged == len(entries)
    for entry in reversed(entries):
        if is_before(entry, slice):
            complete = True
            break
        if concerns(entry, slice):
            lines.append(entry)
    expires = min(found.expires, expires) if lines else found.expires
    return Found((*found.lines, *lines), 0 if complete else older, complete, expires)
