"""Which slice of a recurring task comes next. These functions change a revised record in place.

Each boundary opens a *turn*: owed slices are replayed until one fails (REPLAY), the new slice runs (CURRENT), and if
it succeeds, each remaining owed slice gets one try (REST).
"""

from zlib import crc32

from msgspec.structs import replace

from ..timing.times import HOUR, SECOND
from . import spans, timeline, tracebacks
from .record import ASIDE, CURRENT, REPLAY, REST, TRIGGERED, Attempt, Entry, Outcome, Record
from .spans import FOREVER, Kind, Span
from .timeline import schedule_of, span_of

# With catch_up="none" a slice is missed once it is this late, or halfway to the next.
_GRACE = 60 * SECOND
MISSED = "missed; see catch_up"
_REASONS: dict[Kind, spans.Reason] = {"trigger": "triggered", "backfill": "backfill"}


def fraction(id: str, salt: int) -> float:
    """A number in [0, 1) that is the same on every node."""
    return (crc32(f"{salt}:{id}".encode()) * 0x9E3779B1 & 0xFFFFFFFF) / 2**32


def due_time(record: Record, slice: int) -> int:
    due, jitter = slice + record.definition.delay, record.definition.jitter
    return due + int(jitter * fraction(record.id, slice)) if jitter else due


def boundary_after(record: Record, time: int) -> int | None:
    boundary, until = schedule_of(record).after(time), record.definition.until
    return None if boundary is not None and until is not None and boundary > until else boundary


def overdue(record: Record, now: int) -> Span | None:
    """The boundaries that have passed since the task last ran, and whose `delay` is over."""
    return _passed(record, now - record.definition.delay)


def due_boundaries(record: Record, now: int) -> Span | None:
    """`overdue`, without the newest if its jitter is not over."""
    late = overdue(record, now)
    while late and due_time(record, late.last) > now:
        late = late.within(late.first, late.last - 1)
    return late


def _passed(record: Record, now: int) -> Span | None:
    if record.next is None or record.next > now:
        return None
    schedule, until = schedule_of(record), record.definition.until
    last = schedule.before((now if until is None else min(now, until)) + 1)
    return Span(record.next, max(last or 0, record.next), schedule, "missed")


def pass_boundary(record: Record, boundary: int) -> None:
    record.latest = boundary
    record.next = boundary_after(record, boundary)


def write_off(record: Record, span: Span, outcome: Outcome, reason: str, now: int, kind: Kind = "skipped") -> None:
    record.add_entry(Entry(span.first, outcome, now, reason=reason, last=span.last, count=span.count()))
    timeline.set_outcome(record, span, kind, now)


def dropped_by_catch_up(record: Record, now: int) -> Span | None:
    keep = record.definition.catch_up
    if keep is None or (late := due_boundaries(record, now)) is None:
        return None
    schedule, newest = late.schedule, late.last
    if keep == 0:
        gap = (schedule.after(newest) or newest + HOUR) - newest
        keep = int(now - due_time(record, newest) < min(_GRACE, gap // 2))
    last = schedule.back(newest, keep, late.first)
    return None if last is None else Span(late.first, last, schedule, "missed")


def skip_missed(record: Record, now: int) -> None:
    """Apply the catch-up policy. With `after`, that takes the upstream records, and is left to `inputs.hold`."""
    if not record.definition.after and (dropped := dropped_by_catch_up(record, now)):
        write_off(record, dropped, "skipped", MISSED, now)
        pass_boundary(record, dropped.last)


def skip_paused(record: Record, now: int) -> None:
    if passed := overdue(record, now):
        write_off(record, passed, "skipped", "paused", now)
        pass_boundary(record, passed.last)


def record_overdue(record: Record, now: int) -> None:
    """Deal with the boundaries that have passed, as a span or as skipped, so that `next` can move on."""
    if record.paused:
        skip_paused(record, now)
        return
    skip_missed(record, now)
    if late := overdue(record, now):
        record.spans = spans.add(record.spans, late)
        pass_boundary(record, late.last)
    if record.phase == CURRENT and not spans.oldest(record.spans, "missed"):
        record.phase = REPLAY


def record_passed(record: Record, now: int) -> None:
    """`record_overdue` for a schedule that is about to end, so also for the slices that wait out their `delay`."""
    record_overdue(record, now)
    if waiting := _passed(record, now):
        record.spans = spans.add(record.spans, waiting)
        pass_boundary(record, waiting.last)


def put_back(record: Record, attempt: Attempt, due: int = 0) -> None:
    """Make the current attempt owed again, at no cost. A slice of the schedule itself keeps later ones waiting."""
    # In an ordered task, a backfill that has a place in the turns keeps it.
    is_aside = attempt.generation and not (record.definition.ordered and attempt.role in (CURRENT, REPLAY))
    kind: Kind = "trigger" if attempt.role == TRIGGERED else "backfill" if is_aside else "missed"
    record.current = None
    _owe(record, span_of(record, attempt, kind, due))


def make_way_for_trigger(record: Record, now: int) -> None:
    """Put back a current attempt that cannot run yet, if a trigger waits behind it."""
    attempt = record.current
    if attempt is None or attempt.role == TRIGGERED or not (record.paused or attempt.due > now):
        return
    if _ready(record, "trigger", now):
        put_back(record, attempt)


def pick(record: Record, now: int) -> None:
    """Make the slice that should run now the current attempt, if there is one."""
    if (record.spans and _pick_out_of_turn(record, now)) or record.paused:
        return
    if record.definition.catch_up is not None:
        skip_missed(record, now)
    due = FOREVER if record.next is None else due_time(record, record.next)
    boundary = record.next if due <= now else None
    missed = owed = None
    if record.spans:
        missed, owed = spans.oldest(record.spans, "missed"), spans.oldest(record.spans, "owed")
    has_current = missed is not None or boundary is not None
    if record.phase == REST or record.definition.ordered or not has_current:
        record.phase = REPLAY
    if owed and _replay_goes_first(record, owed[0], missed[0] if missed else boundary, now):
        _take(record, owed, REPLAY, now)
    elif missed:
        _take(record, missed, CURRENT, now)
    elif boundary is not None:
        record.current = Attempt(boundary, due, 0, 0, CURRENT, record.definition.schedule)
        pass_boundary(record, boundary)
    else:
        _take(record, _next_backfill(record, now), ASIDE, now)


def _pick_out_of_turn(record: Record, now: int) -> bool:
    """Take what goes ahead of a new turn. True if no turn may open now, whether or not anything was taken."""
    if _take(record, _ready(record, "trigger", now), TRIGGERED, now) or record.paused:
        return True
    if _take(record, _ready(record, "retry", now), ASIDE, now):
        return True
    if _waits_until(record) > now:
        _take(record, _next_backfill(record, now), ASIDE, now)
        return True
    if found := _rest_of_turn(record):
        record.cursor = found[0]
    return _take(record, found, REST, now)


def wake_time(record: Record, now: int) -> int | None:
    """When `pick` will next find something."""
    if record.phase == REST and not _rest_of_turn(record):
        record.phase = REPLAY
    turn = None if record.next is None else due_time(record, record.next)
    if not record.spans:
        return None if record.paused else turn
    if record.paused:
        return min((max(span.due, now) for span in record.spans if span.kind == "trigger"), default=None)
    times = [turn]
    if spans.oldest(record.spans, "missed") or _rest_of_turn(record):
        times.append(now)
    if spans.oldest(record.spans, "owed"):
        if turn is None and record.replay_at is None:
            record.replay_at = schedule_of(record).after(now) or now + HOUR
        times.append(record.replay_at)
    if (waits_until := _waits_until(record)) > now:
        times = [waits_until]
    aside = [*_backfills(record), *(span for span in record.spans if span.kind in ("trigger", "retry"))]
    times += [max(ready_time(record, span), now) for span in aside if not span.held]
    return min((time for time in times if time is not None), default=None)


def after_success(record: Record, attempt: Attempt) -> None:
    if attempt.role == CURRENT:
        record.phase = REST if record.phase == CURRENT else REPLAY
    if record.replay_at is not None and not spans.oldest(record.spans, "owed"):
        record.replay_at = None


def after_failure(record: Record, attempt: Attempt, for_good: bool, now: int, retry_at: int | None) -> None:
    """Call this once the attempt's line is in the ledger."""
    if retry_at is not None and record.definition.ordered:
        put_back(record, attempt, retry_at)
        return
    kind: Kind = "failed" if for_good else "owed" if retry_at is None else "retry"
    span, error = span_of(record, attempt, kind, retry_at or 0), record.log[-1].error
    _owe(record, replace(span, errors=((attempt.slice, tracebacks.summary(error)),)) if for_good and error else span)
    if attempt.role == CURRENT:
        record.phase, record.replay_at = REPLAY, None
    elif attempt.role == REPLAY and not record.definition.ordered:
        has_current = spans.oldest(record.spans, "missed") or overdue(record, attempt.due)
        record.phase, record.cursor, record.replay_at = CURRENT if has_current else REST, attempt.slice, None
    elif attempt.role == REPLAY and not for_good:
        record_overdue(record, now)
        record.spans, record.replay_at = spans.relabel(record.spans, "missed", "owed"), None


def _replay_goes_first(record: Record, owed: int, current: int | None, now: int) -> bool:
    """An owed slice is replayed just before the next due one, or at `replay_at` if no slice is due."""
    if current is None:
        return record.replay_at is not None and record.replay_at <= now
    older_missed = spans.oldest(record.spans, "missed") is not None and current < owed
    return record.phase == REPLAY and not older_missed


def _owe(record: Record, span: Span) -> None:
    # A backfill or a refresh of the slice may have been asked for while it ran, and then that run does for both.
    if not any(other.holds(span.first) for other in record.spans):
        record.spans = spans.add(record.spans, span)


def ready_time(record: Record, span: Span) -> int:
    """Before this time, the first slice of an owed span may not start."""
    is_delayed = record.definition.delay and span.kind != "trigger" and not span.attempts and not span.is_extra
    return max(span.due, span.first + record.definition.delay) if is_delayed else span.due


def _ready(record: Record, kind: Kind, now: int) -> tuple[int, Span] | None:
    found = (span for span in record.spans if span.kind == kind and not span.held and ready_time(record, span) <= now)
    return next(((span.first, span) for span in found), None)


def _waits_until(record: Record) -> int:
    """The schedule stands still while its oldest overdue slice is snoozing, or waits for a retry or its `delay`."""
    missed = spans.oldest(record.spans, "missed")
    return ready_time(record, missed[1]) if missed else 0


def _take(record: Record, found: tuple[int, Span] | None, role: int, now: int) -> bool:
    if found:
        slice, span = found
        record.spans = spans.remove(record.spans, span, slice)
        reason = _REASONS.get(span.kind, span.reason) if span.reason == "scheduled" else span.reason
        record.current = Attempt(slice, max(slice, now), span.attempts, 0, role, span.schedule, reason, span.generation)
    return found is not None


def _rest_of_turn(record: Record) -> tuple[int, Span] | None:
    in_rest = record.phase == REST and not record.definition.ordered
    return spans.oldest(record.spans, "owed", after=record.cursor) if in_rest else None


def _backfills(record: Record) -> list[Span]:
    """Those that may go next, oldest first. An ordered task has only one, and none after a slice that is owed."""
    found = [span for span in record.spans if span.kind == "backfill" and not span.held]
    if not found or not record.definition.ordered:
        return found
    earlier = (span for span in record.spans if span.kind in ("owed", "missed") and span.first < found[0].first)
    return [] if any(earlier) else found[:1]


def _next_backfill(record: Record, now: int) -> tuple[int, Span] | None:
    return next(((span.first, span) for span in _backfills(record) if ready_time(record, span) <= now), None)
