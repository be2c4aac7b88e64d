"""Records as bytes.

A record that version 1 can hold is a bare MessagePack array. Any other has a header before the array: a marker that
version 1 cannot decode, the oldest version that may act on the record, and the newest that has written to it.

Later versions must keep to these rules, on which this one relies:

- Add fields last, and change neither the type nor the set of values of an existing one.
- Write the header whenever a record holds a field that version 2 lacks.
- Raise the first number if an older process must not run or change the task. An unknown option in the definition has
  that effect whatever the number says.
- Otherwise an older process keeps the fields that it does not know. Those of the record and of its `pipeline` always
  stay. Those of an attempt, a lease, a span, a link or a ledger entry stay until that process changes that item.
"""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import astuple, replace

from ..errors import SchemaError
from .record import Chunk, Definition, Entry, Newer, Record
from .versions import VERSION, is_too_new, version_of_record, why_too_new

_MARKER = b"\xc1fmt"  # MessagePack never uses the byte C1
_MARKER_BYTE = _MARKER[0]
_OWN_HEADER = _MARKER + bytes((VERSION, VERSION))
_HEADER_SIZE = len(_MARKER) + 2
_DEFINITION = Record.__struct_fields__.index("definition")
_UNREADABLE = (ValueError, TypeError, msgspec.DecodeError)


class _Quarantined(Struct):
    """The `result` of a corrupt record."""

    base64: bytes


pack = msgspec.msgpack.Encoder().encode  # for anything but a record on its way to a store
decode_chunk = msgspec.msgpack.Decoder(Chunk).decode
_decode_record = msgspec.msgpack.Decoder(Record).decode
_decode_quarantined = msgspec.json.Decoder(_Quarantined).decode


def encode(record: Record) -> bytes:
    needs = version_of_record(record)
    if needs == 1:
        return pack(record)
    newer = record.newer
    if newer is None:
        return _MARKER + bytes((needs, VERSION)) + pack(record)
    if is_too_new(record):
        raise SchemaError(why_too_new(record))
    stored = msgspec.msgpack.decode(newer.body)
    body = _with_unknown(replace(record, newer=None), _decode_record(newer.body), stored)
    return _MARKER + bytes((needs, newer.written_by)) + pack(body)


def decode(id: str, rev: int, data: bytes | None) -> Record:
    """The record in a row. A row that cannot be read becomes a corrupt record that keeps its bytes."""
    try:
        if not data or data[0] != _MARKER_BYTE:
            record = _decode_record(data or b"")
        elif data[:_HEADER_SIZE] == _OWN_HEADER:
            record = _decode_record(data[_HEADER_SIZE:])
        else:
            record = _decode_with_header(id, rev, bytes(data)) if _has_header(data) else _decode_record(data)
        if record.rev == rev and record.id == id:
            return record if record.status != "corrupt" else _restored(record) or record
        problem = "the record belongs to another row"
    except _UNREADABLE as error:
        problem = str(error)
    record = Record(id, rev, "", "", Definition(), b"null", rank=rev, since=rev, status="corrupt")
    record.result = msgspec.json.encode({"base64": data})
    record.add_entry(Entry(rev, "failed", rev, error=f"corrupt row: {problem}", reason="set aside"))
    return record


def _restored(record: Record) -> Record | None:
    """The valid record that a version-1 process could not decode and quarantined as `record`, at the same revision."""
    if record.handler or record.result is None:
        return None
    try:
        data = _decode_quarantined(record.result).base64
        original = _decode_with_header(record.id, record.rev, data) if _has_header(data) else None
    except _UNREADABLE:
        return None
    if original is None or original.id != record.id or original.rev >= record.rev:
        return None
    return replace(original, rev=record.rev)


def _has_header(data: bytes) -> bool:
    return len(data) > _HEADER_SIZE and bytes(data[: len(_MARKER)]) == _MARKER


def _decode_with_header(id: str, rev: int, data: bytes) -> Record:
    needs, written_by = data[len(_MARKER) : _HEADER_SIZE]
    body = data[_HEADER_SIZE:]
    if max(needs, written_by) <= VERSION:
        return _decode_record(body)
    try:
        record = _decode_record(body)
    except _UNREADABLE:
        # Only a release that knows the format can tell whether this is damage. All that is known is the id.
        record = Record(id, rev, "", "", Definition(), b"null", rank=rev, since=rev)
        needs = max(needs, written_by)
    else:
        if msgspec.msgpack.decode(body)[_DEFINITION].keys() - set(Definition.__struct_encode_fields__):
            needs = max(needs, written_by)
    record.newer = Newer(needs, written_by, body)
    return record


def _with_unknown(new: Any, old: Any, stored: Any) -> Any:
    """`new`, with the fields that were lost when `stored` was decoded as `old`."""
    if new == old:
        return stored
    if isinstance(new, Record):
        known = [_with_unknown(*field) for field in zip(astuple(new), astuple(old), stored, strict=False)]
        return [*known, *astuple(new)[len(known) :], *stored[len(known) :]]
    if isinstance(new, tuple) and isinstance(old, tuple):
        return [stored[old.index(item)] if item in old else item for item in new]
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: stored[key] if key in old and old[key] == value else value for key, value in new.items()}
    if isinstance(old, Struct) and isinstance(stored, dict) and not isinstance(old, Definition):
        new = type(old)() if new is None else new
        fields = zip(old.__struct_encode_fields__, astuple(new), astuple(old), strict=True)
        return stored | {
            key: _with_unknown(now, was, stored[key]) if key in stored else now for key, now, was in fields
        }
    return new
