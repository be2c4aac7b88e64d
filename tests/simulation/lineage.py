"""Promise 11, checked from the ledgers, the promised schedules and each run's window. It lists slices one by one,
and shares no code with the product's own reckoning of inputs."""

from collections import defaultdict
from itertools import count
from typing import NamedTuple

from taskservice.model.record import TRIGGERED
from taskservice.timing.times import SECOND
from tests.checker import Excused

_GIVEN_UP = "given up"
_GONE_WITHOUT = (_GIVEN_UP, "failed, then forgotten")
_DROPPED = "missed; see catch_up"
# A wake that is further off than this is not one that an upstream task has brought forward.
_SOON = 2 * SECOND


class _Lease(NamedTuple):
    order: int
    start: int  # of its window


class Lineage:
    def __init__(self, world, witness):
        self._world = world
        self._witness = witness
        self._order = count(1)
        self._leases = {}  # by task and token
        self._succeeded = defaultdict(dict)  # by task and slice: when it last did, and under which token
        self._skipped = defaultdict(dict)  # by task and slice: the latest reason
        self._given_up = {}  # by task and slice: when it last was
        self._edges = defaultdict(dict)  # by dependent and upstream task: since when the one has named the other
        # A claim reads the upstream tasks after the dependent's last write, so it must know what was true by then.
        self._known = defaultdict(dict)
        self._backfilled = defaultdict(set)
        self._written = {}  # by task: when it last was
        self._revived = {}  # by task: when it was last scheduled again after a cancel
        self.checked = 0

    def on_write(self, old, new):
        order = next(self._order)
        named = () if new.status == "cancelled" else new.definition.after
        self._edges[new.id] = {id: self._edges[new.id].get(id, order) for id in named}
        self._backfilled[new.id] |= {slice for slice, _ in self._owed_again(new.id)}
        for line in () if new.is_job else new.logged_since(old):
            self._on_line(new, line, order)
        if new.lease and not (old and old.lease and old.lease.token == new.lease.token):
            self._on_lease(new, order)
        self._written[new.id] = order
        if old and old.status == "cancelled" != new.status:
            self._revived[new.id] = order
        if named and not new.is_job:
            self._check_not_forgotten(new)
            self._known[new.id] = {id: (self._slices(id), self._to_run_again(new, id)) for id in named}
            for span in [span for span in _open(new) if span.reason == "refresh" and new.definition.refresh]:
                self._witness.add(Excused(new.id, ("committed_twice", "repeated"), span.first, span.last))

    def is_resting(self, record):
        """Whether it wakes only to look at its inputs once more, which it would do for ever."""
        if not (record.pipeline and record.wake == record.pipeline.recheck_at) or record.lease:
            return False
        # A call may have died between storing a task and waking those that wait for it. And a job that came
        # before its parent has no link to it.
        may_need_recheck = record.pipeline.missing_since if record.is_job else self._witness.unfinished_schedules
        return record.wake > self._world.now + _SOON and not (may_need_recheck and self._needlessly_held(record))

    def check_at_rest(self):
        for record in self._witness.records.values():
            if record.definition.after and record.status != "cancelled":
                if detail := self._needlessly_held(record):
                    self._witness.report("held_without_cause", record.id, detail)
                if record.definition.refresh and not record.is_job:
                    self._check_fresh(record)

    def _on_line(self, record, line, order):
        if line.outcome == "succeeded":
            if (record.id, line.token) in self._leases:
                self._succeeded[record.id][line.slice] = order, line.token
                self._skipped[record.id].pop(line.slice, None)
        elif line.token is None:
            for slice in range(line.slice, (line.last or line.slice) + 1, SECOND):
                self._skipped[record.id][slice] = line.reason
                if line.reason == _GIVEN_UP:
                    self._given_up[record.id, slice] = order
            if line.reason == _DROPPED and line.slice in self._slices(record.id):
                start = self._window_start(record, line.slice)
                if cause := self._known_cause(record, start, line.slice):
                    self._witness.report("dropped_while_held", record.id, f"{self._at(line.slice)}: {cause}")

    def _on_lease(self, record, order):
        attempt, records = record.current, self._witness.records
        if record.is_job:
            self.checked += bool(record.definition.after)
            for id in record.definition.after:
                if id not in records or records[id].status != "completed":
                    self._witness.report("before_input", record.id, f"its parent {id} has not succeeded")
        elif attempt.slice % attempt.schedule.step == 0:  # not the extra run of a trigger
            start = self._window_start(record, attempt.slice, attempt.schedule.step)
            self._leases[record.id, record.lease.token] = _Lease(order, start)
            self.checked += bool(record.definition.after)
            if attempt.role != TRIGGERED and (cause := self._known_cause(record, start, attempt.slice)):
                self._witness.report("before_input", record.id, f"{self._at(attempt.slice)}: {cause}")

    def _known_cause(self, record, start, end):
        """Why the slice may not start, if that was already so before its claim began."""
        for id in record.definition.after:
            if id not in self._witness.records:
                return f"{id} is unknown"
            slices, owed = self._known[record.id].get(id, (set(), set()))
            if self._revived.get(id, 0) > self._written.get(record.id, 0):
                continue  # the claim may have read it while it was cancelled
            inputs = self._awaitable(id, start, end)
            for slice in sorted(inputs & slices):
                if not self._is_settled(record, id, slice):
                    return f"{id} {self._at(slice)} is not settled"
            for slice, _ in sorted(owed & self._to_run_again(record, id)):
                if slice in inputs:
                    return f"{id} {self._at(slice)} is to run again"
        return None

    def _needlessly_held(self, record):
        records = self._witness.records
        if record.status != "live":
            return None
        if record.is_job:
            states = {records[id].status if id in records else "unknown" for id in record.definition.after}
            if "cancelled" in states and not record.paused:
                return "a parent is cancelled, and it is not"
            return "its parents have succeeded" if states == {"completed"} and not record.paused else None
        for span in [] if record.paused else sorted(_open(record), key=lambda span: span.first):
            for slice in range(span.first, span.last + 1, span.schedule.step) if span.kind != "failed" else ():
                if not self._has_cause(record, self._window_start(record, slice, span.schedule.step), slice):
                    return f"{self._at(slice)} has all its inputs"
                if record.definition.ordered:
                    return None
        return None

    def _has_cause(self, record, start, end):
        for id in record.definition.after:
            upstream = self._witness.records.get(id)
            if upstream is None:
                return True
            owed = {slice for span in _open(upstream) for slice in range(span.first, span.last + 1, span.schedule.step)}
            owed |= {slice for slice, _ in self._to_run_again(record, id)}
            inputs = self._awaitable(id, start, end)
            if any(slice in owed or not self._is_settled(record, id, slice) for slice in inputs):
                return True
        return False

    def _check_not_forgotten(self, record):
        """A hold that has outlived its cause is about to be lifted. The task's next slice would hide a lost wake-up."""
        records, recheck_at = self._witness.records, record.pipeline and record.pipeline.recheck_at
        if not recheck_at or recheck_at < self._world.now + _SOON or self._witness.unfinished_schedules:
            return
        upstreams = [records[id].pipeline for id in self._able_to_hold(record) if id in records]
        if record.definition.ordered or any(pipeline and pipeline.notice for pipeline in upstreams):
            return
        for span in [span for span in record.spans if span.held]:
            if not self._has_cause(record, self._window_start(record, span.first, span.schedule.step), span.first):
                detail = f"{self._at(span.first)} has all its inputs, and no task is going to say so"
                self._witness.report("held_without_cause", record.id, detail)

    def _check_fresh(self, record):
        for slice, (_, token) in self._succeeded[record.id].items():
            if slice in self._skipped[record.id] or any(span.first <= slice <= span.last for span in _open(record)):
                continue
            lease = self._leases[record.id, token]
            # A user may give up the refresh of a slice while its earlier run goes on, and that run may yet succeed.
            settled = max(lease.order, self._given_up.get((record.id, slice), 0))
            for id in [id for id, since in self._edges[record.id].items() if since < lease.order]:
                for input in sorted(self._inputs(id, lease.start, slice)):
                    if self._succeeded[id].get(input, (0,))[0] > settled:
                        detail = f"{self._at(slice)} last ran before {id} {self._at(input)} succeeded"
                        self._witness.report("stale", record.id, detail)

    def _is_settled(self, record, id, slice):
        if slice in self._succeeded[id]:
            return True
        return slice in self._skipped[id] and (record.definition.partial or self._skipped[id][slice] in _GONE_WITHOUT)

    def _awaitable(self, id, start, end):
        """The inputs that can hold a slice. Of a cancelled task's, that is only the one that is still running."""
        inputs, upstream = self._inputs(id, start, end), self._witness.records[id]
        if upstream.status != "cancelled":
            return inputs
        return inputs & {upstream.current.slice} if upstream.lease else set()

    def _inputs(self, id, start, end):
        slices = self._slices(id)
        if inside := {slice for slice in slices if start < slice <= end}:
            return inside
        newest = max((slice for slice in slices if slice <= start), default=None)
        # A boundary outside the task's life is an input too, and holds nothing.
        return set() if newest is None or self._has_idle_boundary(id, newest, end) else {newest}

    def _has_idle_boundary(self, id, newest, end):
        schedules = self._witness.schedules[id]
        own = next((one for one in reversed(schedules) if one.first <= newest), schedules[0])
        # A schedule that ends before its first slice leaves the boundaries as they were.
        following = next((one for one in schedules if newest < one.first <= one.last), own)
        return following.step == own.step and newest + own.step <= end

    def _slices(self, id):
        """Those that were promised, and those that a backfill has added."""
        promised = self._witness.schedules[id] if id in self._witness.records else ()
        slices = {slice for one in promised for slice in range(one.first, one.last + 1, one.step)}
        return slices | self._succeeded[id].keys() | self._backfilled[id]

    def _owed_again(self, id):
        record = self._witness.records.get(id)
        spans = [span for span in _open(record) if span.generation] if record and not record.is_job else []
        spans = [span for span in spans if record.status != "cancelled" or span.kind == "current"]
        return {(at, span.generation) for span in spans for at in range(span.first, span.last + 1, span.schedule.step)}

    def _to_run_again(self, dependent, id):
        """The slices of `id` that `dependent` waits for again. One that runs once waits for coming refreshes too."""
        return self._owed_again(id) if dependent.definition.refresh else self._changing(id)

    def _changing(self, id):
        """Slices that are owed again, or have used one that is changing. Each comes with the backfill behind it."""
        found = self._owed_again(id)
        for source in self._refreshed_by(id):
            if changing := self._changing(source):
                for slice, (_, token) in self._succeeded[id].items():
                    inputs = self._inputs(source, self._leases[id, token].start, slice)
                    found |= {(slice, generation) for input, generation in changing if input in inputs}
        return found

    def _able_to_hold(self, record):
        ids = list(record.definition.after)
        for id in () if record.definition.refresh else ids:
            ids += [source for source in self._refreshed_by(id) if source not in ids]
        return ids

    def _refreshed_by(self, id):
        record = self._witness.records.get(id)
        return record.definition.after if record and record.definition.refresh and record.status != "cancelled" else ()

    def _at(self, time):
        return f"@{(time - self._world.start) / SECOND:g}"

    def _window_start(self, record, slice, step=None):
        return dict(record.seams).get(slice, slice - (step or record.definition.schedule.step))


class _Current(NamedTuple):
    first: int
    last: int
    schedule: object
    reason: str
    generation: int
    kind: str = "current"


def _open(record):
    """The slices that a recurring task has yet to run, without the extra runs of triggers."""
    spans, attempt = list(record.spans), record.current
    if attempt:
        spans.append(_Current(attempt.slice, attempt.slice, attempt.schedule, attempt.reason, attempt.generation))
    return [span for span in spans if span.first % span.schedule.step == 0]
