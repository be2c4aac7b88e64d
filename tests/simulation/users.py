"""The workload: users who schedule tasks, and change them while they run."""

from functools import partial
from itertools import takewhile

from greenlet import getcurrent
from msgspec.structs import replace

from taskservice.errors import StoreError
from taskservice.model import edits
from taskservice.model.record import Backoff, Definition
from taskservice.model.registration import Request
from taskservice.model.schedule import Schedule
from taskservice.repository import catalog, pipelines, starts
from taskservice.repository.queues import add_queue_names
from taskservice.timing.times import SECOND, to_datetime

from .witness import Call

TRIES = 3


class Users:
    def __init__(self, cluster, duration):
        self._cluster = cluster
        self._world = world = cluster.world
        self._duration = duration
        self._definitions = {}
        self._calls = {}  # those in progress: their processes, and how to repeat them
        self._planned = []  # when calls will begin
        theme, random = cluster.theme, world.random
        for number in range(random.randint(*theme.schedules)):
            self._later(0.3, self._schedule, [self._recurring(f"every{number}")])
        jobs = [self._job(number) for number in range(random.randint(*theme.jobs))]
        while jobs:
            size = 1 if theme.unique and not theme.limits else random.choice([1, 1, 4])
            self._later(0.4 if theme.unique else 0.8 * theme.jobs_within, self._schedule, jobs[:size])
            del jobs[:size]
        for _ in range(random.randint(*theme.calls) if theme.controls else 0):
            self._later(theme.calls_within, self._control, random.choice(theme.controls))

    def enqueue_one_more(self):
        """However the faults have left the store, it must take new work."""
        self._plan(SECOND, TRIES, self._schedule, ([self._define("last", Definition(), self._world.now + SECOND)],))

    def swap_handler(self, id):
        request = self._definitions[id]
        definition = replace(request.definition, version=request.definition.version + 1)
        handler = "common" if request.handler == "rare" else "rare"
        self._definitions[id] = replace(request, definition=definition, handler=handler)
        self._plan(0, TRIES, self._schedule, ([self._definitions[id]],))

    def next_moves(self):
        return self._planned + [process.frozen_until for process, _ in self._calls.values()]

    def retry_dead_calls(self):
        for call, (process, repeat) in list(self._calls.items()):
            if not process.alive:
                del self._calls[call]
                repeat()

    def _recurring(self, id):
        world, choice = self._world, self._world.random.choice
        definition = Definition(
            Schedule(choice([1, 1, 2, 3]) * SECOND),
            catch_up=choice([None, None, None, 1, 0]),
            jitter=choice([0, 0, 0, SECOND // 2]),
            until=world.start + self._duration + SECOND,
            ordered=world.chance(0.35),
            max_attempts=choice([None, None, 3]),
        )
        if self._cluster.theme.graphs:
            definition = replace(
                definition,
                after=self._some_before(id),
                partial=world.chance(0.3),
                refresh=world.chance(0.85),
                retry=choice([None, None, Backoff(2, SECOND // 4, 1, SECOND, 0)]),
                delay=choice([0, 0, 0, SECOND // 2, 2 * SECOND]),
            )
        return self._define(id, definition, world.start + world.between(-3, 1))

    def _some_before(self, id):
        """Upstream tasks for `id`, among those that were defined before it, so that there is no cycle."""
        earlier = list(takewhile(lambda other: other != id, self._definitions))
        return tuple(self._world.random.sample(earlier, min(len(earlier), self._world.random.choice([1, 1, 1, 2, 3]))))

    def _job(self, number):
        world, theme = self._world, self._cluster.theme
        retry = Backoff(world.random.randint(0, 4), world.between(0, 1), 1.5, 2 * SECOND, 0.2)
        key = world.random.choice(["a", "a", "b", None]) if theme.unique else None
        time = world.start + int(self._duration * theme.jobs_within * world.random.random())
        generated = key is not None or world.chance(0.5)
        id = f"job-{world.start + number:015x}-{number:014x}" if generated else f"once{number}"
        after = self._some_before(id) if theme.graphs and world.chance(0.6) else ()
        expires = world.between(0.02, world.random.choice([0.3, 3])) if theme.expiring else None
        expires = expires if expires and world.chance(theme.expiring) else None
        return self._define(id, Definition(retry=retry, unique_key=key, after=after, expires=expires), time, generated)

    def _define(self, id, definition, time, generated=False):
        rank = self._world.start + len(self._definitions)
        queue = "default" if definition.unique_key else self._any_queue()
        definition = self._ranked(definition)
        request = Request(id, queue, self._any_handler(), definition, b"0", time, rank, True, generated)
        self._definitions[id] = request
        return request

    def _ranked(self, definition):
        if not self._cluster.theme.limits:
            return definition
        choice = self._world.random.choice
        if self._cluster.theme.fair:
            group = choice(["flood"] * 5 + [f"tenant{len(self._definitions)}"])
            return replace(definition, group=group, priority=choice([0] * 9 + [5]))
        return replace(definition, group=choice(["a", "a", "a", "b", None]), priority=choice([0, 0, 0, 0, 0, 5, -5]))

    def _any_queue(self):
        if self._cluster.theme.fair:
            return "limited"
        return self._world.random.choice([*self._cluster.queues, *list(self._cluster.queues)[1:] * 2])

    def _any_handler(self):
        return "rare" if self._cluster.theme.rare_handler and self._world.chance(0.5) else "common"

    def _later(self, share, action, *arguments):
        """Somebody makes this call, within the given share of the troubled time."""
        self._plan(int(self._duration * share * self._world.random.random()), TRIES, action, arguments)

    def _plan(self, delay, tries, action, arguments):
        self._planned.append(self._world.now + delay)
        self._world.after(delay, self._begin, tries, action, arguments)

    def _begin(self, tries, action, arguments):
        world, process = self._world, self._cluster.caller()
        self._planned.remove(world.now)

        def repeat():
            if tries > 1 and world.chance(self._cluster.theme.repeats):
                self._plan(world.random.choice([0, self._cluster.faults.stall()]), tries - 1, action, arguments)

        def call():
            try:
                action(process, *arguments)
            except StoreError as error:
                world.say(process.name, f"the call raises {error!r}")
                repeat()
            except Exception as error:
                self._cluster.crashed(process.name, error)
            del self._calls[call]

        self._calls[call] = process, repeat
        process.spawn(call)

    def _schedule(self, process, requests):
        witness, world = self._cluster.witness, self._world
        add_queue_names(process.store, {request.queue for request in requests})
        call = getcurrent().call = Call("schedule", process.micros(), {request.id: request for request in requests})
        call.began = world.now
        # Whoever finds the holder of a unique key unstored stores it.
        call.requests |= {id: request for id, request in self._definitions.items() if request.definition.unique_key}
        world.say(process.name, f"schedules {[request.id for request in requests]}")
        witness.unfinished_schedules += 1
        results = catalog.register(process.store, requests, call.now)
        witness.unfinished_schedules -= 1
        process.poke()
        for request, result in zip(requests, results, strict=True):
            world.say(process.name, f"{request.id} is {'acknowledged' if result else 'a duplicate'}")
            if result:
                witness.acknowledge(result.id if request.definition.debounce else request.id)

    def _control(self, process, kind):
        world, witness = self._world, self._cluster.witness
        if kind == "pause_queue":
            self._pause_queue(process)
            return
        if kind == "debounce":
            self._debounce(process)
            return
        known = [self._definitions[id] for id in sorted(witness.acknowledged)]
        if kind in ("update", "schedule"):
            known = [request for request in known if not request.generated_id]
        elif kind == "replace":
            known = [request for request in known if not (request.definition.schedule or request.definition.unique_key)]
        elif kind in ("backfill", "trigger_slice") or (world.chance(0.6) and self._cluster.theme.schedules[0]):
            known = [request for request in known if request.definition.schedule]
        if kind in ("retry", "forget"):
            failed = [id for id, record in witness.records.items() if _has_failed(record)]
            known = [self._definitions[id] for id in failed if id in self._definitions]  # a child has none
        if kind == "resume":
            known = [request for request in known if getattr(witness.records.get(request.id), "paused", False)]
        if not known:
            return
        request = world.random.choice(known)
        if kind == "update":
            self._schedule(process, [self._updated(request)])
        elif kind == "replace":
            self._schedule(process, [replace(request, replaces=True, time=process.micros() + world.between(0, 1))])
        elif kind == "schedule":
            self._schedule_again(process, request)
        elif kind == "forget":
            self._forget(process, request)
        else:
            self._edit(process, kind, request.id)
            delay = world.between(0, 6)
            if kind == "pause" and world.chance(0.8):
                self._plan(delay, TRIES, self._edit, ("resume", request.id))
            elif kind == "cancel" and request.definition.schedule and world.chance(0.7):
                self._plan(
                    delay + self._cluster.theme.short_retention * 3 * SECOND, TRIES, self._schedule_again, (request,)
                )

    def _debounce(self, process):
        delay, number = self._world.between(0.2, 1.5), len(self._definitions)
        definition = Definition(unique_key="debounced", debounce=delay)
        id = f"job-{self._world.start + number:015x}-{number:014x}"
        self._schedule(process, [self._define(id, definition, process.micros() + delay, True)])

    def _pause_queue(self, process):
        """Every pause ends by itself at one time, in case its resume is lost."""
        world, until = self._world, self._world.start + self._duration + 2 * SECOND
        if process.micros() >= until:
            return
        if world.chance(0.3):  # a second operator, at the same moment
            self._plan(world.between(0, 0.01), 1, self._pause_queue, ())
        returned = self._cluster.witness.limits.pausing()
        world.say(process.name, "calls pause_queue")
        process.queue_admin().pause("limited", to_datetime(until))
        world.say(process.name, "pause_queue returns")
        returned(until)
        self._plan(world.between(0.2, 1.5), TRIES, self._resume_queue, ())

    def _resume_queue(self, process):
        limits = self._cluster.witness.limits
        self._world.say(process.name, "calls resume_queue")
        limits.resuming()
        process.queue_admin().resume("limited")
        limits.resumed()

    def _schedule_again(self, process, request):
        self._schedule(process, [replace(request, time=process.micros()) if request.definition.schedule else request])

    def _forget(self, process, request):
        """Delete a failed job, and use its id again."""
        self._world.say(process.name, f"calls forget on {request.id}")
        records = [record for record in process.store.read([request.id]).values() if record.status == "failed"]
        if catalog.delete_tasks(process.store, records, _has_failed) and not request.generated_id:
            self._plan(self._world.between(0, 0.5), TRIES, self._schedule_again, (request,))

    def _updated(self, request):
        world = self._world
        definition = self._ranked(replace(request.definition, version=request.definition.version + 1))
        if definition.schedule and world.chance(0.5):
            definition = replace(definition, schedule=Schedule(world.random.randint(1, 3) * SECOND))
        if self._cluster.theme.graphs and world.chance(0.5):
            # The service refuses a job that is after a recurring task, and the reverse.
            is_job = {id: other.definition.schedule is None for id, other in self._definitions.items()}
            after = tuple(id for id in self._some_before(request.id) if is_job[id] == is_job[request.id])
            definition = replace(definition, after=after)
        time = world.now + (0 if definition.schedule else world.between(-1, 2))
        updated = replace(
            request, definition=definition, queue=self._any_queue(), handler=self._any_handler(), time=time
        )
        self._definitions[request.id] = updated
        return updated

    def _edit(self, process, kind, id):
        """One of the service's controls."""
        witness, now = self._cluster.witness, process.micros()
        recent = now // SECOND * SECOND - self._world.random.randrange(4) * SECOND
        arguments = {"backfill": (recent - 2 * SECOND, recent), "give_up": (recent, recent)}.get(kind, ())
        if self._cluster.theme.graphs or self._cluster.theme.steps:
            arguments = {"give_up": (recent - SECOND, recent), "trigger_slice": (recent,)}.get(kind, arguments)
        call = getcurrent().call = Call(kind, now)
        self._world.say(process.name, f"calls {kind} on {id}")
        edit = partial(edits.cancel, running=True) if kind == "abort" else getattr(edits, kind)
        changes = process.store.change(
            [id], lambda _, record: record and edit(record, *arguments, now), by_user=True, reindex=True
        )
        process.poke()
        changed = changes[id].after is not changes[id].before
        self._world.say(process.name, f"{kind} on {id} returns {changed}")
        if (changed and not call.applied) or (not changed and witness.is_remembered(call, id)):
            witness.report("misreported", id, f"{kind} returned {changed}, and changed it {len(call.applied)} times")
        getcurrent().call = None
        pipelines.deliver(process.store, filter(None, [changes[id].after]), now)
        if kind in ("pause", "cancel") and (after := changes[id].after):
            undecided = starts.await_starts(
                process.store,
                [after],
                process,
                lambda seconds: process.sleep(int(seconds * SECOND)),
                process.decide_start,
            )
            if not undecided:
                witness.stopped(after)


def _has_failed(record):
    return record.status == "failed" or any(span.kind == "failed" for span in record.spans)
