"""awa, whose engine is in Rust. Its manual advises one claimer with large batches for a busy queue."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import awa
import psycopg

from benchmarks.systems.base import key
from benchmarks.systems.looped import LoopedSystem

_QUEUE = "default"
# A claim takes at most one job for each free worker, so a full batch needs as many.
_BATCH = 512
_WORKERS = 2 * _BATCH


@dataclass
class Work:
    key: str = ""


class Awa(LoopedSystem):
    def __init__(self, url):
        super().__init__()
        self._client = awa.AsyncClient(url, max_connections=20)
        self._connection = psycopg.connect(url, autocommit=True)
        self._is_running = False

    def connect(self):
        self._await(self._client.migrate())

    def start(self):
        async def start():
            @self._client.task(Work, queue=_QUEUE)
            async def work(job):
                self.note_start(job.args.key)

            queue = {"name": _QUEUE, "max_workers": _WORKERS, "claim_batch_size": _BATCH}
            await self._client.start([queue], poll_interval_ms=50)

        self._await(start())
        self._is_running = True

    def stop(self):
        if self._is_running:
            self._await(self._client.shutdown())

    def commits(self):
        # It has no hook for a stored outcome, and counting its running jobs takes minutes after a long run.
        # So its time ends at the last start, which is in its favour.
        return self.started(), self.starts()[-1][1]

    def enqueue(self, key):
        self._await(self._client.insert(Work(key)))

    def enqueue_range(self, start, end):
        self._await(self._client.enqueue_many_copy([Work(key(number)) for number in range(start, end)]))

    def schedule_singly(self, seconds):
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        return self._repeat_async(lambda: self._client.insert(Work(), run_at=tomorrow), seconds)

    def stored(self):
        return self._connection.execute("SELECT count(*) FROM awa.jobs WHERE state = 'scheduled'").fetchone()[0]
