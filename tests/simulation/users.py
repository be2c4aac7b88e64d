"""The workload: users who schedule tasks, and change them while they run."""

from greenlet import getcurrent
from msgspec.structs import replace

from taskservice import catalog
from taskservice.errors import StoreError
from taskservice.model import edits
from taskservice.model.edits import Request
from taskservice.model.grid import Grid
from taskservice.model.record import Backoff, Rules
from taskservice.times import SECOND

from .witness import Call

_TRIES = 4


class Users:
    def __init__(self, cluster, duration):
        self._cluster = cluster
        self._world = world = cluster.world
        self._duration = duration
        self._definitions = {}
        self.calls = {}  # those in progress, with their processes
        theme, random = cluster.theme, world.random
        for number in range(random.randint(*theme.schedules)):
            self._later(0.3, self._schedule, [self._recurring(f"every{number}")])
        jobs = [self._job(number) for number in range(random.randint(*theme.jobs))]
        while jobs:
            size = 1 if theme.unique else random.choice([1, 1, 4])
            self._later(0.4 if theme.unique else 0.8, self._schedule, jobs[:size])
            del jobs[:size]
        for _ in range(random.randint(5, 16) if theme.controls else 0):
            self._later(1, self._control, random.choice(theme.controls))

    def _recurring(self, id):
        world, choice = self._world, self._world.random.choice
        rules = Rules(
            Grid(choice([1, 1, 2, 3]) * SECOND),
            catch_up=choice([None, None, None, 1, 0]),
            jitter=choice([0, 0, 0, SECOND // 2]),
            until=world.start + self._duration + SECOND,
            ordered=world.chance(0.35),
            max_attempts=choice([None, None, 3]),
        )
        return self._define(id, rules, world.start + world.between(-3, 1))

    def _job(self, number):
        world, theme = self._world, self._cluster.theme
        retry = Backoff(world.random.randint(0, 4), world.between(0, 1), 1.5, 2 * SECOND, 0.2)
        key = world.random.choice(["a", "a", "b", None]) if theme.unique else None
        time = world.start + int(self._duration * world.random.random())
        generated = key is not None or world.chance(0.5)
        id = f"job-{world.start + number:015x}-{number:014x}" if generated else f"once{number}"
        return self._define(id, Rules(retry=retry, unique_key=key), time, generated)

    def _define(self, id, rules, time, generated=False):
        rank = self._world.start + len(self._definitions)
        queue = "default" if rules.unique_key else self._any_queue()
        request = Request(id, queue, self._any_handler(), rules, b"0", time, rank, True, generated)
        self._definitions[id] = request
        return request

    def _any_queue(self):
        return self._world.random.choice([*self._cluster.queues, *list(self._cluster.queues)[1:] * 2])

    def _any_handler(self):
        return "rare" if self._cluster.theme.rare_handler and self._world.chance(0.5) else "common"

    def _later(self, share, action, *arguments):
        """Somebody makes this call, within the given share of the troubled time."""
        world = self._world
        world.after(int(self._duration * share * world.random.random()), self._begin, _TRIES, action, arguments)

    def _begin(self, tries, action, arguments):
        process = self._cluster.caller()

        def call():
            try:
                action(process, *arguments)
            except StoreError as error:
                self._world.say(process.name, f"the call raises {error!r}")
                if tries > 1 and self._world.chance(0.6):
                    self._begin(tries - 1, action, arguments)
            except Exception as error:
                self._cluster.crashed(process.name, error)
            del self.calls[call]

        self.calls[call] = process
        process.spawn(call)

    def _schedule(self, process, requests):
        witness, world = self._cluster.witness, self._world
        catalog.add_queue_names(process.store, {request.queue for request in requests})
        call = getcurrent().call = Call("schedule", process.micros(), {request.id: request for request in requests})
        # Whoever finds the holder of a unique key unstored stores it.
        call.requests |= {id: request for id, request in self._definitions.items() if request.rules.unique_key}
        world.say(process.name, f"schedules {[request.id for request in requests]}")
        results = catalog.register(process.store, requests, call.now)
        process.poke()
        for request, result in zip(requests, results, strict=True):
            world.say(process.name, f"{request.id} is {'acknowledged' if result else 'a duplicate'}")
            if result:
                witness.acknowledge(request.id)

    def _control(self, process, kind):
        world, witness = self._world, self._cluster.witness
        known = [self._definitions[id] for id in sorted(witness.acknowledged)]
        if kind in ("update", "schedule"):
            known = [request for request in known if not request.generated_id]
        elif kind == "backfill" or (world.chance(0.6) and self._cluster.theme.schedules[0]):
            known = [request for request in known if request.rules.grid]
        if kind == "resume":
            known = [request for request in known if getattr(witness.records.get(request.id), "paused", False)]
        if not known:
            return
        request = world.random.choice(known)
        if kind == "update":
            self._schedule(process, [self._updated(request)])
        elif kind == "schedule":
            self._schedule(process, [replace(request, time=process.micros()) if request.rules.grid else request])
        else:
            self._edit(process, kind, request.id)
            if kind == "pause" and world.chance(0.7):
                process.sleep(world.between(0, 4))
                self._edit(process, "resume", request.id)

    def _updated(self, request):
        world = self._world
        rules = replace(request.rules, version=request.rules.version + 1)
        if rules.grid and world.chance(0.5):
            rules = replace(rules, grid=Grid(world.random.randint(1, 3) * SECOND))
        time = world.now + (0 if rules.grid else world.between(-1, 2))
        updated = replace(request, rules=rules, queue=self._any_queue(), handler=self._any_handler(), time=time)
        self._definitions[request.id] = updated
        return updated

    def _edit(self, process, kind, id):
        """One of the service's controls."""
        witness, now = self._cluster.witness, process.micros()
        recent = now // SECOND * SECOND - self._world.random.randrange(4) * SECOND
        arguments = {"backfill": (recent - 2 * SECOND, recent), "give_up": (recent,)}.get(kind, ())
        call = getcurrent().call = Call(kind, now)
        self._world.say(process.name, f"calls {kind} on {id}")
        edit = getattr(edits, kind)
        changes = process.store.change([id], lambda _, record: record and edit(record, *arguments, now), confirm=True)
        process.poke()
        changed = changes[id].after is not changes[id].before
        self._world.say(process.name, f"{kind} on {id} returns {changed}")
        if changed != bool(call.applied):
            witness.report("misreported", id, f"{kind} returned {changed}, and changed it {len(call.applied)} times")
