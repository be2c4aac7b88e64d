"""What a pass asks of its node. In a worker process, these cross the pipe."""

from msgspec import Struct

from ...model.record import Backoff, Definition
from ...model.step_edits import StepWrite
from ...model.step_records import Journal, StoredStep


class Open(Struct, tag=True):
    """Read the stored steps. The reply is `Opened`."""


class Put(Struct, tag=True):
    """Store a step. The reply is `Stored`."""

    write: StepWrite


class FindSuccess(Struct, tag=True):
    """Whether a step's transaction was committed. The reply is `Stored`, with the step if it was."""

    step: int
    first_row: int  # the journal had this many rows before the step began


class ChildJob(Struct, array_like=True):
    queue: str
    handler: str
    definition: Definition
    payload: bytes


class Enlist(Struct, tag=True):
    """See to it that the children of a call are stored. The reply is `Stored`."""

    step: int
    jobs: list[ChildJob]
    trace: str | None


class Opened(Struct, tag=True):
    journal: Journal
    entries: list[bytes]
    complete_at: int  # every signal that was sent by this time is among the entries
    retry: Backoff  # the queue's


class Stored(Struct, tag=True):
    rows: int  # at least this many are in the journal
    step: StoredStep | None = None


StepRequest = Open | Put | FindSuccess | Enlist
StepReply = Opened | Stored
