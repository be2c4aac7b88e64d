"""A success that a handler writes in its own transaction, and finding out afterwards whether that was committed."""

from ..errors import LeaseLost
from ..model import runs
from ..model.record import Backoff, Entry, Record
from ..model.runs import Report
from ..model.step_edits import StepWrite, store_step
from ..stores.protocols import Archive, Records

_UNUSED_RETRY = Backoff(0, 0, 1, 0, 0)


def write_success(store: Records, id: str, report: Report, now: int) -> None:
    """The token is the fence: of all the attempts at one piece of work, only one can commit this write."""

    def decide(_: str, record: Record | None) -> Record | None:
        if record is None or (record.is_job and record.is_run_cancelled):
            return None
        return runs.commit(record, report, now, _UNUSED_RETRY, None)

    before, after = store.change([id], decide)[id]
    if after is before:
        raise LeaseLost(
            f"this run of task {id!r} has lost its lease, was cancelled or has already succeeded, "
            "so its transaction cannot commit"
        )


def write_step_success(store: Records, id: str, token: int, write: StepWrite, now: int) -> None:
    """Like `write_success`, for one step."""

    def decide(_: str, record: Record | None) -> Record | None:
        return None if record is None or record.is_run_cancelled else store_step(record, token, write, now)

    before, after = store.change([id], decide)[id]
    if after is before:
        raise LeaseLost(
            f"this run of task {id!r} has lost its lease or was cancelled, so its transaction cannot commit"
        )


def find_success(store: Archive, record: Record | None, token: int) -> Entry | None:
    """While the handler goes on, other nodes may run later slices, which moves the entry to the archive."""
    if record is None:
        return None
    entries, older = record.log, record.archived
    while not (own := [entry for entry in entries if entry.token == token]):
        if older <= token or (chunk := store.chunk(record.id, older)) is None:
            return None
        entries, older = chunk.entries, chunk.older
    return own[0] if own[0].outcome == "succeeded" else None
