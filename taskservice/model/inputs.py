"""A recurring task's side of a pipeline: which of its slices are held, what they miss, and which must run again."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ..timing.times import SECOND
from . import journals, links, spans, timeline, turns
from .record import TRIGGERED, Record
from .schedule import Schedule
from .spans import FOREVER, Ranges, Span

Upstreams = Mapping[str, Record]

_UNSETTLED = frozenset({"owed", "missed", "backfill", "trigger", "retry", "failed", "running", "coming"})
_PRESENT = frozenset({"succeeded", "untracked"})
_STARTED = frozenset({"succeeded", "untracked", "unknown"})
# Upstream tasks say when a held slice may go on. In case one never does, it is looked at again, less and less often.
_FIRST_RECHECK, _LAST_RECHECK = 30 * SECOND, 300 * SECOND


class Wait(NamedTuple):
    """What a dependent needs in the record of one upstream task: see `links.link`."""

    stamp: int
    awaited: int | None
    watermark: int


def usable(upstream: Record | None) -> Record | None:
    """A job or a corrupt record has no slices, so it counts as an unknown task."""
    return None if upstream is None or upstream.is_job or upstream.status == "corrupt" else upstream


def unsettled(record: Record, upstream: Record, line: list[Span]) -> list[Span]:
    """The slices of `upstream`, whose timeline is `line`, that `record` may not start without."""
    if upstream.status == "cancelled":
        kinds = frozenset({"running"})  # no other slice can be retried or backfilled, so a hold would never end
    else:
        kinds = _UNSETTLED if record.definition.partial else _UNSETTLED | {"skipped", "unknown"}
    return [span for span in line if span.kind in kinds] + undelivered(record, upstream)


def blocked(record: Record, upstream: Record | None, candidates: list[Span]) -> list[Span]:
    """Those of `record`'s slices that one upstream task holds."""
    if (upstream := usable(upstream)) is None:
        return candidates
    if not candidates or _is_all_done(upstream, max(span.last for span in candidates)):
        return []
    earliest = min(timeline.window_start(record, span.first, span.schedule) for span in candidates)
    line = timeline.timeline_since(upstream, earliest)
    return _fed_by(record, candidates, unsettled(record, upstream, line), line)


def candidates(record: Record, now: int) -> list[Span]:
    """The slices that could start by `now` if nothing held them."""
    found = [span for span in timeline.pending(record) if span.kind not in ("failed", "trigger")]
    return [*found, *filter(None, [None if record.paused else turns.due_boundaries(record, now)])]


def first_wait(record: Record, upstream: Record) -> Wait:
    stamp = links.pipeline_of(record).stamp
    # Slices that started before there was a link did so without regard to this upstream task.
    return Wait(stamp, None, 0 if links.has_link(upstream, record.id, stamp, None, 0) else record.latest or 0)


def wait_on(record: Record, upstream: Record, now: int) -> Wait:
    stamp, _, watermark = first_wait(record, upstream)
    forced = [span.last for span in record.spans if span.kind == "trigger" and not span.is_extra]
    forced += [last for id, _, last in links.pipeline_of(record).unmet if id == upstream.id]
    held = blocked(record, upstream, candidates(record, now))
    return Wait(stamp, _awaited(upstream, held) if held else None, max([watermark, *forced]))


def hold(record: Record, upstreams: Upstreams, now: int) -> None:
    """In a revised record, mark what must wait. Afterwards no boundary is due, so `turns.pick` sees only spans."""
    _note_unmet(record, upstreams)
    was_held = any(span.held for span in record.spans)
    if record.current and record.current.role != TRIGGERED and held_ranges(record, upstreams, now, only_current=True):
        turns.put_back(record, record.current)
    ranges = held_ranges(record, upstreams, now)
    if not record.paused and (due := turns.due_boundaries(record, now)):
        if dropped := turns.dropped_by_catch_up(record, now):
            free = dropped.split(ranges)[1]
            for span in free:
                turns.write_off(record, span, "skipped", turns.MISSED, now)
        else:
            free = []
        record.spans = spans.merged([*record.spans, *spans.subtract([due], free)])
        turns.pass_boundary(record, due.last)
        if was_held and any(span.kind == "owed" for span in record.spans):
            record.replay_at = now  # a turn opens with a slice that can run, and none may for a long time
    record.spans = spans.merged(part for span in record.spans for part in _marked(span, ranges))
    oldest = min((span.first for span in record.spans if span.held), default=None)
    if oldest is None:
        links.update(record, recheck_at=None)
    elif all(usable(upstreams.get(id)) for id in record.definition.after):
        links.update(record, recheck_at=now + _LAST_RECHECK)  # their notices survive any crash
    else:  # whoever creates the unknown task may die before they wake this one
        links.update(record, recheck_at=recheck_time(oldest, now))


def recheck_time(held_since: int, now: int) -> int:
    return now + min(max(now - held_since, _FIRST_RECHECK), _LAST_RECHECK)


def inputs_of(record: Record, line: list[Span], slice: int, schedule: Schedule) -> list[Span]:
    """The part of an upstream task's timeline that one slice of `record` depends on."""
    start = timeline.window_start(record, slice, schedule)
    if found := timeline.between(line, start + 1, slice):
        return found
    earlier = timeline.between(line, -FOREVER, start)
    return [replace(earlier[-1], first=earlier[-1].last)] if earlier else []


def of_attempt(record: Record, upstreams: Upstreams) -> tuple[dict[str, list[Span]], dict[str, list[Span]]]:
    """The inputs of the current attempt that have succeeded, and those that have not, by task.

    A task that has none of a sort is left out, except that an unknown task has an empty list of the second.
    """
    assert record.current is not None
    slice, schedule = record.current.slice, record.current.schedule or timeline.schedule_of(record)
    present: dict[str, list[Span]] = {}
    missing: dict[str, list[Span]] = {}
    for id in record.definition.after:
        if (upstream := usable(upstreams.get(id))) is None:
            missing[id] = []
            continue
        line = timeline.timeline_since(upstream, timeline.window_start(record, slice, schedule))
        inputs = inputs_of(record, line, slice, schedule)
        if succeeded := [span for span in inputs if span.kind in _PRESENT]:
            present[id] = succeeded
        absent = [Span(span.first, span.last, span.schedule, "skipped") for span in inputs if span.kind not in _PRESENT]
        if absent:
            missing[id] = list(spans.merged(absent))
    return present, missing


def to_refresh(record: Record, upstream: Record, changed: list[Span]) -> list[Span]:
    """The slices of `record` that have started, and have an input among `changed`."""
    if not record.definition.refresh or record.status not in ("live", "completed"):
        return []
    begun, started = journals.begun_slices(record), []
    for span in timeline.timeline(record):
        started += [span] if span.kind in _STARTED or span.attempts else span.split(begun)[0]
    return _fed_by(record, started, changed, timeline.timeline(upstream))


def take_notice(record: Record, upstream: Record, now: int) -> None:
    """In a revised record, owe again the slices whose inputs have changed, and have the held ones looked at."""
    owe_again(record, to_refresh(record, upstream, undelivered(record, upstream)), now)
    if links.pipeline_of(upstream).changed:
        seen = links.pipeline_of(record).seen
        links.update(
            record, seen=seen | {upstream.id: max(links.pipeline_of(upstream).notice, seen.get(upstream.id, 0))}
        )
    look_again(record, now)


def meet(record: Record, upstreams: Upstreams, now: int) -> bool:
    """In a revised record, refresh the slices that ran without a task that has since been created and has run.

    It had no link then, so no notice tells of those successes. It must have one now. Says whether any task was new.
    """
    unmet = links.pipeline_of(record).unmet
    met = [entry for entry in unmet if entry[0] in record.definition.after and usable(upstreams.get(entry[0]))]
    for id, first, last in met:
        succeeded = [span for span in upstreams[id].outcomes if span.kind == "succeeded"]
        owe_again(record, timeline.between(to_refresh(record, upstreams[id], succeeded), first, last), now)
    if met:
        links.update(record, unmet=tuple(entry for entry in unmet if entry not in met))
    return bool(met)


def look_again(record: Record, now: int) -> None:
    if (recheck_at := links.pipeline_of(record).recheck_at) is not None:
        links.update(record, recheck_at=min(recheck_at, now))


def _note_unmet(record: Record, upstreams: Upstreams) -> None:
    after, old = record.definition.after, links.pipeline_of(record).unmet
    forced = [span for span in record.spans if span.kind == "trigger" and not span.is_extra]
    if forced or old:
        new = {(id, span.first, span.last) for span in forced for id in after if not usable(upstreams.get(id))}
        links.update(record, unmet=tuple(sorted(entry for entry in new.union(old) if entry[0] in after)))


def owe_again(record: Record, started: list[Span], now: int) -> None:
    """In a revised record, give these slices a refresh."""
    for span in started:
        if span.kind != "running" and record.current and span.holds(record.current.slice):
            record.current = None
        is_first_run = span.kind not in _STARTED and span.kind != "running" and not span.generation
        kind: spans.Kind = "missed" if is_first_run else "backfill"
        again = Span(span.first, span.last, span.schedule, kind, reason="refresh", generation=record.rev)
        extras = [other for other in record.spans if other.is_extra]
        rest = spans.subtract([other for other in record.spans if not other.is_extra], [again])
        record.spans = spans.merged([*extras, *rest, again])
        if record.status == "completed":
            record.status, record.since = "live", now


def _is_all_done(upstream: Record, through: int) -> bool:
    """The usual case, which takes no timeline: all its slices up to `through` have succeeded, and none has changed."""
    is_ahead = upstream.status == "live" and upstream.next is not None and upstream.next > through
    if not is_ahead or upstream.spans or upstream.current or links.pipeline_of(upstream).changed:
        return False
    return len(upstream.outcomes) <= 2 and all(span.kind in _PRESENT for span in upstream.outcomes)


def undelivered(record: Record, upstream: Record) -> list[Span]:
    """Changes that `record` has yet to be told of. They hold a slice, which would otherwise run twice for them."""
    theirs = links.pipeline_of(upstream)
    return list(theirs.changed) if links.pipeline_of(record).seen.get(upstream.id, 0) < theirs.notice else []


def _fed_by(record: Record, own: list[Span], inputs: list[Span], line: list[Span]) -> list[Span]:
    """The parts of `own` that have an input among `inputs`, which are slices of the timeline `line`."""
    ranges: dict[Schedule, Ranges] = {}
    for span in own:
        if span.schedule not in ranges:
            reach = ((part.first, _last_fed(record, span.schedule, part.last, line)) for part in inputs)
            ranges[span.schedule] = spans.union(reach)
    return [part for span in own for part in span.split(ranges[span.schedule])[0]]


def _last_fed(record: Record, schedule: Schedule, input: int, line: list[Span]) -> int:
    """The latest time at which a slice of `record` could have `input` as an input."""
    if input >= FOREVER:
        return FOREVER
    # Until the upstream task's next slice, `input` is its newest: in the window, or the last before an empty one.
    last = timeline.slice_after(line, input) - 1
    if record.definition.lookback:
        return max(last, input + record.definition.lookback - 1)
    for slice in (schedule.after(input - 1), *(first for first, _ in record.seams if first >= input)):
        if slice is not None and timeline.window_start(record, slice, schedule) < input:
            last = max(last, slice)
    return last


def held_ranges(record: Record, upstreams: Upstreams, now: int, only_current: bool = False) -> Ranges:
    """The times of the slices that are due and must wait."""
    own = candidates(record, now)
    if only_current and record.current:
        own = timeline.between(own, record.current.slice, record.current.slice)
    held = [span for id in record.definition.after for span in blocked(record, upstreams.get(id), own)]
    ranges = [(span.first, span.last) for span in held]
    if record.definition.ordered:
        # A backfill waits for the schedule, never the schedule for a backfill.
        last_backfill = max((span.last for span in own if span.generation), default=0)
        ranges += [
            (span.first, last_backfill if span.generation and span.kind != "missed" else FOREVER) for span in held
        ]
    return spans.union(ranges)


def _marked(span: Span, ranges: Ranges) -> list[Span]:
    if span.kind in ("failed", "trigger") or span.is_extra:
        return [span]
    held, free = span.split(ranges)
    return [replace(part, held=True) for part in held] + [replace(part, held=False) for part in free]


def _awaited(upstream: Record, held: list[Span]) -> int:
    """The first of the upstream task's new slices whose outcome could let one of `held` start."""
    latest = upstream.latest or 0
    times = [time for span in held if (time := span.first_after(latest - 1)) is not None]
    if not times:
        return FOREVER
    until = upstream.definition.until
    time = min(times) if until is None else min(*times, until)
    if upstream.next is None or upstream.next > time:
        return latest
    return timeline.schedule_of(upstream).before(time + 1) or latest
