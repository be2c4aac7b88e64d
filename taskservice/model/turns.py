"""Which slice of a recurring task comes next. These functions change a revised record in place."""

from zlib import crc32

from ..times import HOUR, SECOND
from . import spans
from .grid import Grid
from .record import ASIDE, CURRENT, REPLAY, REST, Attempt, Entry, Outcome, Record
from .spans import Kind, Span

# With catch_up="none" a slice is missed once it is this late, or halfway to the next.
_GRACE = 60 * SECOND


def grid_of(record: Record) -> Grid:
    assert record.rules.grid is not None
    return record.rules.grid


def fraction(id: str, salt: int) -> float:
    """A number in [0, 1) that is the same on every node."""
    return (crc32(f"{salt}:{id}".encode()) * 0x9E3779B1 & 0xFFFFFFFF) / 2**32


def due_time(record: Record, slice: int) -> int:
    jitter = record.rules.jitter
    return slice + int(jitter * fraction(record.id, slice)) if jitter else slice


def boundary_after(record: Record, time: int) -> int | None:
    boundary, until = grid_of(record).after(time), record.rules.until
    return None if boundary is not None and until is not None and boundary > until else boundary


def overdue(record: Record, now: int) -> Span | None:
    """The boundaries that have passed since the task last ran."""
    if record.next is None or record.next > now:
        return None
    grid, until = grid_of(record), record.rules.until
    last = grid.before((now if until is None else min(now, until)) + 1)
    return Span(record.next, max(last or 0, record.next), grid, "missed")


def pass_boundary(record: Record, boundary: int) -> None:
    record.latest = boundary
    record.next = boundary_after(record, boundary)


def write_off(record: Record, span: Span, outcome: Outcome, reason: str, now: int) -> None:
    record.note(Entry(span.first, outcome, now, reason=reason, last=span.last, count=span.count()))


def skip_missed(record: Record, now: int) -> None:
    """Apply the catch-up policy to the boundaries that have passed."""
    keep = record.rules.catch_up
    if keep is None or (late := overdue(record, now)) is None:
        return
    grid = late.grid
    newest: int | None = late.last
    while newest is not None and newest >= late.first and due_time(record, newest) > now:
        newest = grid.before(newest)
    if keep == 0 and newest is not None:
        gap = (grid.after(newest) or newest + HOUR) - newest
        keep = int(now - due_time(record, newest) < min(_GRACE, gap // 2))
    for _ in range(keep):
        if newest is None or newest <= late.first:
            return
        newest = grid.before(newest)
    if newest is not None and newest >= late.first:
        write_off(record, Span(late.first, newest, grid, "missed"), "skipped", "missed; see catch_up", now)
        pass_boundary(record, newest)


def set_aside_overdue(record: Record, kind: Kind, now: int) -> None:
    """Keep the boundaries that have passed as a span, so that `next` can move on."""
    skip_missed(record, now)
    if late := overdue(record, now):
        record.spans = spans.add(record.spans, Span(late.first, late.last, late.grid, kind))
        pass_boundary(record, late.last)


def pick(record: Record, now: int) -> None:
    """Put the slice that should run now in hand, if there is one."""
    if record.spans and _take_urgent(record, now):
        return
    if record.paused:
        return
    if record.phase == REST:
        record.phase = REPLAY
    skip_missed(record, now)
    boundary = record.next
    boundary_due = boundary is not None and due_time(record, boundary) <= now
    if record.spans and record.phase == REPLAY:
        turn_open = boundary_due or (record.replay_at is not None and record.replay_at <= now)
        if turn_open and _take(record, spans.oldest(record.spans, "owed"), REPLAY, now):
            return
    if boundary is not None and boundary_due:
        record.current = Attempt(boundary, due_time(record, boundary), 0, 0, CURRENT, record.rules.grid)
        pass_boundary(record, boundary)
    else:
        _take(record, _unblocked(record, "backfill"), ASIDE, now)


def wake_time(record: Record, now: int) -> int | None:
    """When `pick` will next find something."""
    if spans.oldest(record.spans, "trigger"):
        return now
    if record.paused:
        return None
    turn = None if record.next is None else due_time(record, record.next)
    if not record.spans:
        return turn
    times = [turn]
    if _unblocked(record, "missed") or _unblocked(record, "backfill") or _rest_of_turn(record):
        times.append(now)
    if spans.oldest(record.spans, "owed"):
        if turn is None and record.replay_at is None:
            record.replay_at = grid_of(record).after(now) or now + HOUR
        times.append(record.replay_at)
    return min((time for time in times if time is not None), default=None)


def after_success(record: Record, attempt: Attempt) -> None:
    if attempt.role == CURRENT:
        record.phase = REST if record.phase == CURRENT else REPLAY
    if record.replay_at is not None and not spans.oldest(record.spans, "owed"):
        record.replay_at = None


def after_failure(record: Record, attempt: Attempt, for_good: bool, now: int) -> None:
    kind: Kind = "failed" if for_good else "owed"
    span = Span(attempt.slice, attempt.slice, attempt.grid or grid_of(record), kind, attempt.count)
    record.spans = spans.add(record.spans, span)
    if attempt.role == CURRENT:
        record.phase = REPLAY
        record.replay_at = None
    elif attempt.role == REPLAY and not for_good:
        record.replay_at = None
        if not record.rules.ordered:
            record.phase = REST if record.next is None else CURRENT
            record.cursor = attempt.slice
        elif not record.paused:
            set_aside_overdue(record, "owed", now)


def _take_urgent(record: Record, now: int) -> bool:
    if _take(record, spans.oldest(record.spans, "trigger"), ASIDE, now):
        return True
    if record.paused:
        return False
    if _take(record, _unblocked(record, "missed"), ASIDE, now):
        return True
    if found := _rest_of_turn(record):
        record.cursor = found[0]
    return _take(record, found, REST, now)


def _take(record: Record, found: tuple[int, Span] | None, role: int, now: int) -> bool:
    if found:
        slice, span = found
        record.spans = spans.remove(record.spans, span, slice)
        record.current = Attempt(slice, max(slice, now), span.attempts, 0, role, span.grid)
    return found is not None


def _rest_of_turn(record: Record) -> tuple[int, Span] | None:
    return spans.oldest(record.spans, "owed", after=record.cursor) if record.phase == REST else None


def _unblocked(record: Record, kind: Kind) -> tuple[int, Span] | None:
    found = spans.oldest(record.spans, kind)
    owed = spans.oldest(record.spans, "owed") if found and record.rules.ordered else None
    return None if found and owed and owed[0] < found[0] else found
