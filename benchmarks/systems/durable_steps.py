"""DBOS, with each job as a queued workflow of steps."""

from dbos import DBOS

from benchmarks.systems.base import key
from benchmarks.systems.durable import Dbos
from benchmarks.systems.step_log import StepLog


class DbosStepped(StepLog, Dbos):
    def add(self, count, steps):
        for number in range(count):
            self._enqueue([key(number), steps])

    def serve(self, threads=None):
        """`threads` limits its executor. A limit on the queue would leave threads idle until the next poll."""

        @DBOS.step()
        def step(id, number):
            return self.note_step(id, number)

        @DBOS.workflow(name="work")
        def work(job):
            id, steps = job
            for number in range(steps):
                step(id, number)
            self.note_start(id)

        self._serve(max_executor_threads=threads)
