"""Holding a task with `refresh=False` for a backfill that is more than one step upstream.

In the pipeline a, b, c, a backfill of a makes b's slices run again, but b's record says so only once the backfill has
succeeded. Until then c would see inputs that have succeeded and are about to change. A task that refreshes is put right
afterwards. One that does not has only one run, so it also reads a, and works out what is in store for b.
"""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from . import inputs, links, timeline
from .inputs import Upstreams, Wait
from .record import Record
from .spans import FOREVER, Span


def runs_once(record: Record) -> bool:
    """Whether it is a recurring task that depends on others and is not refreshed."""
    return not record.is_job and bool(record.definition.after) and not record.definition.refresh


def refreshed_by(record: Record | None) -> tuple[str, ...]:
    """The tasks whose changes make this one run again."""
    record = inputs.usable(record)
    return record.definition.after if record and record.definition.refresh and record.status != "cancelled" else ()


def graph_above(ids: Iterable[str], records: Upstreams) -> dict[str, tuple[str, ...]]:
    """These tasks and all whose changes reach them, as far as `records` shows, each with its `refreshed_by`."""
    graph: dict[str, tuple[str, ...]] = {}
    waiting = list(ids)
    while waiting:
        if (id := waiting.pop()) not in graph:
            graph[id] = refreshed_by(records.get(id))
            waiting += graph[id]
    return graph


def upstream_first(graph: Mapping[str, Iterable[str]]) -> list[list[str]]:
    """The tasks in levels, so that each comes after those that it names. A graph with a cycle is one level."""
    sorter, levels = TopologicalSorter(graph), []
    try:
        sorter.prepare()
    except CycleError:
        return [sorted(graph)]
    while level := sorted(sorter.get_ready()):
        levels.append(level)
        sorter.done(*level)
    return levels


def as_seen_by(record: Record, upstreams: Upstreams) -> Upstreams:
    """The records that decide what holds `record`. For a task that runs once, they owe the refreshes still to come.

    Such records are copies, and must not be stored.
    """
    if not runs_once(record):
        return upstreams
    graph = graph_above(record.definition.after, upstreams)
    seen = {id: upstreams[id] for id in graph if id in upstreams}
    for level in upstream_first(graph):
        for id in level:
            for source in filter(None, (inputs.usable(seen.get(other)) for other in graph[id])):
                if changing := [*_running_again(source), *inputs.undelivered(seen[id], source)]:
                    seen[id] = copy = replace(seen[id])
                    inputs.owe_again(copy, inputs.to_refresh(copy, source, changing), copy.since)
    return seen


def waits(record: Record, seen: Upstreams, now: int) -> dict[str, Wait]:
    """What a held task asks of the tasks beyond its `after`, given the result of `as_seen_by`.

    If their backfill is given up, no task in between changes, so none of those would wake it.
    """
    if not runs_once(record) or not inputs.held_ranges(record, seen, now):
        return {}
    found = {}
    for id in graph_above(record.definition.after, seen).keys() - set(record.definition.after):
        if (ancestor := inputs.usable(seen.get(id))) and (slices := _running_again(ancestor)):
            # An outcome of any slice before the latest is told to every link that awaits something.
            latest = ancestor.latest or 0
            awaited = latest if any(span.last >= latest for span in slices) else FOREVER
            found[id] = Wait(links.pipeline_of(record).stamp, awaited, 0)
    return found


def _running_again(record: Record) -> list[Span]:
    """The slices of a backfill or a refresh that have yet to succeed, and still can."""
    pending = [span for span in timeline.pending(record) if span.generation]
    return [span for span in pending if span.kind == "running"] if record.status == "cancelled" else pending
