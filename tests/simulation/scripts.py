"""A session and nodes for scripted races, in which the script takes every step itself."""

from random import Random

from taskservice.api.queues import Queue
from taskservice.engine.context import NodeContext
from taskservice.engine.node import Node
from taskservice.engine.running.pool import Pool
from taskservice.errors import StoreError
from taskservice.model import runs
from taskservice.model.record import Definition
from taskservice.model.registration import Request
from taskservice.model.schedule import Schedule
from taskservice.repository import catalog
from taskservice.service.connection import Connection
from taskservice.service.queue_admin import QueueAdmin
from taskservice.stores.cassandra.store import CassandraStore
from taskservice.timing.times import HOUR, SECOND

from .hosts import Unlisted
from .tables import Tables
from .world import Process, World

START = 500_000 * HOUR


class ScriptedSession:
    """Runs `after[query]` once, just after that request. If that returns an error, so does the request.

    Queries in `refused` fail without applying.
    """

    create_schema = False
    description = "scripted Cassandra"
    shards = 1

    def __init__(self):
        self.world = World(Random(0), START)
        self.after = {}
        self.refused = set()
        self.sent = []
        self.skew = 0  # of the timestamps of writes
        self._tables = Tables()

    def timestamp(self):
        return self.world.now + self.skew

    def run(self, requests):
        return [self._answer(request) for request in requests]

    def close(self):
        pass

    def _answer(self, request):
        self.world.now += 1
        self.sent.append(request.statements[0][0])
        if self.sent[-1] in self.refused:
            return StoreError("refused")
        rows = self._tables.execute(request.statements, self.world.now, self.timestamp())
        return self.after.pop(request.statements[0][0], lambda: None)() or rows


class Member:
    """A process whose claimed calls wait until the test runs them."""

    def __init__(self, session, name, **limits):
        self.session, self.world, clock = session, session.world, Process(session.world, name)
        self.store = CassandraStore(session, clock, HOUR, Random(name))
        self.context = context = NodeContext(self.store, clock, name, 4, SECOND)
        self.ran = []
        context.handlers = {"work": lambda run: self.ran.append(run.task.id)}
        context.queues = {"default": Queue("default", **limits)}
        self.pool = Pool(context)
        self.node = Node(context, self.pool)

    def enqueue(self, *ids, queue="default", at=None, **options):
        now = at or self.world.now
        requests = [Request(id, queue, "work", Definition(**options), b"0", now, n) for n, id in enumerate(ids)]
        catalog.register(self.store, requests, now)

    def wait(self, seconds):
        self.world.run_for(int(seconds * SECOND))

    def claim(self, seconds=5):
        """Step until it has claimed something, and return those calls."""
        for _ in range(int(seconds * 50)):
            self.node.step()
            if self.pool.unstarted:
                break
            self.wait(0.02)
        return list(self.pool.unstarted)

    def before_next_bucket_read(self, action):
        """In a poll, that is after the node has read the agenda."""
        buckets = self.store._buckets

        def read(*arguments):
            del buckets.read
            action()
            return buckets.read(*arguments)

        buckets.read = read

    def begin(self, calls):
        """As if their handlers were now running."""
        for call in calls:
            del self.pool.unstarted[call]
            call.started = self.world.now, self.context.clock.monotonic()
        return calls

    def pause(self, queue="default", sleep=None):
        connection = Connection(self.store, self.context.clock, None, lambda: None)
        tell_node = self.node.queues.reread_soon
        audit = Unlisted(self.context.clock, connection)
        QueueAdmin(self.context, connection, audit, tell_node, sleep or self.wait).pause(queue, None)


class Piped(Member):
    def __init__(self):
        super().__init__(ScriptedSession(), "node")
        self.context.lease = 60 * SECOND

    def schedule(self, id, *after, hours=1, back=1):
        definition = Definition(Schedule(hours * HOUR, START), after=after)
        request = Request(id, "default", "work", definition, b"0", START - back * HOUR, 0)
        catalog.register(self.store, [request], self.world.now)

    def edit(self, id, edit, *arguments):
        self.store.change([id], lambda _, record: edit(record, *arguments, self.world.now), reindex=True)

    def record(self, id):
        return self.store.read([id])[id]

    def end(self, calls, kind="succeeded"):
        """End these calls and commit them, without claiming."""
        for call in calls:
            call.reports = [runs.Report(call.claims[0].token, kind, self.world.now, 1000)]
            self.pool.finished.append(call)
        self.wait(0.3)
        self.node.maintain(chain=True)

    def start(self, *expected, seconds=1):
        calls = self.begin(self.claim(seconds))
        assert ids(calls) == list(expected)
        return calls


def ids(calls):
    return [call.claims[0].record.id for call in calls]
