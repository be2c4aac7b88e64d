"""Adding and deleting tasks, together with the notes that go with them: queue names and unique keys."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from typing import TypeVar

import msgspec
from msgspec import Struct

from .logs import log
from .model import edits
from .model.edits import Request
from .model.record import Record, encode
from .stores.base import DELETE, Delete, Store, edit_note

MAX_QUEUES = 1000
_QUEUES = "queues"
_DELETED = "deleted"  # the highest revision of any task that was deleted

T = TypeVar("T")

# A stored record; None for a job whose unique key is taken; or why the request was refused.
Registered = Record | ValueError | None


class _KeyHolders(Struct, array_like=True):
    """The jobs that may be unfinished with one key. Whoever finds the newest not yet stored stores it."""

    newest: Request | None  # until its caller has seen it stored
    others: list[str]


_decode_names = msgspec.json.Decoder(list[str]).decode
_decode_holders = msgspec.msgpack.Decoder(_KeyHolders).decode
_decode_revision = msgspec.json.Decoder(int).decode


def queue_names(store: Store) -> list[str]:
    note = store.note(_QUEUES)
    return _names(note[1] if note else None)


def add_queue_names(store: Store, names: set[str]) -> None:
    def edit(value: bytes | None) -> bytes:
        merged = sorted(names.union(_names(value)))
        if len(merged) > MAX_QUEUES:
            raise ValueError(f"a store holds at most {MAX_QUEUES:,} queues")
        return msgspec.json.encode(merged)

    edit_note(store, _QUEUES, edit)


def drop_queue_name(store: Store, name: str) -> None:
    """For a queue that is empty and that nobody writes to any more."""
    edit_note(store, _QUEUES, lambda value: msgspec.json.encode([other for other in _names(value) if other != name]))


def register(store: Store, requests: Sequence[Request], now: int) -> list[Registered]:
    """Store requests that have different ids."""
    results = _store(store, [request for request in requests if request.rules.unique_key is None], now)
    for request in requests:
        if request.rules.unique_key is not None:
            results[request.id] = _store_unique(store, request, now)
    return [results[request.id] for request in requests]


def hold_key(store: Store, record: Record) -> None:
    """Let a job that came to wait some other way, by an import or a retry, hold its unique key."""

    def edit(value: bytes | None) -> bytes:
        holders = _holders(value)
        return encode(_KeyHolders(holders.newest, sorted({*holders.others, record.id})))

    if record.rules.unique_key is not None:
        edit_note(store, _key_note(record.queue, record.rules.unique_key), edit)


def delete_tasks(store: Store, records: Sequence[Record], still_applies: Callable[[Record], bool]) -> int:
    def decide(_: str, record: Record | None) -> Delete | None:
        return DELETE if record and still_applies(record) else None

    if not records:
        return 0
    # The key goes first: one that names a missing job would bring the job back.
    for record in records:
        if record.rules.unique_key is not None:
            _release_key(store, record)
    highest = max(record.rev for record in records)
    edit_note(store, _DELETED, lambda value: b"%d" % max(_read(value, _decode_revision, 0), highest))
    changes = store.change([record.id for record in records], decide, {record.id: record for record in records})
    return sum(before is not None and after is None for before, after in changes.values())


def _read(value: bytes | None, decode: Callable[[bytes], T], empty: T) -> T:
    try:
        return decode(value) if value else empty
    except (ValueError, msgspec.DecodeError) as error:
        log.error("a row of the notes table is corrupt (%s): taking it as empty", error)
        return empty


def _names(value: bytes | None) -> list[str]:
    return _read(value, _decode_names, [])


def _store(store: Store, requests: Iterable[Request], now: int) -> dict[str, Registered]:
    by_id = {request.id: request for request in requests}
    refused: dict[str, Registered] = {}

    def decide(id: str, record: Record | None) -> Record | None:
        try:
            return edits.register(record, by_id[id], now)
        except ValueError as error:
            refused[id] = error
            return None

    if not by_id:
        return {}
    new = dict.fromkeys(id for id, request in by_id.items() if request.generated_id)
    changes = store.change(list(by_id), decide, new, confirm=True)
    _outrank_deleted(
        store, [after for id, (before, after) in changes.items() if after and id not in new and not before]
    )
    return {id: change.after for id, change in changes.items()} | refused


def _outrank_deleted(store: Store, created: list[Record]) -> None:
    """A slow clock can put a reused id below its old revisions, and nodes would take it for old news."""
    note = store.note(_DELETED) if created else None
    highest = _read(note[1], _decode_revision, 0) if note else 0
    if ids := [record.id for record in created if record.rev <= highest]:
        store.change(ids, lambda _, record: record.revised(highest + 1) if record and record.rev <= highest else None)
        store.change(ids, lambda _id, _record: None, confirm=True)


def _store_unique(store: Store, request: Request, now: int) -> Registered:
    key = _key_note(request.queue, request.rules.unique_key)
    while True:
        version, value = store.note(key) or (None, None)
        holders = _holders(value)
        newest = holders.newest
        # A swap that seemed to fail may have applied, and a rival may have stored the job since.
        if newest == request or (request.generated_id and request.id in holders.others):
            break
        ids = holders.others + ([newest.id] if newest else [])
        records = store.read(ids)
        if newest and newest.id not in records:
            if store.note(key) == (version, value):
                _store(store, [newest], now)
            continue
        holding = [
            record
            for record in records.values()
            if record.status == "live"
            and (record.queue, record.rules.unique_key) == (request.queue, request.rules.unique_key)
        ]
        if waiting := [record.id for record in holding if record.lease is None]:
            # Its own caller may have died before it was sure to be found.
            store.change(waiting, lambda _id, _record: None, confirm=True)
            return None
        others = sorted(record.id for record in holding if record.id != request.id)
        if store.swap_note(key, version, encode(_KeyHolders(request, others))):
            break
    result = _store(store, [request], now)[request.id]

    def mark_stored(value: bytes | None) -> bytes | None:
        """Left in the note, the request would be stored again once a task of that id is purged."""
        holders = _holders(value)
        if holders.newest != request:
            return value
        holds = isinstance(result, Record) and result.rules.unique_key == request.rules.unique_key
        others = sorted({*holders.others, request.id}) if holds else holders.others
        return encode(_KeyHolders(None, others)) if others else None

    edit_note(store, key, mark_stored)
    return result


def _release_key(store: Store, record: Record) -> None:
    def edit(value: bytes | None) -> bytes | None:
        holders = _holders(value)
        newest = holders.newest if holders.newest and holders.newest.id != record.id else None
        others = [id for id in holders.others if id != record.id]
        return encode(_KeyHolders(newest, others)) if newest or others else None

    edit_note(store, _key_note(record.queue, record.rules.unique_key), edit)


def _holders(value: bytes | None) -> _KeyHolders:
    return _read(value, _decode_holders, _KeyHolders(None, []))


def _key_note(queue: str, key: str | None) -> str:
    return f"unique:{blake2b(msgspec.json.encode([queue, key]), digest_size=20).hexdigest()}"
