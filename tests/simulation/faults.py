"""What goes wrong, and when."""

from collections import Counter

from greenlet import getcurrent

from taskservice.stores.cassandra.cql import Query
from taskservice.timing.times import HOUR, SECOND
from tests.checker import Fault

from .tables import plan_of
from .themes import PROCESS

_OFTEN_RUN = [
    query for query in Query if query.name.endswith(("TASK", "TASKS", "SLICE", "AGENDA", "SEAL", "ADD_TO_LISTING"))
]
_WEIGHTS = {Query.READ_AGENDA: 0.1, Query.READ_SHARED: 0.3, Query.DELETE_TASK: 4}
_TASK_WRITES = (Query.CREATE_TASK, Query.UPDATE_TASK)


class Faults:
    def __init__(self, world, theme, lease, witness):
        self._world = world
        self._theme = theme
        self._lease = lease
        self._witness = witness
        self._wrong_since = {}  # processes whose clocks are beyond the skew bound
        self._second_blows = set()
        self._reads = Counter()
        random = world.random
        aim = [Query[name] for name in theme.aim] or _OFTEN_RUN
        self._rates = dict.fromkeys(Query, 0.002)
        for query in random.sample(aim, min(len(aim), 3)):
            self._rates[query] = 0.35 if theme.clients_only else random.uniform(0.03, 0.2) * _WEIGHTS.get(query, 1)
        self._fates = theme.fates
        if len(theme.fates) > 4:
            self._fates = random.sample(theme.fates, random.randint(1, len(theme.fates)))
        self.latency = random.choice([1000, 4000, 20_000])
        self.active = True
        self.count = 0

    def before(self, process, query):
        """The fate of a request, after whatever befalls its sender first."""
        world = self._world
        if (process, query) in self._second_blows:
            return self._second_blow(process, query)
        if not (self.active and self._fates and world.random.random() < self._rates[query]):
            return None
        if self._theme.clients_only and not _is_placing_client(process):
            return None
        fate = world.random.choice(self._fates)
        if fate != "crash":
            self._second_blows.update((process, Query[name]) for name in world.random.choice(self._theme.second_blows))
        if fate in PROCESS:
            if world.chance(0.2 if self._theme.clients_only and fate == "freeze" else 0.5):
                return fate
            self.strike(process, fate)
            return self._second_blow(process, query) if (process, query) in self._second_blows else None
        self._record(process, fate, SECOND)
        return "refused" if plan_of(query).verb == "SELECT" else fate

    def note_reads(self, process, rows):
        """A wrong hint that is never corrected loses no task, but its node reads the record again and again."""
        for key, rev, _ in rows if (most := self._theme.most_rereads) else ():
            read = process, key, rev, self._world.now // SECOND
            self._reads[read] += 1
            if self._reads[read] == most + 1:
                self._witness.report("spinning", key.decode(), f"{process.name} read it over {most} times in a second")

    def _second_blow(self, process, query):
        """Some safeguards cover for one another, so it takes two faults to test one."""
        self._second_blows.discard((process, query))
        if query in _TASK_WRITES:
            return "crash"
        self.hit(process, "freeze", int(min(self._theme.stall[1], 8) * SECOND))
        process.sleep(0)
        return None

    def strike(self, process, kind):
        """Hit the calling thread's process, here and now."""
        self.hit(process, kind)
        process.sleep(0)

    def around_handler(self, process):
        if self.active and self._theme.events and self._world.chance(0.15 if self._theme.has_wrong_clocks else 0.06):
            kind = self._world.random.choice(self._theme.events)
            if kind in ("crash", "freeze", "step", "jump"):
                self.strike(process, kind)

    def hit(self, process, kind, duration=None):
        world = self._world
        if kind == "crash":
            process.alive = False
            self._record(process, kind, 1000 * HOUR)
        elif kind == "freeze":
            duration, suspend = duration or self.stall(), duration is None and world.chance(0.3)
            process.freeze(duration, suspend)
            self._record(process, "suspend" if suspend else kind, duration)
        elif kind == "cut off":
            duration = self.stall()
            process.cut_off_until = world.now + duration
            self._record(process, kind, duration + SECOND)
        elif kind == "step":
            self.set_clock(process)
        else:
            size = world.random.choice([world.between(0.3, 2), world.between(2, 8), world.between(60, 8000)])
            process.skew = world.random.choice([size, -size])
            self._wrong_since.setdefault(process, world.now)
            self.count += 1
            world.say(process.name, f"FAULT clock jumps to {process.skew / SECOND:+} s")

    def set_clock(self, process):
        """Any two such clocks are within the skew bound of each other. That is no fault, and excuses nothing."""
        process.skew = self._world.random.choice([-1, 0, 1]) * self._lease // 10
        self._world.say(process.name, f"clock is at {process.skew / SECOND:+} s")
        if (since := self._wrong_since.pop(process, None)) is not None:
            self._witness.add(Fault("clock", since, self._world.now, process.name, skew=True))

    def stall(self):
        return self._world.between(*self._theme.stall)

    def timeout(self):
        return self._world.random.choice([1000, 20_000, self._world.between(0.1, 1)])

    def stop(self):
        self.active = False
        for process in list(self._wrong_since):
            self.set_clock(process)

    def _record(self, process, what, duration):
        world = self._world
        self.count += 1
        world.say(process.name, f"FAULT {what}" + (f" for {duration / SECOND} s" if duration < 100 * HOUR else ""))
        self._witness.add(Fault(what, world.now, world.now + duration, process.name))


def _is_placing_client(process):
    """A pause places nothing, and only sets the stage for a resume."""
    call = getcurrent().call
    return process.name.startswith("client") and not (call and call.kind == "pause")
