"""The part of a claim that is particular to a task with `after`: reading its upstream tasks, and asking to be told.

The order matters. The dependent is read, then its upstream tasks, and the claim applies only if the dependent is still
as it was read. An upstream task that settles in between revises the dependent, so no hold outlives its cause.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from msgspec import Struct

from ...api.run import Inputs
from ...model import ancestors, edits, inputs, links, parents, runs
from ...model.inputs import Wait
from ...model.record import Record
from ...repository import pipelines
from ...repository.indexes import UNKNOWN_UPSTREAMS
from ...runtime.logs import about, log
from ..calls import Choice
from ..context import NodeContext
from ..guard import Guard

_MOST_WARNED = 10_000
_IS_UNKNOWN = "task %r is held: it is after %r, and no recurring task has that id"
_IS_CANCELLED = "task %r is after %r, which is cancelled, so it runs without that input and finds it in run.missing"


class Verdict(Struct, gc=False):
    """What a claim needs to know of the upstream tasks of one revision of a record."""

    record: Record
    upstreams: Mapping[str, Record]
    now: int  # when they were read. The claim goes by this time, since a later slice has not asked to be told

    def is_for(self, record: Record) -> bool:
        return self.record.rev == record.rev

    def instead_of_claim(self, now: int) -> Record | None:
        """A job, cancelled if one of its parents can never succeed. Or a task whose unknown upstream task has come."""
        record = self.record
        if record.is_job:
            reason = parents.why_cancelled(record, self.upstreams, now)
            return None if reason is None else edits.cancel(record, now, reason)
        # A revision that kept an expired lease would be taken for a claim.
        if record.lease or not links.pipeline_of(record).unmet:
            return None
        new = record.revised(now)
        return runs.settle(new, now) if inputs.meet(new, self.upstreams, now) else None

    @property
    def hold(self) -> runs.Hold:
        return partial(_hold, self.upstreams)

    def inputs(self, leased: Record) -> Inputs:
        if leased.is_job:
            done = [self.upstreams[id] for id in leased.definition.after]
            dropped = {parent.id: parent.result_dropped for parent in done if parent.result_dropped is not None}
            return Inputs(results={parent.id: parent.result for parent in done}, dropped=dropped)
        slices, missing = inputs.of_attempt(leased, self.upstreams)
        return Inputs(missing=missing, slices=slices)


class Gate:
    def __init__(self, context: NodeContext, guard: Guard) -> None:
        self._context = context
        self._guard = guard
        self._warned: set[tuple[str, str]] = set()

    def examine(self, chosen: list[Choice], records: dict[str, Record]) -> dict[str, Verdict]:
        """A verdict for each dependent that may be claimed or held now. It updates `records` with what it writes."""
        read = (records[candidate.id] for choice in chosen for candidate in choice.candidates)
        if not (dependents := [record for record in read if record.definition.after and is_gated(record)]):
            return {}
        store, now = self._context.store, self._context.clock.micros()
        found = pipelines.read_upstreams(store, dependents)
        found |= self._await_unknown(dependents, found)
        waits: dict[str, dict[str, Wait]] = defaultdict(dict)  # by upstream task, then by dependent
        needs: dict[str, set[str]] = {}  # by dependent: the upstream tasks that must first be written
        seen: dict[str, Mapping[str, Record]] = {}

        def note_waits(id: str, record: Record) -> None:
            seen[id] = ancestors.as_seen_by(record, found)
            wanted = _waits(record, seen[id], now)
            needs[id] = {other for other, wait in wanted.items() if not links.has_link(found[other], id, *wait)}
            for other in needs[id]:
                waits[other][id] = wanted[other]

        guarded = self._guard.wrap(note_waits, now)
        for record in dependents:
            guarded(record.id, record)
        written = pipelines.write_waits(store, waits, found, now, skip_locked=True)
        records |= {id: record for id, record in written.items() if id in records}
        # An upstream task that moved on before the write may already have passed the slice that is awaited.
        moved = {id for id in waits if id not in written or not _is_as_read(written[id], found[id])}
        ready = (record for record in dependents if record.id in needs and needs[record.id].isdisjoint(moved))
        return {record.id: Verdict(record, seen[record.id], now) for record in ready}

    def _await_unknown(self, records: list[Record], found: dict[str, Record]) -> dict[str, Record]:
        """Ask to be woken when a task is created. Returns those that were created before the request was stored."""
        unknown: dict[str, list[str]] = defaultdict(list)
        for record in records:
            for id in () if record.is_job else record.definition.after:
                if inputs.usable(found.get(id)) is None:
                    unknown[id].append(record.id)
                    self._warn(_IS_UNKNOWN, record, id)
                elif found[id].status == "cancelled":
                    self._warn(_IS_CANCELLED, record, id)
        UNKNOWN_UPSTREAMS.add(self._context.store, unknown)
        return pipelines.read_many(self._context.store, list(unknown))

    def _warn(self, message: str, record: Record, upstream: str) -> None:
        if (key := (message, upstream)) not in self._warned:
            self._warned = {key} if len(self._warned) >= _MOST_WARNED else self._warned | {key}
            log.warning(message, record.id, upstream, extra=about(self._context.node, record.id))


def is_gated(record: Record) -> bool:
    return bool(record.definition.after) and record.status == "live"


def _hold(upstreams: Mapping[str, Record], record: Record, now: int) -> None:
    (parents if record.is_job else inputs).hold(record, upstreams, now)


def _waits(record: Record, found: Mapping[str, Record], now: int) -> dict[str, Wait]:
    if not record.is_job:
        upstreams = filter(None, (inputs.usable(found.get(id)) for id in record.definition.after))
        direct = {upstream.id: inputs.wait_on(record, upstream, now) for upstream in upstreams}
        return direct | ancestors.waits(record, found, now)
    stamp, awaited = links.pipeline_of(record).stamp, parents.awaited(record, found)
    plain = Wait(stamp, None, 0)
    return {id: Wait(stamp, 0, 0) if id == awaited else plain for id in record.definition.after if id in found}


def _is_as_read(written: Record, read: Record) -> bool:
    """Whether no slice or job has got an outcome, and no notice has been written, between the two."""
    return (written.logged, written.definition, written.status, links.pipeline_of(written).notice) == (
        read.logged,
        read.definition,
        read.status,
        links.pipeline_of(read).notice,
    )
