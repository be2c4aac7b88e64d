"""A record's journals: adding entries, waking the work that waits, and ending them.

These functions change a revised record in place, unless they only read it.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from hashlib import blake2b

from msgspec.structs import replace

from ..timing.times import SECOND
from . import spans
from .record import Attempt, Record
from .spans import Ranges
from .step_records import Journal, JournalEntry, StoredStep, Suspension, decode_entry, encode

# The generation of the journal that holds the signals for a job's replacement, until the old run has ended.
REPLACEMENT = 1
# Every write of a record repeats its journal's tail, so a tail past either size moves to a child row.
TAIL_ENTRIES, _TAIL_BYTES = 16, 4096
# A journal's rows are deleted in one write, and Cassandra takes at most 65,535 statements in that.
MOST_ROWS = 50_000
# Whoever leaves a follow-up does it at once. After this long, any node takes it that they have died.
_TAKE_OVER_AFTER = 2 * SECOND


def find(record: Record, slice: int = 0, generation: int = 0) -> Journal | None:
    """By default, a job's."""
    wanted = slice, generation, False
    return next((one for one in record.journals if (one.slice, one.generation, one.has_succeeded) == wanted), None)


def of_attempt(record: Record, attempt: Attempt) -> Journal | None:
    return find(record, *_work_of(record, attempt))


def with_stamp(record: Record, stamp: int) -> Journal | None:
    return next((journal for journal in record.journals if journal.stamp == stamp), None)


def for_attempt(record: Record, attempt: Attempt) -> Journal:
    """It is new if the work has none yet, and then `put` or `append` must follow."""
    return of_attempt(record, attempt) or Journal(record.rev, *_work_of(record, attempt))


def has_steps(record: Record) -> bool:
    return any(journal.has_steps for journal in record.journals)


def begun_slices(record: Record) -> Ranges:
    """The slices that have steps and have yet to succeed. Waiting spends no attempt, so their spans do not show it."""
    return spans.union((journal.slice, journal.slice) for journal in record.journals if not journal.has_succeeded)


def put(record: Record, journal: Journal) -> None:
    record.journals = (*(other for other in record.journals if other.stamp != journal.stamp), journal)


def append(record: Record, journal: Journal, entries: Iterable[JournalEntry]) -> Journal:
    tail, rows = list(journal.tail), journal.rows
    for entry in entries:
        if tail and _supersedes(entry, tail[-1]):
            tail.pop()
        tail.append(encode(entry))
        # An unfinished step stays in the tail, where its next entry replaces it, so that its retries add no rows.
        full = len(tail) - (isinstance(entry, StoredStep) and not entry.has_ended)
        if full >= TAIL_ENTRIES or sum(map(len, tail[:full])) > _TAIL_BYTES:
            record.new_rows = (record.new_rows or {}) | {row_key(journal, rows): encode(tail[:full])}
            tail, rows = tail[full:], rows + 1
    put(record, journal := replace(journal, tail=tuple(tail), rows=rows))
    return journal


def row_key(journal: Journal, index: int) -> int:
    """Negative, unlike the keys of pages and of ledger chunks, and consecutive within a journal."""
    prefix = int.from_bytes(blake2b(journal.stamp.to_bytes(8), digest_size=5).digest())
    return -((prefix + 1) << 20) + index


def row_keys(journal: Journal) -> range:
    return range(row_key(journal, 0), row_key(journal, journal.rows))


def changed_rows(old: Record | None, new: Record | None) -> dict[int, bytes | None]:
    """The child rows to write together with `new`, by key. None deletes one."""
    if new is old or (old and new and old.journals is new.journals):
        return {}
    kept = {journal.stamp for journal in new.journals} if new else set()
    dropped = [journal for journal in (old.journals if old else ()) if journal.rows and journal.stamp not in kept]
    rows: dict[int, bytes | None] = dict.fromkeys(key for journal in dropped for key in row_keys(journal))
    return rows | ((new and new.new_rows) or {})


def suspend(record: Record, attempt: Attempt, suspension: Suspension, now: int) -> int:
    """Returns when the work is next due. What arrived during the pass makes that now, so no wake-up is lost."""
    journal = for_attempt(record, attempt)
    if suspension.until <= now or has_missed_arrivals(journal, suspension):
        return now
    put(record, replace(journal, suspension=suspension))
    return suspension.until


def has_missed_arrivals(journal: Journal, suspension: Suspension) -> bool:
    return journal.arrivals != suspension.seen


def end_suspension(record: Record, attempt: Attempt) -> None:
    if (journal := of_attempt(record, attempt)) and journal.suspension:
        put(record, replace(journal, suspension=None))


def wake(record: Record, journal: Journal, now: int) -> None:
    """Make the work due, if it is suspended."""
    if journal.suspension is None:
        return
    put(record, replace(journal, suspension=None))
    # The waker's clock may be behind that of the node which began the work, and nothing may start before its time.
    if record.is_job and record.current:
        record.current = replace(record.current, due=min(record.current.due, max(now, record.current.slice)))
    elif holder := next((span for span in record.spans if span.holds(journal.slice)), None):
        woken = replace(spans.single(holder, journal.slice), due=min(holder.due, max(now, journal.slice)))
        record.spans = spans.add(spans.remove(record.spans, holder, journal.slice), woken)


def end_slice(record: Record, attempt: Attempt) -> Journal | None:
    """For a slice that has succeeded. Returns its journal, which its ledger entry keeps for the retention."""
    if (journal := of_attempt(record, attempt)) is None:
        return None
    # Children are left only if a deploy has dropped their step. They run on, and nothing waits for them.
    put(record, journal := replace(journal, has_succeeded=True, calls=()))
    return journal


def start_afresh(record: Record, keep_replacement: bool) -> None:
    """For a job that has just been replaced."""
    kept = find(record, generation=REPLACEMENT) if keep_replacement else None
    record.abandoned += tuple(call for journal in record.journals for call in journal.calls)
    record.journals = (replace(kept, generation=0),) if kept else ()
    if kept is None:
        record.signal_keys = ()


def drop_finished(record: Record) -> None:
    """Drop the journals that no work needs, and give up the children that nothing waits for."""
    owed = {} if record.is_job else _owed_ranges(record)
    kept = []
    for journal in record.journals:
        is_needed = _is_needed(record, journal, owed)
        if journal.calls and (record.is_run_cancelled or not is_needed):
            record.abandoned += journal.calls
            journal = replace(journal, calls=())
        if is_needed:
            kept.append(journal)
    if tuple(kept) != record.journals:
        record.journals = tuple(kept)


def needs_follow_up(record: Record) -> bool:
    """Whether it has a caller to tell, children to cancel, or rows to archive: see `repository/children.py`."""
    if record.abandoned or must_tell_caller(record):
        return True
    return bool(record.journals) and any(journal.has_succeeded for journal in record.journals)


def must_tell_caller(record: Record) -> bool:
    return record.caller is not None and not record.caller.is_told and record.status != "live"


def wake_for_follow_up(record: Record, now: int) -> None:
    if not record.lease and needs_follow_up(record):
        take_over_at = now + _TAKE_OVER_AFTER
        record.wake = take_over_at if record.wake is None else min(record.wake, take_over_at)


def _work_of(record: Record, attempt: Attempt) -> tuple[int, int]:
    return (0, 0) if record.is_job else (attempt.slice, attempt.generation)  # `trigger` moves a job's slice


def _supersedes(entry: JournalEntry, data: bytes) -> bool:
    if not isinstance(entry, StoredStep) or not isinstance(last := decode_entry(data), StoredStep):
        return False
    return last.number == entry.number and not last.has_ended


def _is_needed(record: Record, journal: Journal, owed: dict[int, Ranges]) -> bool:
    if record.is_job:
        return journal.generation != REPLACEMENT or record.replacement is not None
    if journal.has_succeeded:
        return journal.rows > 0
    if record.status == "cancelled":
        return True  # a prune may yet be undone
    ranges = owed.get(journal.generation, [])
    index = bisect_right(ranges, journal.slice, key=lambda bounds: bounds[0])
    return index > 0 and journal.slice <= ranges[index - 1][1]


def _owed_ranges(record: Record) -> dict[int, Ranges]:
    """By generation, the times of the slices that may run again."""
    found: dict[int, Ranges] = defaultdict(list)
    for span in record.spans:
        found[span.generation].append((span.first, span.last))
    if attempt := record.current:
        found[attempt.generation].append((attempt.slice, attempt.slice))
    return {generation: spans.union(ranges) for generation, ranges in found.items()}
