"""Celery and Dramatiq on Redis. Each acknowledges a job after its handler, and keeps no result or history."""

import time
from contextlib import ExitStack

import celery
import dramatiq
import redis
from celery.contrib.testing.worker import start_worker
from dramatiq.brokers.redis import RedisBroker

from benchmarks.systems.base import System, key, repeat

_DAY = 24 * 3600
_THREADS = 16
_PREFETCH = 500


class _OnRedis(System):
    def __init__(self, url):
        super().__init__()
        self._redis = redis.Redis.from_url(url)
        self._worker = ExitStack()

    def connect(self):
        self._redis.ping()

    def stop(self):
        self._worker.close()

    def enqueue_range(self, start, end):
        """Neither has a call that stores several jobs in one request."""
        for number in range(start, end):
            self.enqueue(key(number))


class Celery(_OnRedis):
    def __init__(self, url):
        super().__init__(url)
        self._app = celery.Celery(broker=url)
        self._app.conf.update(task_acks_late=True, task_ignore_result=True, worker_prefetch_multiplier=_PREFETCH)

        @self._app.task(name="work")
        def work(key=None):
            self.note_start(key)

        self._work = work

    def start(self):
        # The solo pool runs handlers in the worker's own process, which is its quickest way for short ones.
        self._worker.enter_context(start_worker(self._app, pool="solo", perform_ping_check=False))

    def commits(self):
        started = self.started()
        return started - self._redis.hlen("unacked"), time.time()

    def enqueue(self, key):
        self._work.delay(key)

    def schedule_singly(self, seconds):
        # A worker would take a delayed job at once and leave it unacknowledged, so these go to a queue without one.
        return repeat(lambda: self._work.apply_async(countdown=_DAY, queue="later"), seconds)

    def stored(self):
        return self._redis.llen("later")


class Dramatiq(_OnRedis):
    def __init__(self, url):
        super().__init__(url)
        self._broker = RedisBroker(url=url)
        self._broker.add_middleware(_Acknowledged(self))

        @dramatiq.actor(broker=self._broker)
        def work(key=None):
            self.note_start(key)

        self._work = work

    def start(self):
        # An idle worker polls ever more slowly up to this timeout, which is a second by default.
        worker = dramatiq.Worker(self._broker, worker_threads=_THREADS, worker_timeout=50)
        worker.queue_prefetch = _PREFETCH
        worker.start()
        self._worker.callback(worker.stop)

    def enqueue(self, key):
        self._work.send(key)

    def schedule_singly(self, seconds):
        return repeat(lambda: self._work.send_with_options(delay=_DAY * 1000), seconds)

    def stored(self):
        return self._redis.hlen("dramatiq:default.DQ.msgs")


class _Acknowledged(dramatiq.Middleware):
    def __init__(self, system):
        self._system = system

    def after_ack(self, broker, message):
        self._system.note_commit(1)
