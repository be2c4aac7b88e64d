"""The stored form of durable steps. Fields are encoded by position: add new ones last, with defaults."""

from typing import Literal

import msgspec
from msgspec import Struct

StepKind = Literal["step", "sleep", "receive", "call"]
StepStatus = Literal["running", "waiting", "succeeded", "failed"]

# The due time of work that only a signal or its children can wake. It is still a valid datetime, in the year 9576.
UNTIL_WOKEN = 24 * 10**16


class _Entry(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """An entry of a journal. Entries are only appended, and `steps.Steps` works out what they add up to."""


class StoredStep(_Entry, frozen=True, tag=0):
    """The state of one step. It supersedes the earlier entries with its name."""

    name: str
    kind: StepKind
    number: int  # steps are numbered in the order in which they start
    started: int
    status: StepStatus = "running"
    ended: int | None = None
    attempts: int = 0
    result: bytes | None = None
    details: str = ""  # what the result's JSON cannot say: see `api/details.py`
    error: str | None = None
    due: int | None = None  # the end of a sleep, of a timeout, or of the wait for a retry
    signal: str | None = None  # the name of the signal that it receives
    received: int | None = None  # the number of the signal that it has read
    children: int = 0
    children_hashes: tuple[int, int] = (0, 0)  # of their tasks as a set, and in order

    @property
    def has_ended(self) -> bool:
        return self.status in ("succeeded", "failed")


class Signal(_Entry, frozen=True, tag=1):
    name: str
    number: int
    sent: int
    value: bytes


class ChildOutcome(_Entry, frozen=True, tag=2):
    step: int
    index: int
    result: bytes | None = None
    error: str | None = None


class Retried(_Entry, frozen=True, tag=3):
    """The work was taken off the failed list."""


class Rewound(_Entry, frozen=True, tag=4):
    """The steps from this number on were forgotten."""

    step: int


class Woken(_Entry, frozen=True, tag=5):
    """The sleeps and the waits for a retry were ended early."""

    at: int


class MovedOn(_Entry, frozen=True, tag=6):
    """The handler has started a step after these ended badly. That step may undo their work, so their ends stand."""

    follower: int  # the highest number of a step at that time
    failed: tuple[str, ...] = ()
    cancelled: dict[str, int] = {}  # async steps that the handler cancelled, with how long it had awaited each


JournalEntry = StoredStep | Signal | ChildOutcome | Retried | Rewound | Woken | MovedOn


class Children(Struct, frozen=True, array_like=True, gc=False):
    """The children of one `run.call`, while some have yet to report."""

    stamp: int  # the journal's
    step: int
    started: int
    count: int
    round: int  # the revision that asked for them. A retry of the call asks again, in a new round
    pending: bytes  # a bit for each child, the first in the lowest bit


class Caller(Struct, frozen=True, array_like=True, gc=False):
    """In a child's record, the `run.call` that waits for it."""

    id: str
    stamp: int
    step: int
    index: int
    round: int
    is_told: bool = False


class Suspension(Struct, frozen=True, array_like=True, gc=False):
    """What a pass ended to wait for. Async steps may wait for several things, and the first to happen wakes it."""

    step: str  # for people, the first step that waits
    kind: StepKind
    until: int = UNTIL_WOKEN
    signals: tuple[str, ...] = ()
    on_children: bool = False
    seen: int = 0  # the journal's `arrivals` that the pass knew of


class Journal(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The steps and signals of one `run.key`. The newest entries are here, and the older ones in child rows."""

    stamp: int  # the revision that made it
    slice: int = 0  # for a job, 0
    generation: int = 0  # for a job, 0, or `journals.REPLACEMENT`
    tail: tuple[bytes, ...] = ()
    rows: int = 0
    has_steps: bool = False
    signals_sent: int = 0
    signals_read: int = 0
    arrivals: int = 0  # signals, and calls whose last child has reported
    calls: tuple[Children, ...] = ()
    suspension: Suspension | None = None
    has_succeeded: bool = False  # its slice has, and its rows have yet to be archived


encode = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(JournalEntry).decode
decode_row = msgspec.msgpack.Decoder(tuple[bytes, ...]).decode
