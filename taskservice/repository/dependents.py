"""The jobs that are cancelled along with a task that is cancelled or forgotten: those after it, and its children."""

from collections.abc import Iterable, Mapping

from ..model import children, edits, links
from ..model.record import Record
from ..model.step_records import Children
from ..stores.protocols import Records
from .pipelines import read_many


def dependents_of(
    store: Records, parents: Iterable[Record], edited: Mapping[str, Record], now: int
) -> dict[str, Record]:
    """However far away, and in any queue. One of `parents` is among them if it is after another, or its child.

    The jobs among `parents` end. For the recurring tasks, `edited` has the revisions that the action makes of them.
    """
    found: dict[str, Record] = {}
    level = {parent.id: parent for parent in parents}
    while level:
        jobs = {id for id, parent in level.items() if parent.is_job}
        linked = {id for parent in jobs for id in links.pipeline_of(level[parent]).dependents}
        called = {
            id: call
            for parent in level.values()
            for call in _abandoned_calls(parent, edited.get(parent.id, parent))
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


def _abandoned_calls(record: Record, edited: Record) -> list[Children]:
    if record.is_job:
        return [call for journal in record.journals for call in journal.calls]
    return [call for call in edited.abandoned if call not in record.abandoned]


def _parents(job: Record) -> list[str]:
    return [*job.definition.after, *([job.caller.id] if job.caller else [])]
