"""A job's timing: starting afresh, debouncing and expiry. These functions change a revised record in place."""

from . import journals, links
from .record import Attempt, Entry, Record, Replacement

# A debounced job is due at most this many times `debounce` after the first call.
_LONGEST_DEBOUNCE = 10


def set_time(record: Record, time: int) -> None:
    """Give the job a new set of attempts, the first of them due at `time`."""
    record.current = Attempt(time, time)
    expires, debounce = record.definition.expires, record.definition.debounce
    record.start_by = None if expires is None else time + expires
    if debounce is None:
        record.debounce_until = None
    elif record.debounce_until is None:
        record.debounce_until = time + (_LONGEST_DEBOUNCE - 1) * debounce


def is_untried(record: Record) -> bool:
    """Whether no handler can have been called since the job was created or started afresh."""
    attempt = record.current
    if attempt is None:
        return True
    return attempt.count == 0 and not any(entry.slice == attempt.slice and entry.token for entry in record.log)


def start_afresh(record: Record, new: Replacement, now: int) -> None:
    """Make it a new job under the same id. It keeps its ledger, a pause, and the jobs that are after it."""
    record.queue, record.handler = new.queue, new.handler
    record.definition, record.payload = new.definition, new.payload
    # The rank is part of `run.key`, so it must rise even if the caller's clock is behind.
    record.rank = max(new.rank, record.rank + 1)
    record.status, record.since = "live", now
    record.result = record.result_dropped = record.misfit = None
    if record.journals:
        journals.start_afresh(record, keep_replacement=new is record.replacement)
    record.replacement, record.checkpoints = None, ()
    set_time(record, new.time)
    # A new stamp, because its parents may be about to drop the links of the job that ended.
    stamp = record.rev if new.definition.after else 0
    links.update(record, stamp=stamp, recheck_at=None, seen={}, rechecks=0, missing_since=None)


def has_expired(record: Record, now: int) -> bool:
    return record.start_by is not None and record.start_by <= now


def cancel_expired(record: Record, now: int) -> None:
    assert record.current is not None
    seconds = f"{(record.definition.expires or 0) / 1e6:f}".rstrip("0").rstrip(".")
    reason = f"expired: not started within {seconds} s of its due time"
    record.add_entry(Entry(record.current.slice, "cancelled", now, reason=reason))
    record.status, record.since, record.paused = "cancelled", now, False
