"""The jobs that are cancelled along with a task that is cancelled or forgotten: those after it, and its children."""

from collections.abc import Iterable, Iterator, Mapping

from ..model import children, edits, links
from ..model.record import Record
from ..model.step_records import Children
from ..stores.protocols import Records
from .pipelines import read_many


def dependents_of(
    store: Records, parents: Iterable[Record], now: int, only_failed_slices: bool = False
) -> dict[str, Record]:
    """However far away, and in any queue. One of `parents` is among them if it is after another, or its child.

    With `only_failed_slices`, a recurring task gives up only the children of those.
    """
    found: dict[str, Record] = {}
    level = {parent.id: parent for parent in parents}
    while level:
        jobs = {id for id, parent in level.items() if parent.is_job}
        linked = {id for parent in jobs for id in links.pipeline_of(level[parent]).dependents}
        called = {
            id: call
            for parent in level.values()
            for call in _open_calls(parent, only_failed_slices)
            for id in children.pending(parent.id, call)
        }
        ids = sorted((linked | called.keys()) - found.keys())
        # A link outlives the job's end and a change of its `after`, so the job's own record decides.
        level = {
            id: job
            for id, job in (read_many(store, ids) if ids else {}).items()
            if (job.is_job and not jobs.isdisjoint(job.definition.after) and edits.cancel(job, now))
            or (id in called and children.cancel_abandoned(job, called[id], now))
        }
        found |= level
    return found


def leading_to(ids: Iterable[str], dependents: Mapping[str, Record]) -> set[str]:
    """These dependents, and every task whose end would cancel one of them."""
    found = level = set(ids)
    while level := {parent for id in level & dependents.keys() for parent in _parents(dependents[id])} - found:
        found = found | level
    return found


def _open_calls(record: Record, only_failed_slices: bool) -> Iterator[Children]:
    failed = [span for span in record.spans if span.kind == "failed"]
    for journal in record.journals:
        if record.is_job or not only_failed_slices or any(span.holds(journal.slice) for span in failed):
            yield from journal.calls


def _parents(job: Record) -> list[str]:
    return [*job.definition.after, *([job.caller.id] if job.caller else [])]
