"""The log format: one JSON object a line, with a `kind`.

Times and slices are microseconds since the epoch. `at` is true time, the same for every process,
and not what a node's clock says.
"""

import os
from pathlib import Path

import msgspec

FOREVER = 2**63 - 1


class Event(msgspec.Struct, frozen=True, tag_field="kind", tag=str.lower, omit_defaults=True):
    pass


class Scheduled(Event):
    """An acknowledged schedule: `first`, and with a `step` each boundary from there through `last`."""

    task: str
    first: int
    step: int | None = None
    last: int = FOREVER
    ordered: bool = False


class Started(Event):
    """A handler was entered. `clock` is the node's own time, if that differs from `at`."""

    task: str
    slice: int
    token: int
    node: str
    at: int
    clock: int | None = None


class Leased(Event):
    """A run's lease was still valid at `at`: `run.cancelled`, read no earlier, was false."""

    task: str
    token: int
    at: int


class Ended(Event):
    """A handler returned (`ok`) or raised."""

    task: str
    token: int
    at: int
    ok: bool = True


class Committed(Event):
    """A line of the ledger. Log each line once, and a task's lines oldest first.

    The outcome is succeeded, failed, lost, snoozed, skipped or cancelled. A line for several slices
    has `last`. `final` marks an attempt that moved its slice to the failed list.
    """

    task: str
    slice: int
    outcome: str
    token: int | None = None
    last: int | None = None
    final: bool = False


class Owed(Event):
    """Slices that the store still lists as owed when the history ends."""

    task: str
    first: int
    last: int


class Fault(Event):
    """A time in which a node may lose its leases; with no `node`, every node may.

    `skew` means a clock beyond the skew bound, the only excuse for an overlap of valid leases.
    """

    what: str
    at: int
    until: int = FOREVER
    node: str | None = None
    skew: bool = False


class Excused(Event):
    """Verdicts that do not apply to these slices, because a user asked for it, as with a backfill."""

    task: str
    verdicts: tuple[str, ...]
    first: int = 0
    last: int = FOREVER


_decode = msgspec.json.Decoder(Scheduled | Started | Leased | Ended | Committed | Owed | Fault | Excused).decode


class Log:
    """A file that any thread may add to. Give each process its own. What was added survives a kill."""

    def __init__(self, path):
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

    def add(self, *events):
        os.write(self._descriptor, b"".join(msgspec.json.encode(event) + b"\n" for event in events))

    def close(self):
        os.close(self._descriptor)


def read_logs(paths):
    """The events in these files. A last line without its end was cut short by a kill, and is left out."""
    return [_decode(line) for path in paths for line in Path(path).read_bytes().split(b"\n")[:-1]]
