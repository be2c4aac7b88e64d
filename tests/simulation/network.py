"""The simulated session: how a request reaches the tables, or fails to."""

from collections import defaultdict
from functools import partial
from unittest.mock import patch

from greenlet import getcurrent

from taskservice.errors import StoreError
from taskservice.stores.cassandra import rations
from taskservice.stores.cassandra.agenda import BUCKETS_AN_HOUR
from taskservice.stores.cassandra.cql import Query

from .tables import Tables, plan_of


class Server:
    def __init__(self, world, shards, on_change):
        self.world = world
        self.shards = shards
        self.tables = Tables(on_change)
        self.delayed = {}  # writes on their way, and when they arrive
        self._accepted = defaultdict(list)  # by partition: Paxos rounds that were accepted and not committed

    def small_rations(self):
        return patch.multiple(rations, _LARGE_PARTITION=1, _HUGE=self.world.random.choice([4, 1000]))

    def execute(self, request, timestamp, origin):
        if self._accepted:
            query, parameters = request.statements[0]
            if request.serial or plan_of(query).is_conditional:
                for write in self._accepted.pop(plan_of(query).partition(parameters), ()):
                    self._deliver(write)
        return self.tables.execute(request.statements, self.world.now, timestamp, origin)

    def execute_later(self, delay, request, timestamp, origin, accepted):
        """An accepted round also ends, sooner, with the partition's next conditional write or serial read."""
        write = partial(self.execute, request, timestamp, origin)
        self.delayed[write] = self.world.now + delay
        self.world.after(delay, self._deliver, write)
        query, parameters = request.statements[0]
        if accepted and plan_of(query).is_conditional:
            self._accepted[plan_of(query).partition(parameters)].append(write)

    def _deliver(self, write):
        if self.delayed.pop(write, None):
            self.world.say("cassandra", f"late: {_describe(write.args[0], None, None)}")
            write()


class SimulatedSession:
    create_schema = False

    description = "simulated Cassandra"

    def __init__(self, server, process, faults):
        self.shards = server.shards
        self.requests = 0
        self.continued_polls = 0  # requests for the second hour of a poll that spans two
        self._server = server
        self._process = process
        self._faults = faults
        self._timestamp = 0

    def connect(self):
        pass

    def close(self):
        pass

    def timestamp(self):
        """As in the driver, timestamps follow the client's clock and never fall."""
        self._timestamp = max(self._timestamp + 1, self._process.micros())
        return self._timestamp

    def run(self, requests):
        self.requests += len(requests)
        self.continued_polls += sum(_continues_poll(*request.statements[0]) for request in requests)
        if len(requests) == 1:
            return [self._send(requests[0], self._faults.latency)]
        order = list(range(len(requests)))
        self._server.world.random.shuffle(order)
        answers = {index: self._send(requests[index], self._faults.latency // len(order)) for index in order}
        return [answers[index] for index in range(len(requests))]

    def _send(self, request, latency):
        server, process, faults = self._server, self._process, self._faults
        world, query, origin = server.world, request.statements[0][0], getcurrent().call
        fate = faults.before(process, query)
        timestamp = self.timestamp()
        process.sleep(50 + int(latency * world.random.random()))
        if process.cut_off_until > world.now:
            fate = "refused"
        answer = None
        if fate in ("late", "accepted"):
            server.execute_later(faults.stall(), request, timestamp, origin, fate == "accepted")
        elif fate != "refused":
            answer = server.execute(request, timestamp, origin)
        if query is Query.READ_TASKS and answer:
            faults.note_reads(process, answer)
        if world.trace:
            world.say(process.name, _describe(request, answer, fate))
        if fate == "resent":  # the driver's answer to a broken connection
            process.sleep(world.between(0, 0.05))
            answer = server.execute(request, timestamp, origin)
        elif fate in ("crash", "freeze"):
            faults.strike(process, fate)
        elif fate:
            process.sleep(faults.timeout())
            return StoreError(f"{self.description}: {fate}")
        return answer


def _describe(request, answer, fate):
    def short(values):
        return " ".join(
            "..." if isinstance(value, bytes) and not value.replace(b"-", b"").isalnum() else str(value)
            for value in values
        )

    sent = "; ".join(f"{query.name} {short(parameters)}" for query, parameters in request.statements)
    rows = "; ".join(map(short, answer or ()))
    return f"  {sent}{' SERIAL' if request.serial else ''} -> [{rows}] {(fate or '').upper()}"


def _continues_poll(query, values):
    if query is not Query.READ_AGENDA:
        return False
    _, hour, first, last, _ = values
    return hour == last // BUCKETS_AN_HOUR == first // BUCKETS_AN_HOUR + 1
