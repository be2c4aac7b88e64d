"""taskservice with the handlers of the steps workloads."""

import time
from collections import Counter
from datetime import timedelta

import taskservice.service
from benchmarks.systems.base import key
from benchmarks.systems.product import Product
from benchmarks.systems.step_log import StepLog
from taskservice import Task

_JOBS_A_CALL = 10_000


class Stepped(StepLog, Product):
    def add(self, count, steps, waits=(None,)):
        """Jobs that take so many steps, and then wait in each of these ways by turns: "sleep", "receive" or None."""
        for start in range(0, count, _JOBS_A_CALL):
            numbers = range(start, min(start + _JOBS_A_CALL, count))
            self._service.enqueue_many(_job(key(n), steps, waits[n % len(waits)]) for n in numbers).run()

    def enqueue(self, key):
        self._service.enqueue(_job(key, 1, "receive")).run()

    def send_at(self, times):
        """Send each job its signal at its time, and return when each call really began."""
        began = []
        for number, moment in enumerate(times):
            time.sleep(max(moment - time.time(), 0))
            began.append(time.time())
            self._service.send(key(number), "go")
        return began

    def serve(self):
        self._first_passes, self._passes = {}, []
        self._service.handler("flow")(self._flow)
        self._service.start()

    def first_passes(self):
        return self._first_passes

    def count_passes(self):
        return len(self._passes)

    def waiting(self):
        return self.counts().get("default", {}).get("waiting", 0)

    def watch_reads(self):
        """Count what the node asks of the store's child rows, which hold all but the latest steps."""
        store = taskservice.service.components(self._service).context.store
        read, self._reads = store.child_rows, []

        def counting_read(id, keys):
            self._reads.append([(id, row) for row in keys])
            return read(id, keys)

        store.child_rows = counting_read

    def reads(self):
        rows = Counter(row for read in self._reads for row in read)
        return {"reads": len(self._reads), "rows": len(rows), "most_reads_of_a_row": max(rows.values(), default=0)}

    def _flow(self, run):
        id, (steps, wait) = run.task.id, run.task.payload
        self._first_passes.setdefault(id, time.time())
        self._passes.append(id)
        for number in range(steps):
            run.step(f"step-{number}", self.note_step, id, number)
        if wait == "sleep":
            run.sleep("rest", timedelta(days=1))
        elif wait == "receive":
            run.receive("go")
        self.note_start(id)


def _job(id, steps, wait):
    return Task("flow", id=id, payload=[steps, wait])
