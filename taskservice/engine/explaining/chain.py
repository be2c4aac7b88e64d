"""Following a task through `after`, down to the cause of its wait."""

from itertools import islice

from ...api.explanations import Explanation, Reason, ReasonKind
from ...api.ranges import slice_count
from ...model import ancestors, children, inputs, journals, parents, spans, timeline, turns
from ...model.record import Record
from ...model.spans import FOREVER, Span
from ...model.step_records import UNTIL_WOKEN, Journal
from ...repository.paging import walk_ledger
from ...repository.pipelines import read_many, read_upstreams
from ...stores.protocols import Store
from ...timing.times import optional_datetime, utc_text
from .waiting import Waiting

_LONGEST_CHAIN = 1000
_LINES_SEARCHED = 200
_ENDINGS = {
    "succeeded": "has succeeded",
    "skipped": "was skipped, and runs only if it is backfilled",
    "given_up": "was given up",
    "untracked": "has ended, but how is not recorded",
    "unknown": "has ended, but how is no longer recorded; a backfill would settle it",
    "outside": "is before the task's first slice, or after its last",
}

Next = tuple[str, int | None] | None  # the task and the slice to explain next


class Explainer:
    """For one question: it keeps what it has read."""

    def __init__(self, store: Store, waiting: Waiting, now: int) -> None:
        self._store = store
        self._waiting = waiting
        self._now = now
        self._records: dict[str, Record] = {}
        self._reasons: list[Reason] = []

    def explain(self, id: str, slice: int | None) -> Explanation:
        self._records = self._store.read([id])
        step: Next = id, slice
        seen: set[Next] = set()
        while step is not None and len(seen) < _LONGEST_CHAIN:
            if step in seen:
                self._say("upstream", step[0], step[1], f"Task {step[0]!r} is after itself, through the tasks above")
                break
            seen.add(step)
            step = self._step(*step)
        return Explanation(tuple(self._reasons))

    def _step(self, id: str, slice: int | None) -> Next:
        record = self._records.get(id)
        if record is None:
            return self._say("unknown_task", id, None, f"No task has the id {id!r}")
        if record.status == "corrupt":
            return self._say("failed", id, None, f"Task {id!r} is corrupt, and is set aside")
        if record.status == "live" and ancestors.runs_once(record):
            self._records |= ancestors.as_seen_by(record, read_upstreams(self._store, [record]))
        elif record.status == "live":
            self._records |= read_many(self._store, [id for id in record.definition.after if id not in self._records])
        return self._job(record) if record.is_job else self._slice(record, self._span_at(record, slice))

    def _job(self, record: Record) -> Next:
        id, name = record.id, f"Job {record.id!r}"
        if record.current is None:  # it was cancelled while it was leased
            return self._say("ended", id, None, f"{name} is {record.status}")
        slice = record.current.slice
        if record.status == "failed":
            return self._say(
                "failed", id, slice, f"{name} is on the failed list until it is retried{self._error(record, slice)}"
            )
        if record.status != "live":
            why = record.log[-1].reason if record.status == "cancelled" and record.log else None
            return self._say("ended", id, slice, f"{name} is {record.status}" + (f": {why}" if why else ""))
        if self._is_running(record):
            return self._running(record, name, slice)
        if record.paused:
            return self._say("paused", id, slice, f"{name} is paused")
        if waiting := parents.unfinished(record, self._records):
            first = min(waiting, key=lambda id: id in self._records and self._records[id].status == "live")
            more = f" and {len(waiting) - 1:,} more" if len(waiting) > 1 else ""
            self._say("upstream", id, slice, f"{name} waits for job {first!r}{more}")
            return first, None
        if record.current.due > self._now and (journal := journals.find(record)) and _waits_as_planned(journal):
            return self._suspended(record, name, slice, journal)
        if record.current.due > self._now:
            return self._not_yet(record, name, slice, record.current.due)
        return self._due(record, name, slice)

    def _slice(self, record: Record, span: Span) -> Next:
        id, slice, now = record.id, span.first, self._now
        name = f"Slice {utc_text(slice)} of {id!r}"
        if span.kind in _ENDINGS:
            return self._say("ended", id, slice, f"{name} {_ENDINGS[span.kind]}")
        if span.kind == "running" and self._is_running(record):
            return self._running(record, name, slice)
        if record.status == "cancelled":
            return self._say("ended", id, slice, f"{name} will not run: the task is cancelled")
        if span.kind == "failed":
            return self._say(
                "failed", id, slice, f"{name} is on the failed list until it is retried{self._error(record, slice)}"
            )
        if record.paused and span.kind != "trigger":
            return self._say("paused", id, slice, f"{name} does not run while the task is paused")
        if span.kind == "coming" and (due := turns.due_time(record, slice)) > now:
            self._not_yet(record, name, slice, due)
            unknown = {id: parts for id, parts in self._holding(record, span).items() if not parts}
            return self._held(record, name, slice, unknown) if unknown else None
        if span.kind != "trigger" and not span.is_extra and (holding := self._holding(record, span)):
            return self._held(record, name, slice, holding)
        if span.due > now and (journal := journals.find(record, slice, span.generation)) and _waits_as_planned(journal):
            return self._suspended(record, name, slice, journal)
        if span.kind == "owed" and span.attempts:
            return self._not_yet(record, name, slice, record.wake if not record.lease else None)
        if (ready := turns.ready_time(record, span)) > now:
            return self._not_yet(record, name, slice, ready)
        if (earlier := self._ahead_of(record, span)) is not None:
            self._say("busy", id, slice, f"{name} waits for the task's slice {utc_text(earlier)}")
            return id, earlier
        return self._due(record, name, slice)

    def _holding(self, record: Record, span: Span) -> dict[str, list[Span]]:
        """The inputs that hold a slice, by task. The list of an unknown task is empty."""
        found: dict[str, list[Span]] = {}
        for id in record.definition.after:
            if (upstream := inputs.usable(self._records.get(id))) is None:
                found[id] = []
                continue
            line = timeline.timeline(upstream)
            bounds = [(part.first, part.last) for part in inputs.inputs_of(record, line, span.first, span.schedule)]
            if parts := [part for other in inputs.unsettled(record, upstream, line) for part in other.split(bounds)[0]]:
                found[id] = parts
        return found

    def _held(self, record: Record, name: str, slice: int, holding: dict[str, list[Span]]) -> Next:
        # An input that needs a person explains more than one that is merely on its way.
        id = max(holding, key=lambda id: max(map(_severity, holding[id]), default=4))
        count = sum(slice_count(part) or 1 for part in holding[id])
        what = f"{count:,} slice{'s' * (count > 1)} of {id!r}" if count else repr(id)
        more = f", and for {len(holding) - 1:,} more of the tasks that it is after" if len(holding) > 1 else ""
        self._say("upstream", record.id, slice, f"{name} waits for {what}{more}")
        if not count:
            return self._say("unknown_task", id, None, f"No recurring task has the id {id!r}")
        return id, max(holding[id], key=_severity).first

    def _ahead_of(self, record: Record, span: Span) -> int | None:
        """Another slice of the task that must end first."""
        if record.current and record.current.slice != span.first and self._is_running(record):
            return record.current.slice
        if span.kind in ("trigger", "retry") or (span.generation and not record.definition.ordered):
            return None
        for other in timeline.between(list(record.spans), -FOREVER, span.first - 1):
            is_snoozing = other.kind == "missed" and not other.held and turns.ready_time(record, other) > self._now
            if is_snoozing or (record.definition.ordered and other.kind in ("owed", "missed")):
                return other.first
        return None

    def _span_at(self, record: Record, slice: int | None) -> Span:
        """By default the oldest slice that is owed, else one that has failed, else the next, else the last."""
        line = [*(span for span in timeline.open_spans(record) if span.is_extra), *timeline.timeline(record)]
        if slice is None:
            ranks = {"coming": 3, "failed": 2} | dict.fromkeys(_ENDINGS, 4) | {"outside": 5}
            if turns.overdue(record, self._now) and record.status == "live":
                ranks["coming"] = 1
            span = min(
                line, key=lambda span: (ranks.get(span.kind, 0), -span.last if span.kind in _ENDINGS else span.first)
            )
            slice = span.last if span.kind in _ENDINGS else span.first
            if abs(slice) == FOREVER:
                slice = timeline.schedule_of(record).before(self._now) or self._now
            return spans.single(span, slice)
        if found := timeline.between(line, slice, slice):
            return found[0]
        following = timeline.slice_after(timeline.timeline(record), slice)
        hint = "" if following == FOREVER else f"; the next is {utc_text(following)}"
        raise ValueError(f"{utc_text(slice)} is not a slice of task {record.id!r}{hint}")

    def _is_running(self, record: Record) -> bool:
        return record.lease is not None and record.lease.expiry > self._now

    def _running(self, record: Record, name: str, slice: int) -> Next:
        assert record.lease is not None and record.current is not None
        text = f"{name} is running on node {record.lease.node}, in attempt {record.current.count}"
        return self._say("running", record.id, slice, text)

    def _suspended(self, record: Record, name: str, slice: int, journal: Journal) -> Next:
        wait = journal.suspension
        assert wait is not None
        until = "" if wait.until == UNTIL_WOKEN else f" until {utc_text(wait.until)}"
        if wait.kind == "sleep":
            return self._say("sleeping", record.id, slice, f"{name} sleeps in step {wait.step!r}{until}")
        if wait.kind == "receive":
            signals = " or ".join(map(repr, wait.signals))
            return self._say(
                "signal", record.id, slice, f"{name} waits in step {wait.step!r} for the signal {signals}{until}"
            )
        ids = [id for call in journal.calls for id in children.pending(record.id, call)]
        total = sum(call.count for call in journal.calls)
        what = "its child" if total == 1 else f"{len(ids):,} of its {total:,} children"
        self._say("children", record.id, slice, f"{name} waits in step {wait.step!r} for {what}")
        self._records |= self._store.read(ids[:1])
        return (ids[0], None) if ids else None

    def _not_yet(self, record: Record, name: str, slice: int, due: int | None) -> Next:
        when = "in the task's next turn" if due is None else f"at {utc_text(due)}"
        if error := self._error(record, slice):
            return self._say("failed", record.id, slice, f"{name} is tried again {when}{error}")
        return self._say("not_due", record.id, slice, f"{name} is due {when}")

    def _due(self, record: Record, name: str, slice: int) -> Next:
        kind, why = self._waiting.why(record)
        return self._say(kind, record.id, slice, f"{name} is due, {why}")

    def _error(self, record: Record, slice: int) -> str:
        """How the slice's last attempt failed, if it did."""
        holder = next((span for span in record.spans if span.holds(slice)), None)
        if not (record.is_job or (holder and (holder.attempts or holder.due))):
            return ""
        lines = islice(walk_ledger(self._store, record, self._now), _LINES_SEARCHED)
        if (last := next((entry for entry, _ in lines if entry.slice == slice), None)) is None:
            return "" if record.is_job or not (holder and holder.attempts) else ". Its last attempt failed"
        return f". It failed with {last.error.strip().splitlines()[-1][:300]}" if last.error else ""

    def _say(self, kind: ReasonKind, id: str, slice: int | None, text: str) -> Next:
        self._reasons.append(Reason(kind, f"{text}.", id, optional_datetime(slice)))
        return None


def _waits_as_planned(journal: Journal) -> bool:
    """A plain step waits only for its retry, which is explained as a failure is."""
    return journal.suspension is not None and journal.suspension.kind != "step"


def _severity(span: Span) -> int:
    return {"failed": 3, "skipped": 3, "unknown": 3, "owed": 2, "retry": 2}.get(span.kind, int(span.held))
