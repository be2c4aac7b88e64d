"""Keeping a record's long collections in child rows, so that a write does not grow with them.

The start of such a collection is cut into *pages*, and only its end stays in the record. Each page is a child row whose
key is a hash of its contents. So a write stores only the pages that have changed, and a process that has read a page
can keep it. All other code sees whole records.
"""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import chain, islice
from typing import Any

import msgspec
from msgspec.structs import replace

from . import journals
from .record import Checkpoint, Link, Page, Record
from .spans import Span
from .step_records import Journal

Items = tuple[Any, ...]

PAGE_SIZE = 128
_encode = msgspec.msgpack.Encoder().encode


_SPANS = msgspec.msgpack.Decoder(tuple[Span, ...])
_DECODERS: dict[str, msgspec.msgpack.Decoder[Any]] = {
    "outcomes": _SPANS,
    "spans": _SPANS,
    "dependents": msgspec.msgpack.Decoder(tuple[tuple[str, Link], ...]),
    "checkpoints": msgspec.msgpack.Decoder(tuple[Checkpoint, ...]),
    "journals": msgspec.msgpack.Decoder(tuple[Journal, ...]),
    "signal_keys": msgspec.msgpack.Decoder(tuple[int, ...]),
}
# These items are large: a checkpoint as large as a payload, and a journal a few kilobytes.
_SMALL_PAGES = {"checkpoints": 1, "journals": 4}


def lay_out(old: Record | None, new: Record) -> None:
    """Set the pages of a revision. It keeps those of `old`, which must be whole, whose items have not changed."""
    if not (old and old.pages) and not _is_long(new):
        new.pages = ()
        return
    pages: list[Page] = []
    for name in _DECODERS:
        before = [page for page in old.pages if page.collection == name] if old else []
        if old and before and _held(old, name) is _held(new, name):
            pages += before
        else:
            old_items = _items(old, name) if old and before else ()
            size = min(_SMALL_PAGES.get(name, PAGE_SIZE), PAGE_SIZE)
            pages += _paged(name, size, _items(new, name), before, old_items)
    new.pages = tuple(pages)


def stored_part(record: Record) -> Record:
    """The record without the items that are in its pages."""
    if not record.pages or record.lacks_pages:
        return record
    part = replace(record, lacks_pages=True)
    for name in {page.collection for page in record.pages}:
        held, paged = _held(record, name), sum([page.count for page in record.pages if page.collection == name])
        items = held.items() if isinstance(held, dict) else held
        _put(part, name, tuple(islice(reversed(items), len(held) - paged))[::-1])
    return part


def make_whole(record: Record, contents: Mapping[int, Items]) -> None:
    """For a record that has just been decoded. `contents` has the items of its pages, by key."""
    for name in {page.collection for page in record.pages}:
        paged = (contents[page.key] for page in record.pages if page.collection == name)
        _put(record, name, tuple(chain(*paged, _items(record, name))))
    record.lacks_pages = False


def decode_page(page: Page, data: bytes) -> Items | None:
    """None if the row is damaged."""
    return _DECODERS[page.collection].decode(data) if _key(page.collection, data) == page.key else None


def changed_rows(old: Record | None, new: Record | None) -> dict[int, bytes | None]:
    """The child rows to write together with `new`, by key. None deletes one."""
    rows = _changed_pages(old, new)
    return rows | journals.changed_rows(old, new) if (old and old.journals) or (new and new.journals) else rows


def _changed_pages(old: Record | None, new: Record | None) -> dict[int, bytes | None]:
    before, after = old.pages if old else (), new.pages if new else ()
    if before == after:
        return {}
    stored = {page.key for page in before}
    rows: dict[int, bytes | None] = dict.fromkeys(sorted(stored - {page.key for page in after}))
    for name in sorted({page.collection for page in after if page.key not in stored}):
        assert new is not None
        items = _items(new, name)
        for page, start in _with_starts([page for page in after if page.collection == name]):
            if page.key not in stored:
                rows[page.key] = _encode(items[start : start + page.count])
    return rows


def _is_long(record: Record) -> bool:
    dependents = len(record.pipeline.dependents) if record.pipeline else 0
    small = len(record.outcomes) + len(record.spans) + dependents + len(record.signal_keys)
    return small > PAGE_SIZE or len(record.checkpoints) > 1 or len(record.journals) > 1


def _paged(name: str, size: int, items: Items, old_pages: list[Page], old_items: Items) -> list[Page]:
    """The last item is never in a page, because the stored part of a record must show whether there are any."""
    pages: list[Page] = []
    done = 0
    for page, old_start in _with_starts(old_pages):
        # An edit leaves a page where it was, or moves it by as many items as the edit has added or removed.
        for start in (old_start, old_start + len(items) - len(old_items)):
            end = start + page.count
            if done <= start and end < len(items) and items[start:end] == old_items[old_start : old_start + page.count]:
                pages += [*_new_pages(name, size, items[done:start]), page]
                done = end
                break
    # Most edits are near the end, so a quarter of a page more than is needed stays in the record.
    whole_pages = max(len(items) - done - 1 - size // 4, 0) // size
    return [*pages, *_new_pages(name, size, items[done : done + whole_pages * size])]


def _new_pages(name: str, size: int, items: Items) -> Iterator[Page]:
    for start in range(0, len(items), size):
        part = items[start : start + size]
        yield Page(name, _key(name, _encode(part)), len(part))


def _with_starts(pages: Sequence[Page]) -> Iterator[tuple[Page, int]]:
    start = 0
    for page in pages:
        yield page, start
        start += page.count


def _key(collection: str, data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8, person=collection.encode()).digest()) >> 1


def _held(record: Record, name: str) -> Any:
    """The record's own object: a tuple, or for the dependents a dict."""
    if name == "dependents":
        return record.pipeline.dependents if record.pipeline else ()
    return getattr(record, name)


def _items(record: Record, name: str) -> Items:
    held = _held(record, name)
    return tuple(held.items()) if isinstance(held, dict) else held


def _put(record: Record, name: str, items: Items) -> None:
    if name == "dependents":
        assert record.pipeline is not None
        record.pipeline = replace(record.pipeline, dependents=dict(items))
    else:
        setattr(record, name, items)
