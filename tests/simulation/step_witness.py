"""The witness of durable steps. It keeps a diary for each job and slice, and follows every child and child row."""

from collections import Counter, defaultdict

from taskservice.engine.context import skew_bound
from taskservice.model import journals
from taskservice.model.step_records import ChildOutcome, Signal, decode_row
from taskservice.timing.times import to_datetime
from tests.checker import Excused, Scheduled

from .diaries import Diary
from .witness import AGAIN, Witness


class StepWitness(Witness):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._rows = defaultdict(dict)  # the rows of journals that exist now, by task and key
        self._diaries = {}  # by a job's id, or by a task's id, slice and generation
        self._replacements = {}  # the diaries of jobs that wait for the run which they replace
        self._succeeded = {}  # the latest success of each slice, by task and slice
        self._leases = {}  # the diary of each run, by task and token
        self._signals = defaultdict(list)  # all that were ever stored for an id
        self._children = {}  # ids, by their caller's id, journal, step and index
        self._payloads = {}  # the id of the child with each
        self._bad_endings = Counter()  # of each child, less those that its caller has been told of
        self._results = set()  # the children that have succeeded
        self._unwanted = {}  # live children that are to be cancelled, and their callers
        self._revived = set()  # children that a user has run again, for which no caller need be waiting

    def step_names(self, id):
        return list(self._diaries[id].steps)

    def step_began(self, run, name, undoes):
        diary = self._diary_of(run)
        self._world.say("witness", f"{run.task.id} begins {name} under token {run.token}")
        self.steps += 1
        if (step := diary.steps.get(name)) and step.ended and step.revision < run.token:
            verdict = "step_repeated" if step.stored.status == "succeeded" else "failure_reopened"
            self.report(verdict, run.task.id, f"{name} had {step.stored.status} before this lease, and began again")
        if undoes in diary.steps:
            diary.steps[undoes].is_undone = True

    def returned(self, run, name, value):
        self._check_seen(run, name, "succeeded", value)

    def raised(self, run, name):
        self._check_seen(run, name, "failed", None)
        for step in self._diary_of(run).steps.values():
            if step.stored.status == "failed":  # what the handler does about one failure may concern them all
                step.raised_in.add(run.token)

    def signal_acknowledged(self, id, name, value, key):
        stored = self._signals[id]
        if (name, b"%d" % value, key) not in stored and not (key and (name, key) in [(n, k) for n, _, k in stored]):
            self.report("signal_lost", id, f"{name} {value} was acknowledged and never stored")

    def awaited_signals(self):
        """For a cluster at rest: each job that waits for a signal which has not been sent, and that signal."""
        awaited = []
        for id, record in self.records.items():
            if record.is_job and record.status == "live" and (journal := journals.find(record)) and journal.suspension:
                step = self._diaries[id].steps[journal.suspension.step].stored
                awaited += [(id, step.signal)] if step.kind == "receive" and not record.paused else []
        return awaited

    def check_at_rest(self):
        for id, record in self.records.items():
            if record.status == "live" and not record.paused:
                self.report("never_ends", id, "it is live, and nothing is left that could wake it")
        for id, rows in self._rows.items():
            kept = self.records[id].journals if id in self.records else ()
            if left := len(rows) - sum(journal.rows for journal in kept if not journal.has_succeeded):
                self.report("row_left", id, f"{left} child rows belong to no steps that are still needed")

    def check_listed_steps(self, service):
        """What a client reads must be what the diaries say."""
        listed = {(id, None): self._diaries[id] for id, record in self.records.items() if record.is_job}
        for (id, slice), diary in (listed | self._succeeded).items():
            if slice and any(journal.slice == slice for journal in self.records[id].journals):
                continue  # a backfill of it has failed, and those steps are listed instead
            found = [(step.name, step.status) for step in service.page(id, slice and to_datetime(slice), 1000, None)]
            if found != [(name, step.stored.status) for name, step in diary.steps.items()]:
                self.report("steps_lost", id, f"its steps are listed as {found}")
            if slice is None and service.unread_signals(id) != [sent.signal for sent in diary.unread()]:
                self.report("signal_lost", id, "its unread signals are not those that were sent and not read")

    def on_change(self, table, old_row, row, call):
        if table != "tasks" or not (row or old_row):
            return
        id, is_child_row, _ = (row or old_row)["id"].partition(b"\xff")
        id = id.decode()
        if is_child_row and (key := (row or old_row)["rev"]) < 0:
            self._rows[id].update({key: row["record"]}) if row else self._rows[id].pop(key)
            return
        # A call goes on to tell callers and to cancel children. Those writes are not what the user asked for.
        if call and (id in call.applied or (call.applied and call.kind != "schedule")) and call.kind != "send":
            call = None
        old = self.records.get(id)
        super().on_change(table, old_row, row, call)
        if (new := self.records.get(id)) is not None and new is not old:
            self._on_job(old, new, call) if new.is_job else self._on_schedule(old, new)

    def _on_call(self, old, new, call):
        if not new.is_job:
            super()._on_call(old, new, call)
        elif old is None:
            self._on_creation(new, call)

    def _on_job(self, old, new, call):
        id = new.id
        if new.status == "live":
            self.schedules[id] = [Scheduled(id, new.current.slice)]
        if old and (new.rank != old.rank or (old.status, new.status) == ("cancelled", "live")):
            self.add(Excused(id, AGAIN))
        if call and id in call.requests:
            self._replacements.pop(id, None)
        is_fresh = old and new.rank != old.rank and not (call and call.kind == "rewind")
        if old is None:
            self._diaries[id] = Diary()
        elif new.rank != old.rank:
            before = self._diaries[id]
            self._diaries[id] = self._replacements.get(id, Diary()) if is_fresh else before.rewound(call.argument)
            if old.status != "cancelled":
                self._give_up_children(old, journals.find(old), before, spared=self._diaries[id].steps)
        if new.replacement:
            waiting = journals.find(new, generation=journals.REPLACEMENT)
            self._read_journal(new, waiting, self._replacements.setdefault(id, Diary()), call)
        else:
            self._replacements.pop(id, None)
        self._read_journal(new, journals.find(new), self._diaries[id], call)
        if is_fresh and self._diaries[id].steps:
            self.report("steps_inherited", id, "it has the steps of the job that it replaces")
        if _gives_up_children(old, new) and new.rank == old.rank:
            self._give_up_children(old, journals.find(old), self._diaries[id])
        if new.lease:
            self._leases.setdefault((id, new.lease.token), self._diaries[id])
        if new.caller:
            self._on_child(old, new, call)
        self._check_unwanted(new)

    def _on_schedule(self, old, new):
        id = new.id
        for line in new.logged_since(old):
            if line.outcome == "succeeded":
                self._succeeded[id, line.slice] = self._diaries.pop((id, line.slice, old.current.generation))
            elif line.outcome == "failed" and (line.reason or "").startswith("step "):
                self.add(Excused(id, ("replayed_out_of_order",)))  # a step's own retry takes no turn
        for journal in new.journals:
            if not journal.has_succeeded:
                diary = self._diaries.setdefault((id, journal.slice, journal.generation), Diary())
                self._read_journal(new, journal, diary, None)
                if _gives_up_children(old, new):
                    self._give_up_children(old, journal, diary)
        if new.lease:
            work = id, new.current.slice, new.current.generation
            self._leases.setdefault((id, new.lease.token), self._diaries.setdefault(work, Diary()))
        self._check_unwanted(new)

    def _read_journal(self, record, journal, diary, call):
        id, rows = record.id, self._rows[record.id]
        keys = journals.row_keys(journal) if journal else ()
        if any(key not in rows for key in keys):
            self.report("row_missing", id, "its steps name a child row that does not exist")
            return
        entries = [entry for key in keys for entry in decode_row(rows[key])] + list(journal.tail if journal else ())
        if (news := diary.news(entries)) is None:
            self.report("steps_lost", id, "some of its stored steps or signals are gone")
            return
        key = call and call.argument
        for entry in news:
            self._world.say("cassandra", f"{id} stores {_without_traceback(entry)}")
            for verdict, detail in diary.add(entry, record, self._world.now, skew_bound(self._lease), key):
                self.report(verdict, id, detail)
            if isinstance(entry, Signal):
                self._signals[id].append((entry.name, entry.value, key))
            elif isinstance(entry, ChildOutcome):
                self._check_outcome(record, journal, entry)
        if record.status == "live" and journal and journal.suspension and diary.can_go_on(journal.suspension.step):
            self.report("wake_up_lost", id, f"it is suspended at {journal.suspension.step}, which could go on")

    def _check_seen(self, run, name, status, value):
        """A handler goes past a step only with what is stored. A stale run may hold an outcome that was reopened."""
        step, record = self._diary_of(run).steps.get(name), self.records.get(run.task.id)
        is_stale = not (record and record.lease and record.lease.token == run.token)
        if status == "failed" and is_stale:
            return
        stored = step and step.ended and (step.stored.status, step.value if status == "succeeded" else None)
        if stored != (status, value):
            self.report("wrong_result", run.task.id, f"{name} gave {status, value}, and {stored} is stored")

    def _diary_of(self, run):
        return self._leases[run.task.id, run.token]

    def _on_child(self, old, new, call):
        id, caller = new.id, new.caller
        if old is None:
            self._children[caller.id, caller.stamp, caller.step, caller.index] = id
            # A caller that is purged and stored again has the same key, and is new work.
            first = self._payloads.setdefault((new.payload, self._created_at.get(caller.id)), id)
            if first != id or id in self._results:
                self.report("child_twice", id, f"{first} was enqueued for the same call")
        elif old.status != "live" and new.status == "live":
            if call:
                self._revived.add(id)
            elif old.status == "completed":
                self.report("child_twice", id, "it had succeeded, and is live again")
        elif new.status == "completed":
            self._results.add(id)
        elif old.status == "live" and new.status != "live":
            self._bad_endings[id] += 1
        if new.status != "live" or (old and old.caller.round != caller.round):
            self._unwanted.pop(id, None)

    def _check_outcome(self, record, journal, outcome):
        id = self._children.get((record.id, journal.stamp, outcome.step, outcome.index))
        if outcome.error is None:
            is_true = id in self._results and outcome.result == f'"{id}"'.encode()
        else:
            self._bad_endings[id] -= 1
            is_true = self._bad_endings[id] >= 0
        if not is_true:
            self.report("wrong_outcome", record.id, f"it is told of an ending that its child {id} has not had")

    def _give_up_children(self, record, journal, diary, spared=()):
        for name, step in diary.steps.items():
            for index in range(0 if name in spared else step.stored.children):
                child = self.records.get(self._children.get((record.id, journal.stamp, step.stored.number, index)))
                if child and child.status == "live" and index not in step.outcomes and child.id not in self._revived:
                    self._unwanted[child.id] = record.id

    def _check_unwanted(self, record):
        """Until its children are cancelled, a caller must say so and wake, in case the process at work on it dies."""
        if not record.abandoned or record.wake is None:
            for child in [child for child, caller in self._unwanted.items() if caller == record.id]:
                self.report("orphaned", child, f"{record.id} has given it up, and nothing will cancel it")


def _gives_up_children(old, new):
    """At a cancel, and again when the run that was cancelled loses its lease: until then it may store more."""
    if new.status != "cancelled":
        return False
    return old.status != "cancelled" or bool(old.lease and not new.lease)


def _without_traceback(entry):
    return repr(entry).replace(repr(getattr(entry, "error", None) or "..."), "...")
