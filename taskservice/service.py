"""`TaskService`: scheduling, and the life of a node."""

import atexit
import os
import secrets
import socket
import threading
from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from multiprocessing import parent_process, util
from typing import Any, Self

from msgspec.structs import replace
from reactivex import Observable

from .checks import check_count, check_id, check_name
from .clock import Clock
from .control import Control
from .engine.drivers import Background, Ticker
from .engine.roster import Roster
from .engine.setup import Setup
from .engine.tally import Tally
from .errors import ServiceClosed, StoreError
from .events import Event
from .forks import ForkAware
from .ids import Sequencer
from .logs import about, log
from .model.edits import Request
from .observables import EventStream, Notifier, Single
from .registry import Registry
from .stores import open_store
from .task import Task
from .times import SECOND, Duration, duration_micros, optional_micros, to_micros, to_timedelta
from .views import TaskState
from .watcher import Watcher
from .writer import Writer
from .zones import zone_name

_LEAST_LEASE = SECOND // 2
_MOST_RETENTION = 3650 * 86400 * SECOND
_MOST_IN_ONE_CALL = 1_000_000
# At the end of the process, runs in progress get this long. Writes in flight are always finished.
_EXIT_TIMEOUT = 10.0


class TaskService(Control, Registry, ForkAware):
    """Schedules tasks and, after `start()`, runs them. Further keywords are options of the store."""

    _ticker: Ticker | None

    def __init__(
        self,
        url: str | None = None,
        *,
        workers: int = 16,
        lease: Duration = 10,
        clock: Clock | None = None,
        retention: Duration = timedelta(days=7),
        tz: str | tzinfo | None = None,
        **store_options: Any,
    ) -> None:
        if clock is not None and not isinstance(clock, Clock):
            raise TypeError(f"clock must be a ManualClock, not {type(clock).__name__}")
        clock = clock or Clock()
        lease_micros, retention_micros = (
            duration_micros(lease, "lease"),
            duration_micros(retention, "retention"),
        )
        if lease_micros < _LEAST_LEASE:
            raise ValueError(f"lease must be at least {_LEAST_LEASE / SECOND} s")
        if retention_micros > _MOST_RETENTION:
            raise ValueError("retention must be at most 3,650 days")
        check_count(workers, "workers", 1, 2000)
        self._tz = zone_name(tz)
        self._events = EventStream()
        store = open_store(url, store_options, clock, retention_micros)
        self._setup = Setup(store, clock, "", workers, lease_micros, retention_micros, self._events)
        self._sequencer = Sequencer()
        self._undeclared: list[Request] = []
        self._closed = False
        self._begin()
        self._watch_forks()

    @property
    def node(self) -> str:
        """This node's name in the ledger. Each process has a new one, so it never inherits a lease."""
        return self._setup.node

    @property
    def events(self) -> Observable[Event]:
        return self._events.observable

    def schedule_task(self, time: datetime, task: Task) -> Observable[Task]:
        """Store the task. The observable emits it, with its first slice, once it is durable."""
        return self._submit(self._request(task, to_micros(time), exact_time=True))

    def enqueue(self, task: Task, delay: Duration = 0) -> Observable[Task | None]:
        """Store a job to run after `delay`. Emits None if a job with its `unique_key` is waiting."""
        return self._submit(self._job(task, self._after(delay)))

    def enqueue_many(self, tasks: Iterable[Task], delay: Duration = 0) -> Observable[list[Task | None]]:
        """`enqueue` for each task. If the call raises, none is stored; if the observable fails, some may be."""
        time = self._after(delay)
        requests: list[Request] = []
        for task in tasks:
            if len(requests) == _MOST_IN_ONE_CALL:
                raise ValueError(f"enqueue_many takes at most {_MOST_IN_ONE_CALL:,} tasks")
            requests.append(self._job(task, time))
        self._connect()
        single: Single[list[Task | None]] = Single(self._notifier)
        stored: list[Task | None] = []
        failure: Exception | None = None

        def collect(task: Task | None, error: Exception | None) -> None:
            nonlocal failure
            stored.append(task)
            failure = failure or error
            if len(stored) == len(requests):
                single.settle(stored, failure)

        for request in requests:
            if isinstance(failure, StoreError):  # the rest would each wait out the same outage
                single.settle(stored, failure)
                break
            self._writer.submit(request, collect)
        if not requests:
            single.settle(stored)
        return single

    def outcome(self, id: str) -> Observable[TaskState]:
        """Emits the job's state once it is completed, failed or cancelled, on whichever node."""
        self._connect()
        self._writer.flush()
        return self._watcher.outcome(check_id(id))

    def start(self, *, queues: Iterable[str] | None = None) -> None:
        """Become a node, for all the queues that this service knows or for those named."""
        with self._lifecycle:
            self._connect()
            if self._background is not None:
                return
            if queues is not None:
                names = [check_name(name, "queue") for name in ([queues] if isinstance(queues, str) else queues)]
                self._know_queues(names)
                self._setup.only_queues = frozenset(names)
            if self._ticker is not None:
                self._ticker.close()
                self._ticker = None
            background = Background(self._setup)
            try:
                self._store_declarations(background.node.roster)
            except BaseException:
                background.discard()
                raise
            self._background = background
            background.start()
        log.info("node %s started on %s", self.node, self._store.description, extra=about(self.node))

    def tick(self) -> int:
        """Run everything that is due, on this thread, and return the number of runs."""
        count = self._ready_ticker().tick()
        self._events.flush()
        return count

    def time_until_next(self) -> timedelta | None:
        """How long until this service has something to run: zero if it has now, None if it never will."""
        setup = self._setup
        ticker = self._ready_ticker() if self._background is None else None
        times = [
            ticker.ready_time(queue, due.wake) if ticker else due.wake
            for queue in setup.served()
            if (due := self._store.earliest(queue.name, setup.handlers))
        ]
        return to_timedelta(max(min(times) - setup.clock.micros(), 0)) if times else None

    def shutdown(self, timeout: Duration | None = None) -> None:
        """Stop taking work, let runs and writes finish, and let go of the store.

        Runs that outlast `timeout` see `run.cancelled`, and start again elsewhere when their leases end.
        """
        micros = optional_micros(timeout, "timeout", allow_zero=True)
        seconds = None if micros is None else micros / SECOND
        if background := self._background:
            background.stop(seconds)
            if background.owns_current_thread():
                # A handler cannot wait for itself.
                threading.Thread(target=self._close, args=[seconds], name="taskservice-shutdown").start()
                return
        self._close(seconds)

    def __enter__(self) -> Self:
        self._connect()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    def _after_fork_in_child(self) -> None:
        self._events.restart()
        self._begin()

    def _begin(self) -> None:
        """Set up what belongs to one process."""
        setup = self._setup
        setup.node = f"{socket.gethostname()[:40]}-{os.getpid()}-{secrets.token_hex(3)}"
        setup.tally = Tally()
        setup.store.stop_scanning()
        self._lifecycle = threading.RLock()
        self._registering = threading.Lock()
        self._connected = False
        self._background = None
        self._ticker = None
        self._notifier = Notifier("taskservice-callbacks")
        self._writer = Writer(setup.store, setup.clock, self._poke)
        self._watcher = Watcher(setup.store, self._notifier, lambda record: self._states([record], True)[0])

    def _connect(self) -> None:
        if self._closed:
            raise ServiceClosed("the service is shut down")
        if not self._connected:
            self._setup.store.connect()
            self._connected = True
            atexit.unregister(self._at_exit)
            atexit.register(self._at_exit)
            if parent_process() is not None:  # multiprocessing ends its children without `atexit`
                util.Finalize(None, self._at_exit, exitpriority=0)

    def _at_exit(self) -> None:
        self.shutdown(_EXIT_TIMEOUT)

    def _close(self, timeout: float | None) -> None:
        if background := self._background:
            background.join(timeout)
        with self._lifecycle:
            if self._closed:
                return
            grace = None if timeout is None else min(max(timeout, 1), 5)
            if self._ticker is not None:
                self._ticker.close()
            self._writer.close()
            self._watcher.close(grace)
            self._closed = True
        self._notifier.close(grace)
        self._events.close(grace)
        atexit.unregister(self._at_exit)
        if not (background and background.is_alive):
            self._setup.store.close()

    def _ready_ticker(self) -> Ticker:
        with self._lifecycle:
            self._connect()
            if self._background is not None:
                raise RuntimeError("tick() is for a service that is not started")
            ticker = self._ticker = self._ticker or Ticker(self._setup, self._writer.flush)
            self._store_declarations(ticker.node.roster)
        self._writer.flush()
        return ticker

    def _store_declarations(self, roster: Roster) -> None:
        if self._undeclared:
            # Announcing comes first, so that a `prune` elsewhere either sees this node or is undone by it.
            roster.publish(())
            for single in [self._submit(request) for request in self._undeclared]:
                single.run()
            self._undeclared = []

    def _add_declaration(self, task: Task) -> None:
        request = self._request(task, self._setup.clock.micros(), exact_time=False)
        with self._lifecycle:
            self._setup.declared |= {task.id}
            self._undeclared.append(replace(request, rules=replace(request.rules, declared=True)))
            try:
                if self._background is not None:
                    self._store_declarations(self._background.node.roster)
            except BaseException:
                self._setup.declared -= {task.id}
                self._undeclared = []
                raise

    def _after(self, delay: Duration) -> int:
        return self._setup.clock.micros() + (0 if delay == 0 else duration_micros(delay, "delay", allow_zero=True))

    def _job(self, task: Task, time: int) -> Request:
        request = self._request(task, time, exact_time=False)
        if request.rules.grid is not None:
            raise ValueError("enqueue is for jobs; give a recurring task to schedule_task")
        return request

    def _request(self, task: Task, time: int, exact_time: bool) -> Request:
        if not isinstance(task, Task):
            raise TypeError(f"task must be a Task, not {type(task).__name__}")
        queue = self._setup.queues.get(task._queue)
        if queue is None:
            self._know_queues([task._queue])
        elif queue.payload_decoder:
            queue.decode_payload(task._payload)
        rules = task._rules
        if rules.grid and rules.grid.cron and not rules.grid.tz:
            rules = replace(rules, grid=replace(rules.grid, tz=self._tz))
        rank = self._sequencer.next(self._setup.clock.micros())
        id = task._id or self._sequencer.job_id(rank)
        return Request(id, task._queue, task._handler, rules, task._payload, time, rank, exact_time, not task._id)

    def _submit(self, request: Request) -> Single[Any]:
        self._connect()
        single: Single[Any] = Single(self._notifier)
        self._writer.submit(request, single.settle)
        return single
