"""What an edit of recurring tasks would make run, there and downstream, worked out without writing anything."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..model import ancestors, inputs, links, spans, timeline, turns
from ..model.record import Record
from ..model.spans import Span
from ..stores.protocols import Store
from .pipelines import read_many
from .queue_states import read_pauses

Obstacle = Literal["paused", "queue_paused", "inputs"]


@dataclass(frozen=True)
class Effect:
    """What becomes of one task."""

    queue: str
    slices: list[Span] = field(default_factory=list)  # all that are to run, now or later
    released: list[Span] = field(default_factory=list)  # those of them that were held
    waiting: list[Span] = field(default_factory=list)  # those of them that cannot start yet
    obstacle: Obstacle = "inputs"  # what those wait for
    runs_once: bool = False
    is_cut_off: bool = False  # a task that it is after is cancelled, so its later slices run without that


Forecast = dict[str, Effect]  # by task, with upstream tasks first


def forecast(store: Store, records: Sequence[Record], edited: Mapping[str, Record], now: int) -> Forecast:
    """`edited` has the revisions that an action makes of `records`.

    The slices that it backfills run. Downstream, the slices that have used their output run again, and those that
    nothing holds any more are released.
    """
    if not edited:
        return {}
    downstream = _downstream(store, [record for record in records if record.id in edited])
    others = {id for record in downstream.values() for id in record.definition.after} - downstream.keys()
    before = downstream | read_many(store, sorted(others))
    graph = {id: downstream.keys() & record.definition.after for id, record in downstream.items()}
    paused_queues = read_pauses(store, now)
    at_once = _follow(graph, before, edited, now, paused_queues)
    cancelled = {id for id, new in edited.items() if new.status == "cancelled" != before[id].status}
    found: Forecast = {}
    for id, (slices, released) in _follow(graph, before, edited, now, None).items():
        record = edited.get(id, before[id])
        is_cut_off = record.status == "live" and not cancelled.isdisjoint(graph[id])
        if slices or is_cut_off:
            waiting, obstacle = spans.subtract(slices, at_once[id][0]), _obstacle(record, paused_queues)
            runs_once = ancestors.runs_once(record)
            found[id] = Effect(record.queue, slices, released, waiting, obstacle, runs_once, is_cut_off)
    return found


def _follow(
    graph: Mapping[str, set[str]],
    before: inputs.Upstreams,
    edited: Mapping[str, Record],
    now: int,
    paused_queues: Container[str] | None,
) -> dict[str, tuple[list[Span], list[Span]]]:
    """By task, the slices that run and those that are released. Without `paused_queues`, nothing is in their way."""
    after = {**before, **edited}  # as they will be once all that is found so far has succeeded
    found: dict[str, tuple[list[Span], list[Span]]] = {}
    for id in (id for level in ancestors.upstream_first(graph) for id in level):
        record = after[id]
        slices = [span for span in record.spans if id in edited and span.generation == record.rev]
        owing = record.revised(now)
        for upstream in sorted(graph[id] & found.keys()):
            if changed := found[upstream][0]:
                again = spans.subtract(inputs.to_refresh(record, after[upstream], changed), slices)
                inputs.owe_again(owing, again, now)
                slices += again
        released = _released(record, before, after, now)
        slices += spans.subtract(released, slices)
        if slices and paused_queues is not None:
            held = inputs.held_ranges(owing, after, now)
            can_start = _obstacle(record, paused_queues) == "inputs"
            slices = [part for span in slices if can_start for part in span.split(held)[1]]
        found[id] = slices, released
        after[id] = _once_succeeded(owing, slices, now) if slices else owing
    return found


def _obstacle(record: Record, paused_queues: Container[str]) -> Obstacle:
    return "paused" if record.paused else "queue_paused" if record.queue in paused_queues else "inputs"


def _downstream(store: Store, roots: list[Record]) -> dict[str, Record]:
    """The roots, and the recurring tasks that depend on them, however far away."""
    found = {record.id: record for record in roots}
    while ids := {id for record in roots for id in links.pipeline_of(record).dependents} - found.keys():
        roots = [
            record
            for record in read_many(store, sorted(ids)).values()
            if inputs.usable(record) and not found.keys().isdisjoint(record.definition.after)
        ]
        found |= {record.id: record for record in roots}
    return found


def _released(record: Record, before: inputs.Upstreams, after: inputs.Upstreams, now: int) -> list[Span]:
    if record.status != "live":
        return []
    held, still_held = inputs.held_ranges(record, before, now), inputs.held_ranges(record, after, now)
    waiting = [part for span in inputs.candidates(record, now) for part in span.split(held)[0]]
    return [part for span in waiting for part in span.split(still_held)[1]]


def _once_succeeded(record: Record, slices: list[Span], now: int) -> Record:
    new = record.revised(now)
    turns.record_overdue(new, now)
    new.spans = tuple(spans.subtract(new.spans, slices))
    if (attempt := new.current) and any(span.holds(attempt.slice) for span in slices):
        new.current = None
    for span in slices:
        timeline.set_outcome(new, span, "succeeded", now)
    links.update(new, changed=())
    return new
