"""Finding how a job or a slice last failed, however long ago that was."""

from weakref import WeakKeyDictionary

from ...model import tracebacks
from ...model.record import Record
from ...repository.paging import walk_ledger
from ...stores.protocols import Store
from ...timing.times import SECOND

_SKEW_ALLOWED = 60 * SECOND
_MOST_REMEMBERED = 1000
# An open page asks every few seconds, and an archived chunk never changes. So this keeps, by task and slice, the newest
# chunk that a search went through and what it found, and the next search stops there.
_searches: WeakKeyDictionary[Store, dict[tuple[str, int], tuple[int, str | None]]] = WeakKeyDictionary()


def is_failing(record: Record, slice: int | None = None) -> bool:
    """Whether a job, a slice or by default any slice has failed and is to be tried again. It reads only the record."""
    if record.status != "live":
        return False
    if record.is_job:
        return bool(
            record.log and record.log[-1].error and record.current and record.log[-1].slice == record.current.slice
        )
    attempt = record.current
    if attempt and attempt.count > bool(record.lease) and slice in (None, attempt.slice):
        return True
    # A step that is to be tried again has spent none of the slice's attempts.
    steps = (one.slice for one in record.journals if one.suspension and one.suspension.kind == "step")
    return any(slice in (None, time) for time in steps) or any(
        span.attempts and span.kind != "failed" and (slice is None or span.holds(slice)) for span in record.spans
    )


def last_error(store: Store, record: Record, slice: int, now: int) -> str | None:
    """The summary of the last attempt's error: empty if it had none, and None if the ledger has no attempt."""
    earlier = _searches.setdefault(store, {})
    searched, remembered = earlier.get((record.id, slice), (None, None))
    found = None
    for entry, place in walk_ledger(store, record, now):
        if place.chunk == searched:
            found = remembered
            break
        if entry.slice == slice:
            found = tracebacks.summary(entry.error or "")
            if not place.chunk:
                return found
            break
        if entry.outcome == "succeeded" and entry.at + (entry.duration or 0) < slice - _SKEW_ALLOWED:
            break  # the rest was written before the slice came
    if record.archived:
        if len(earlier) >= _MOST_REMEMBERED:
            earlier.clear()
        earlier[record.id, slice] = record.archived, found
    return found
