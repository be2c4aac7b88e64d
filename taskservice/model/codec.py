"""Records as bytes: a MessagePack array of their fields.

A release must read what every earlier one stored. So new fields go last, with defaults, and an existing field keeps
its type. What cannot be read that way is rewritten by `repository/migration.py`.
"""

import msgspec

from .pages import stored_part
from .record import Chunk, Definition, Entry, Record

VERSION = 3  # of the schema, the records and the export

# Version 2 wrote this before most arrays. MessagePack never uses its first byte.
_VERSION_2_HEADER = b"\xc1fmt\x02\x02"

pack = msgspec.msgpack.Encoder().encode
decode_chunk = msgspec.msgpack.Decoder(Chunk).decode
_decode_record = msgspec.msgpack.Decoder(Record).decode


def pack_record(record: Record) -> bytes:
    if record.new_rows:
        record = msgspec.structs.replace(record, new_rows=None)
    return pack(stored_part(record) if record.pages else record)


def unpack(data: bytes) -> Record:
    return _decode_record(bytes(data).removeprefix(_VERSION_2_HEADER))


def decode(id: str, rev: int, data: bytes | None) -> Record:
    """The record in a row. A row that cannot be read becomes a corrupt record that keeps its bytes."""
    try:
        record = unpack(data or b"")
        if record.rev == rev and record.id == id:
            return record
        problem = "the record belongs to another row"
    except (ValueError, TypeError, msgspec.DecodeError) as error:
        problem = str(error)
    return corrupt(id, rev, data, problem)


def corrupt(id: str, rev: int, data: bytes | None, problem: str) -> Record:
    record = Record(id, rev, "", "", Definition(), b"null", rank=rev, since=rev, status="corrupt")
    record.result = msgspec.json.encode({"base64": data})
    record.add_entry(Entry(rev, "failed", rev, error=f"corrupt row: {problem}", reason="set aside"))
    return record
