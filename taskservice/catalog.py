"""Adding and deleting tasks, together with the notes that go with them: queue names and unique keys."""

from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b

import msgspec
from msgspec import Struct

from .model import edits
from .model.edits import Request
from .model.record import Record, encode
from .stores.base import DELETE, Delete, Store, edit_note

MAX_QUEUES = 1000
_QUEUES = "queues"

# A stored record; None for a job whose unique key is taken; or why the request was refused.
Registered = Record | ValueError | None


class _KeyHolders(Struct, array_like=True):
    """The unfinished jobs with one key. Whoever finds the newest not yet stored stores it."""

    newest: Request | None
    others: list[str]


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


def register(store: Store, requests: Sequence[Request], now: int) -> list[Registered]:
    """Store requests that have different ids."""
    results = _store(store, [request for request in requests if request.rules.unique_key is None], now)
    for request in requests:
        if request.rules.unique_key is not None:
            results[request.id] = _store_unique(store, request, now)
    return [results[request.id] for request in requests]


def delete_tasks(store: Store, records: Sequence[Record], still_applies: Callable[[Record], bool]) -> int:
    def decide(_: str, record: Record | None) -> Delete | None:
        return DELETE if record and still_applies(record) else None

    if not records:
        return 0
    # The key goes first: one that names a missing job would bring the job back.
    for record in records:
        if record.rules.unique_key is not None:
            _release_key(store, record)
    changes = store.change([record.id for record in records], decide, {record.id: record for record in records})
    return sum(before is not None and after is None for before, after in changes.values())


def _names(value: bytes | None) -> list[str]:
    return msgspec.json.decode(value, type=list[str]) if value else []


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
    return {id: change.after for id, change in changes.items()} | refused


def _store_unique(store: Store, request: Request, now: int) -> Registered:
    key = _key_note(request.queue, request.rules.unique_key)
    while True:
        version, value = store.note(key) or (None, None)
        holders = _holders(value)
        newest = holders.newest
        if newest and newest == request:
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
    return _store(store, [request], now)[request.id]


def _release_key(store: Store, record: Record) -> None:
    def edit(value: bytes | None) -> bytes | None:
        holders = _holders(value)
        newest = holders.newest if holders.newest and holders.newest.id != record.id else None
        others = [id for id in holders.others if id != record.id]
        return encode(_KeyHolders(newest, others)) if newest or others else None

    edit_note(store, _key_note(record.queue, record.rules.unique_key), edit)


def _holders(value: bytes | None) -> _KeyHolders:
    return msgspec.msgpack.decode(value, type=_KeyHolders) if value else _KeyHolders(None, [])


def _key_note(queue: str, key: str | None) -> str:
    return f"unique:{blake2b(msgspec.json.encode([queue, key]), digest_size=20).hexdigest()}"
