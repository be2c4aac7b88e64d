"""A scripted pipeline. A run reads as "hours@14:00", with "!" if it failed."""

from collections import Counter

from taskservice import Task
from taskservice.api.ranges import total_slices
from taskservice.service import components
from taskservice.service.periods import Period
from tests.service.schedules.support import hhmm
from tests.support import at


class Graph:
    def __init__(self, service, clock):
        self.service, self.clock = service, clock
        self.runs, self.tried = [], []
        self.failures = Counter()
        self.during = {}  # what to do, once, in the middle of a run
        service.handler("work")(self)

    def __call__(self, run):
        name = f"{run.task.id}@{hhmm(run.time_slice)}"
        fails = self.failures[name] > 0
        self.failures[name] -= fails
        self.runs.append(run)
        self.tried.append(name + "!" * fails)
        if name in self.during:
            self.during.pop(name)(run)
        if fails:
            raise RuntimeError(f"{name} went wrong")

    def add(self, id, minutes=None, start="13:00", **options):
        task = Task("work", id=id, interval=minutes and minutes * 60, **options)
        return self.service.schedule_task(at(start), task).run()

    def thirds_and_hours(self, **options):
        """ "m" every 20 minutes, and "h" every hour after it."""
        self.add("m", 20, **options.pop("m", {}))
        self.add("h", 60, after=["m"], **options)

    def go_to(self, clock_time, day=1):
        self.clock.advance(at(clock_time, day) - self.clock.now())

    def tick(self, clock_time=None, day=1, of=""):
        """What one tick tries, of the tasks whose ids start with `of`."""
        if clock_time:
            self.go_to(clock_time, day)
        seen = len(self.tried)
        self.service.tick()
        return " ".join(name for name in self.tried[seen:] if name.startswith(of))

    def last(self, id):
        return next(run for run in reversed(self.runs) if run.task.id == id)

    def missing(self, id):
        found = self.last(id).missing
        return {other: [(hhmm(part.first), hhmm(part.last)) for part in parts] for other, parts in found.items()}

    def why(self, id, slice=None):
        reasons = self.service.explain(id, slice and at(slice)).reasons
        return [(reason.kind, reason.task_id, hhmm(reason.time_slice)) for reason in reasons]


def backfill_as_previewed(graph, ids, start, end):
    """Backfills the tasks and ticks. Returns what was tried, having checked it against the preview."""
    seen = len(graph.runs)
    preview = components(graph.service).admin.preview_backfills(ids, Period.touching(at(start), at(end)))
    for id in ids:
        assert graph.service.backfill(id, at(start), at(end))
    tried = graph.tick()
    assert {id: total_slices(effect.slices) for id, effect in preview.downstream.items()} == Counter(
        run.task.id for run in graph.runs[seen:]
    )
    assert not any(effect.waiting for effect in preview.downstream.values())
    return tried
