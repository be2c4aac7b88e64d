"""An upstream task's side of a pipeline: who depends on it, and what it has yet to tell them.

What there is to tell is written by the same revision that causes it, so no crash loses it. That is a *notice*.
These functions change a revised record in place.
"""

from collections.abc import Callable, Container, Mapping
from typing import Any

from msgspec.structs import replace

from ..timing.times import SECOND
from . import spans
from .record import Link, Pipeline, Record
from .spans import Span

# The results of a backfill are gathered for this long, so that a slice far downstream runs again once, not for each.
_GATHER = 60 * SECOND
# Whoever writes a notice delivers it at once. After this long, any node takes it that they have died.
_TAKE_OVER_AFTER = 2 * SECOND
_EMPTY = Pipeline()


def pipeline_of(record: Record) -> Pipeline:
    return record.pipeline or _EMPTY


def update(record: Record, **fields: Any) -> None:
    pipeline = replace(pipeline_of(record), **fields)
    record.pipeline = None if pipeline == _EMPTY else pipeline


def on_outcome(record: Record, span: Span, succeeded: bool, now: int) -> None:
    """Some slices of a recurring task have just got an outcome."""
    pipeline = pipeline_of(record)
    if succeeded and (span.generation or span.first <= pipeline.watermark):
        changed = spans.put(pipeline.changed, Span(span.first, span.last, span.schedule, "succeeded"))
        update(record, changed=changed)
        _tell(record, lambda _: True, now + _GATHER)
    elif _is_awaited(pipeline):
        is_overdue = span.first < (record.latest or 0)
        _tell(record, lambda link: link.awaited is not None and (is_overdue or span.last >= link.awaited), now)


def on_new_schedule(record: Record, now: int) -> None:
    """Slices may now exist in windows that have run without them, and those that were awaited may never come."""
    if pipeline_of(record).dependents:
        update(record, watermark=max(pipeline_of(record).watermark, now + _GATHER))
        _tell(record, _has_awaited, now)


def on_cancel(record: Record, now: int) -> None:
    """The slices of a recurring task that are awaited will never come, and no longer hold anything."""
    _tell(record, _has_awaited, now)


def on_job_ended(record: Record, now: int) -> None:
    if record.status == "cancelled":
        _tell(record, lambda link: not link.to_tell, now)
    elif record.status == "completed" and _is_awaited(pipeline_of(record)):
        _tell(record, _has_awaited, now)


def link(record: Record, waits: Mapping[str, tuple[int, int | None, int]]) -> None:
    """`waits` has for each dependent its stamp, the slice that it awaits, and the watermark that it needs."""
    pipeline = pipeline_of(record)
    dependents, highest = dict(pipeline.dependents), pipeline.watermark
    for id, (stamp, awaited, watermark) in waits.items():
        old = dependents.get(id) or Link(stamp)
        if old.awaited is not None and (awaited is None or old.awaited < awaited):
            awaited = old.awaited
        dependents[id] = Link(max(old.stamp, stamp), awaited, old.to_tell or _may_await_notice(pipeline, awaited))
        highest = max(highest, watermark)
    record.pipeline = replace(pipeline, dependents=dependents, watermark=highest)


def has_link(record: Record, dependent: str, stamp: int, awaited: int | None, watermark: int) -> bool:
    """Whether `link` would change nothing."""
    pipeline = pipeline_of(record)
    old = pipeline.dependents.get(dependent)
    if old is None or old.stamp < stamp or pipeline.watermark < watermark:
        return False
    if _may_await_notice(pipeline, awaited) and not old.to_tell:
        return False
    return awaited is None or (old.awaited is not None and old.awaited <= awaited)


def unlink(record: Record, stale: dict[str, Link]) -> None:
    """Drop these links, except those that have been made anew since they were read."""

    def is_renewed(id: str, link: Link) -> bool:
        # A task further downstream links to this one without naming it, and may have been held again already.
        return link.stamp > stale[id].stamp or (not record.is_job and link.awaited != stale[id].awaited)

    kept = {id: link for id, link in pipeline_of(record).dependents.items() if id not in stale or is_renewed(id, link)}
    update(record, dependents=kept)


def mark_delivered(record: Record, notice: int, told: Container[str]) -> None:
    """A notice that has grown since it was read, or has gained a recipient, stays whole and is delivered again."""
    pipeline = pipeline_of(record)
    if pipeline.notice == notice and all(id in told for id, link in pipeline.dependents.items() if link.to_tell):
        links = {id: replace(link, to_tell=False) for id, link in pipeline.dependents.items()}
        update(record, dependents=links, notice=0, notice_at=0, changed=())


def is_notice_due(record: Record, now: int) -> bool:
    return record.pipeline is not None and record.pipeline.notice != 0 and _delivery_time(record, now) <= now


def wake_for_notice(record: Record, now: int) -> int | None:
    return _delivery_time(record, now) + _TAKE_OVER_AFTER if pipeline_of(record).notice else None


def _delivery_time(record: Record, now: int) -> int:
    is_backfilling = (record.lease and record.current and record.current.generation) or (
        not record.paused
        and any(span.kind == "backfill" and not span.held and span.due <= now for span in record.spans)
    )
    return max(pipeline_of(record).notice_at, now) if is_backfilling else now


def _may_await_notice(pipeline: Pipeline, awaited: int | None) -> bool:
    """Undelivered changes hold a dependent, even one that made its link after they were noted."""
    return awaited is not None and bool(pipeline.changed)


def _is_awaited(pipeline: Pipeline) -> bool:
    return any([link.awaited is not None for link in pipeline.dependents.values()])  # noqa: C419 (a list is quicker)


def _has_awaited(link: Link) -> bool:
    return link.awaited is not None


def _tell(record: Record, is_concerned: Callable[[Link], bool], by: int) -> None:
    pipeline = pipeline_of(record)
    told = {id: Link(link.stamp, None, True) for id, link in pipeline.dependents.items() if is_concerned(link)}
    if told:
        notice_at = min(pipeline.notice_at, by) if pipeline.notice else by
        update(record, dependents=pipeline.dependents | told, notice=record.rev, notice_at=notice_at)
