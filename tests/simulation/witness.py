"""Sees each write to a task the moment Cassandra applies it, and each run. From those it keeps the history."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from taskservice.engine.context import skew_bound
from taskservice.model import pages, runs
from taskservice.model.codec import decode
from taskservice.model.registration import Request
from taskservice.timing.times import SECOND
from tests.checker import Committed, Ended, Excused, Leased, Owed, Scheduled, Started, Violation

from .lineage import Lineage

AGAIN = ("committed_twice", "repeated", "replayed_out_of_order")
_CALLS_REMEMBERED = 4  # a record keeps the signatures of this many


@dataclass(eq=False)
class Call:
    """One call by a user. Its writes carry it, however late they arrive."""

    kind: str
    now: int
    requests: dict[str, Request] = field(default_factory=dict)
    applied: list[str] = field(default_factory=list)
    began: int = 0  # by true time
    argument: str | None = None  # the key of a signal, or the step to run again from


class Witness:
    def __init__(self, world, queues, lease, trusts_clocks, graphs=False):
        self._world = world
        self._lease = lease
        self._queues = queues
        self._events = []
        self.schedules = defaultdict(list)
        self._highest = defaultdict(int)  # the last slice of each task that was being attempted or in its ledger
        self._running = {}
        self._ever_leased = set()
        self._triggered = set()
        self._purged = {}
        self._pages = {}  # every child row that has been written, by key
        self._created_at = {}
        self._unhooked = {}  # failed jobs whose `on_error` has yet to return, with the token of the last run
        self._stopped = set()  # claims, by task and token, whose pause or cancel has returned
        self._last_calls = defaultdict(lambda: deque(maxlen=_CALLS_REMEMBERED))
        self.records = {}
        self.ledgers = defaultdict(list)
        self.acknowledged = set()
        self.must_be_listed = set()  # acknowledged, and not purged since
        self.violations = []
        self.changed_at = world.now
        self.runs = self.steps = 0
        self.unfinished_schedules = 0
        self.trusts_clocks = trusts_clocks
        self.lineage = Lineage(world, self) if graphs else None
        self.limits = None

    def add(self, event):
        self._events.append(event)

    def report(self, verdict, task, detail):
        self._world.say("witness", f"VIOLATION {verdict}: {task}: {detail}")
        self.violations.append(Violation(verdict, task, 0, detail))

    def history(self):
        owed = []
        for id, record in self.records.items():
            if not record.paused:  # `Lineage` checks that these have a cause
                owed += [Owed(id, span.first, span.last) for span in record.spans if span.held]
                is_held_job = record.is_job and runs.is_held(record)
                owed += [Owed(id, record.current.slice, record.current.slice)] if is_held_job else []
            else:
                owed += [Owed(id, span.first, span.last) for span in record.spans]
                owed += [Owed(id, record.current.slice, record.current.slice)] if record.current else []
                owed += [Owed(id, record.next, record.definition.until)] if record.next else []
        promised = [schedule for id in sorted(self.acknowledged) for schedule in self.schedules[id]]
        return [*promised, *self._events, *owed]

    def acknowledge(self, id):
        self.acknowledged.add(id)
        self.must_be_listed.add(id)
        if self.limits:
            self.limits.acknowledge(id)
        if not self.schedules[id]:
            self.report("lost", id, "it was acknowledged and never stored")

    def is_remembered(self, call, id):
        """Whether the call changed the task, and so recently that its caller can find that out."""
        return call in self._last_calls[id]

    def stopped(self, record):
        """A pause or a cancel has returned, and this is the record that it left."""
        if record.lease and runs.is_stopped(record) and self.trusts_clocks:
            self._stopped.add((record.id, record.lease.token))

    def entered(self, run, clock):
        id = run._state.record.id
        if self.limits:
            self._world.say("witness", f"{id} enters its handler")
            self.limits.on_start(run._state.record, clock)
        if (id, run.token) in self._stopped and runs.is_stopped(self.records[id]):
            self.report("started_after_stop", id, "it started after a pause or a cancel had returned")

    def started(self, process, run, clock):
        now, record = self._world.now, run._state.record
        self.runs += 1
        self._running[run] = process
        self.add(Started(record.id, run._state.attempt.slice, run.token, process.name, now, clock))
        self._world.say(process.name, f"starts {record.id} {self._shown(run._state.attempt.slice)} token {run.token}")
        self._note_leases(record)

    def ended(self, run, ok):
        self._note_leases(run._state.record)
        process = self._running.pop(run)
        self.add(Ended(run._state.record.id, run.token, self._world.now, ok))
        self._world.say(process.name, f"ends {run._state.record.id} token {run.token}{'' if ok else ', not ok'}")

    def hook_returned(self, run):
        if self._unhooked.get(run.task.id) == run.token:
            del self._unhooked[run.task.id]

    def check_hooks(self):
        for id in self._unhooked:
            self.report("unhooked", id, "it is on the failed list, and no call of on_error has returned for that")

    def on_change(self, table, old_row, row, call):
        if table != "tasks" or not (row or old_row):
            return
        if b"\xff" in (row or old_row)["id"]:
            self._pages.update([(row["rev"], row["record"])] if row else [])
            return
        self.changed_at = self._world.now
        id = (row or old_row)["id"].decode()
        if row and decode(id, row["rev"], row["record"]).status == "marker":
            return
        old = self.records.get(id)
        if row is None:
            self._on_purge(self.records.pop(id))
            return
        new = self.records[id] = decode(id, row["rev"], row["record"])
        pages.make_whole(new, {page.key: pages.decode_page(page, self._pages[page.key]) for page in new.pages})
        if self._world.trace:
            self._world.say("cassandra", self._summary(new, old))
        if new.status == "corrupt":
            self.report("corrupt", id, str(new.log[-1].error))
        if new.status != "failed":
            self._unhooked.pop(id, None)
        elif old.status != "failed" and self._queues[new.queue].on_error:
            self._unhooked[id] = old.lease.token
        if call:
            if call.kind != "schedule" and self.is_remembered(call, id):
                self.report("applied_twice", id, f"one call of {call.kind} changed it twice")
            call.applied.append(id)
            self._last_calls[id].append(call)
            self._on_call(old, new, call)
        if new.lease and not (old and old.lease and old.lease.token == new.lease.token):
            self._on_lease(old, new)
        for line in new.logged_since(old):
            self.ledgers[id].append(line)
            final = line.reason == "moved to the failed list"
            self.add(Committed(id, line.slice, line.outcome, line.token, line.last, final))
            self._highest[id] = max(self._highest[id], line.last or line.slice)
        if self.lineage:
            self.lineage.on_write(old, new)
        if self.limits:
            self.limits.on_write(new)

    def _note_leases(self, task):
        leased = [run for run, host in self._running.items() if host.alive and not run._state.should_stop()]
        self._events += [
            Leased(task.id, run.token, self._world.now) for run in leased if run._state.record.id == task.id
        ]
        # A run counts in the queue and the group that it started in, even if a deploy has moved its task since.
        started = [run._record for run in leased]
        at_once, limit = sum(record.queue == task.queue for record in started), self._queues[task.queue].max_concurrency
        if limit and at_once > limit and self.trusts_clocks:
            self.report("over_limit", task.id, f"{at_once} runs hold valid leases, and max_concurrency is {limit}")
        if self.limits:
            self.limits.check_overlap(task, started)

    def _on_purge(self, record):
        self._world.say("cassandra", f"{record.id} is purged")
        self._purged[record.id] = record
        self._unhooked.pop(record.id, None)
        self.must_be_listed.discard(record.id)
        self._ever_leased.discard(record.id)
        self._last_calls[record.id].clear()
        del self.ledgers[record.id][:]
        if record.status == "live":
            self.report("lost", record.id, "it was purged while it was live")
        elif record.status == "cancelled" and record.lease:
            # Its node died, and the whole ledger expired before another node could add this line.
            self.add(Committed(record.id, record.current.slice, "cancelled", None))

    def _on_lease(self, old, new):
        self._ever_leased.add(new.id)
        self._highest[new.id] = max(self._highest[new.id], new.current.slice)
        is_trigger = (new.id, new.current.slice) in self._triggered
        if old.status != "live" or (old.paused and not is_trigger):
            self.report("ran_while_stopped", new.id, "it was leased while paused or ended")

    def _on_call(self, old, new, call):
        id, schedules = new.id, self.schedules[new.id]
        request = call.requests.get(id)
        if old is None:
            self._on_creation(new, call)
        elif self._ends_lease_by_wrong_clock(old, new, call):
            self.add(Excused(id, ("overlapped", "repeated"), old.current.slice, old.current.slice))
        if old and old.replacement and not new.replacement and call.kind == "cancel":
            # A replacement that was still waiting for a run to end goes with it, and has no line in the ledger.
            self.add(Committed(id, old.replacement.time, "cancelled", None))
        if old and new.replacement and new.replacement != old.replacement:
            schedules[:] = [Scheduled(id, request.time)]
        elif new.is_job:
            request = None if new.definition.debounce else request  # another request may have moved it
            if old is None or (new.status == "live" and old.current.slice != new.current.slice):
                if old:
                    schedules.pop()
                schedules.append(Scheduled(id, request.time if request else new.current.slice))
        elif old is None or (old.status == "cancelled" and new.status != "cancelled"):
            self._begin(new, max(call.now, request.time) if old and old.latest else request.time, old)
            self.add(Excused(id, AGAIN, last=self._highest[id]))
        elif new.status == "cancelled":
            self._end(old, call.now)
        elif new.definition.schedule != old.definition.schedule:
            self._end(old, call.now)
            self._begin(new, max(call.now, request.time), old)
        # A held slice, and one that is retried early, leave their turn.
        has_no_turns = new.definition.after or (new.definition.retry and not new.is_job)
        if call.kind in ("trigger", "trigger_slice", "backfill", "retry") or has_no_turns:
            self.add(Excused(id, ("replayed_out_of_order",)))
        for span in new.spans:
            if call.kind.startswith("trigger") and span.kind == "trigger":
                self._triggered.update((id, slice) for slice in (span.first, span.last))
            if call.kind == "backfill" and span.generation == new.rev:
                self.add(Excused(id, AGAIN, span.first, span.last))

    def _ends_lease_by_wrong_clock(self, old, new, call):
        """A caller takes a lease for expired by its own clock. Past the skew bound, the guarantees allow an overlap."""
        if old.lease is None or new.lease is not None or self.trusts_clocks:
            return False
        return self._world.now + skew_bound(self._lease) < old.lease.expiry <= call.now

    def _on_creation(self, new, call):
        created_at, self._created_at[new.id] = self._created_at.get(new.id), self._world.now
        if purged := self._purged.get(new.id):
            has_finished = purged.is_job and purged.status != "failed" and purged.scheduled_for is not None
            if has_finished and purged.scheduled_for == new.scheduled_for and call.began > created_at:
                self.report("finished_again", new.id, "it had finished, and the same call has stored it again")
            # The id is free again, so this is a new task, even if it comes from a call that stalled for that long.
            stale = ("token_out_of_order", "overlapped") if new.rev <= purged.rev or not self.trusts_clocks else ()
            self.add(Excused(new.id, AGAIN + stale))
        elif key := new.definition.unique_key:
            for other in self.records.values():
                untouched = other.status == "live" and other.id not in self._ever_leased
                if other is not new and untouched and (other.queue, other.definition.unique_key) == (new.queue, key):
                    self.report("key_taken", new.id, f"{other.id} has the same unique key and has never started")

    def _begin(self, record, after, old):
        step, definition = record.definition.schedule.step, record.definition
        first = (max(after, (old and old.latest) or 0) // step + 1) * step
        self.schedules[record.id].append(Scheduled(record.id, first, step, definition.until, definition.ordered))

    def _end(self, record, time):
        """A call that stalled may apply after nodes have taken slices that are later than its own time."""
        schedules = self.schedules[record.id]
        schedules[-1] = replace(schedules[-1], last=min(schedules[-1].last, max(time, record.latest or 0)))

    def _shown(self, time):
        return time and f"@{(time - self._world.start) / SECOND:g}"

    def _summary(self, record, old):
        shown = self._shown
        parts = [f"{record.id} is {record.state}{' and paused' * record.paused}, rev {record.rev}"]
        parts += [f"{record.queue}/{record.handler}, wakes {shown(record.wake)}"]
        parts += [f"{record.lease.node} holds {shown(record.current.slice)}"] if record.lease else []
        parts += [
            f"{'held ' * span.held}{span.kind} {shown(span.first)} to {shown(span.last)}" for span in record.spans
        ]
        parts += [f"ledger: {shown(line.slice)} {line.outcome}" for line in record.logged_since(old)]
        parts += [f"after {', '.join(record.definition.after)}"] if record.definition.after else []
        parts += [f"notice {record.pipeline.notice}"] if record.pipeline and record.pipeline.notice else []
        return "; ".join(parts)
