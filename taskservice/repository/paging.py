"""Pages of listings and of ledgers, and the tokens that lead from one to the next."""

import base64
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from ..api.checks import check_count
from ..model.record import Chunk, Entry, Record
from ..runtime.logs import about, log
from ..stores.protocols import Archive, Position, Store

MAX_PAGE_SIZE = 1000
_MAX_TOKEN_LENGTH = 2000
_WALK = 500
# A filtered page ends early after this many reads of `_WALK` records, or this many seconds.
_MOST_SCANS, _LONGEST_SCAN = 20, 1.0

_Number = Annotated[int, Meta(ge=0, le=2**62)]


class ListingToken(Struct, array_like=True, tag="s", forbid_unknown_fields=True):
    sort_key: _Number
    id: str
    backwards: bool


class LedgerToken(Struct, array_like=True, tag="l", forbid_unknown_fields=True):
    chunk: _Number  # 0 for the lines that are still in the record
    before: _Number


class StepToken(Struct, array_like=True, tag="t", forbid_unknown_fields=True):
    place: _Number


Token = TypeVar("Token", ListingToken, LedgerToken, StepToken)
_FIRST_PAGE, _LAST_PAGE = ListingToken(0, "", False), ListingToken(2**62, "", True)


def write_token(token: Token) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(token)).decode().rstrip("=")


def read_token(text: str, kind: type[Token]) -> Token:
    try:
        if len(text) <= _MAX_TOKEN_LENGTH:
            return msgspec.msgpack.decode(base64.urlsafe_b64decode(text.strip() + "=="), type=kind)
    except (ValueError, TypeError, AttributeError, RecursionError, msgspec.DecodeError):
        pass
    raise ValueError("the page token is not one that this listing gave out")


def position(record: Record) -> Position:
    return record.listing[1], record.id


def listing_page(
    store: Store, listings: Sequence[str], size: int, token: str | None, prefix: str = ""
) -> tuple[list[Record], str | None, str | None]:
    """A page of the listings merged, and the tokens after and before it. `prefix` is for listings ordered by id."""
    check_count(size, "page_size", 1, MAX_PAGE_SIZE)
    start = read_token(token, ListingToken) if token else None
    if start == _FIRST_PAGE:
        start = None
    backwards = bool(start and start.backwards)
    after = (start.sort_key, start.id) if start else (0, prefix) if prefix else None
    found = {record.id: record for listing in listings for record in store.page(listing, after, size + 1, backwards)}
    if prefix:
        found = {id: record for id, record in found.items() if id.startswith(prefix)}
        # A page starts strictly beyond its position, which leaves out the id that is the prefix itself.
        if not start and (exact := store.read([prefix]).get(prefix)) and exact.listing[0] in listings:
            found[prefix] = exact
    records = sorted(found.values(), key=position, reverse=backwards)
    more, records = len(records) > size, sorted(records[:size], key=position)
    if not records:
        # What the token led to has gone since, so the way back is to that end of the list.
        if start is None or start == _LAST_PAGE:
            return [], None, None
        return ([], write_token(_FIRST_PAGE), None) if backwards else ([], None, write_token(_LAST_PAGE))
    has_next, has_previous = (start != _LAST_PAGE, more) if backwards else (more, start is not None)
    following = write_token(ListingToken(*position(records[-1]), False)) if has_next else None
    preceding = write_token(ListingToken(*position(records[0]), True)) if has_previous else None
    return records, following, preceding


def filtered_page(
    store: Store,
    listings: Sequence[str],
    size: int,
    token: str | None,
    prefix: str,
    keep: Callable[[Record], bool],
    fill: bool = False,
) -> tuple[list[Record], str | None, str | None]:
    """`listing_page`, of the records that `keep` accepts.

    It may be short, or empty, and still have a next page. With `fill` it reads on until it is full instead.
    """
    check_count(size, "page_size", 1, MAX_PAGE_SIZE)
    backwards = bool(token and read_token(token, ListingToken).backwards)
    give_up_at = time.monotonic() + _LONGEST_SCAN
    found: list[Record] = []
    onward, back = token, None
    for scan in count() if fill else range(_MOST_SCANS):
        step = min(size + 1, MAX_PAGE_SIZE) if fill and not scan else _WALK
        records, following, preceding = listing_page(store, listings, step, onward, prefix)
        onward, behind = (preceding, following) if backwards else (following, preceding)
        back = back if scan else behind
        found += filter(keep, reversed(records) if backwards else records)
        if len(found) > size:
            del found[size:]
            onward = write_token(ListingToken(*position(found[-1]), backwards))
            break
        if onward is None or (not fill and time.monotonic() > give_up_at):
            break
    return (found[::-1], back, onward) if backwards else (found, onward, back)


def walk_listing(store: Store, listing: str) -> Iterator[list[Record]]:
    after = None
    while records := store.page(listing, after, _WALK):
        after = position(records[-1])
        yield records


def walk_ledger(
    store: Archive, record: Record, now: int, start: LedgerToken | None = None
) -> Iterator[tuple[Entry, LedgerToken]]:
    """Lines from the newest back, each with the token that would start at it."""
    before = start.before if start else record.logged
    rev = start.chunk if start else 0
    own = [] if rev else [(0, Chunk(record.log, record.logged, record.archived, now))]
    for at, chunk in chain(own, walk_chunks(store, record.id, rev or record.archived, now)):
        for offset, entry in enumerate(reversed(chunk.entries)):
            if chunk.logged - offset <= before:
                yield entry, LedgerToken(at, chunk.logged - offset)


def walk_chunks(store: Archive, id: str, rev: int, now: int) -> Iterator[tuple[int, Chunk]]:
    """A task's archived chunks with their revisions, from the one at `rev` back to the end of the retention."""
    while rev:
        try:
            chunk = store.chunk(id, rev)
        except (ValueError, TypeError, msgspec.DecodeError) as error:
            log.error("the older ledger of task %r is corrupt: %s", id, error, extra=about(task=id))
            return
        if chunk is None or chunk.expires <= now:
            return
        yield rev, chunk
        rev = chunk.older
