"""taskservice on Cassandra, with the meters and the baseline of the Cassandra workloads."""

import os
import statistics
import time

from cassandra import ConsistencyLevel

from benchmarks.systems.product import Product
from benchmarks.systems.wire import count_pointers
from taskservice import Task
from taskservice.stores.cassandra.config import parse_config
from taskservice.stores.cassandra.driver import open_session

_RECORD_BYTES = 150
_A_TURN = 20


class Metered(Product):
    def __init__(self, url):
        super().__init__(url)
        self._config = parse_config(url.removeprefix("cassandra://"), {})
        self._pages = {}

    def enqueue_beside_bare(self, seconds):
        """The median seconds of a single enqueue, and of a bare conditional insert. They take turns."""
        session = open_session(self._config)
        insert = session.prepare(
            f'INSERT INTO "{self._config.keyspace}".notes (id, version, value) VALUES (?, 0, ?) IF NOT EXISTS'
        )
        insert.consistency_level = ConsistencyLevel.LOCAL_QUORUM
        insert.serial_consistency_level = ConsistencyLevel.LOCAL_SERIAL
        times = {
            lambda: self._service.enqueue(Task("work")).run(): [],
            lambda: session.execute(insert, [os.urandom(16), bytes(_RECORD_BYTES)]): [],
        }
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            for call, taken in times.items():
                taken += [_seconds(call) for _ in range(_A_TURN)]
        session.cluster.shutdown()
        return [statistics.median(taken) for taken in times.values()]

    def enqueue_each_second(self, count):
        for _ in range(count):
            time.sleep((0.5 - time.time()) % 1)
            self._service.enqueue(Task("work")).run()

    def watch_pointers(self):
        self._pages = count_pointers()

    def pointers(self):
        return sum(self._pages.values())


def _seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began
