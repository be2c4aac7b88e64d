"""`TaskService`: its options, and scheduling."""

from collections.abc import Iterable
from datetime import datetime, timedelta, tzinfo
from typing import Any

from msgspec.structs import replace
from reactivex import Observable

from .checks import check_count, check_id
from .clock import Clock
from .engine.setup import Setup
from .errors import StoreError
from .events import Event
from .ids import Sequencer
from .lifecycle import Lifecycle
from .model.edits import Request
from .observables import EventStream, Single
from .stores import open_store
from .task import Task
from .times import SECOND, Duration, duration_micros, to_micros
from .views import TaskState
from .zones import zone_name

_LEAST_LEASE = SECOND // 2
_MOST_RETENTION = 3650 * 86400 * SECOND
_MOST_IN_ONE_CALL = 1_000_000


class TaskService(Lifecycle):
    """Schedules tasks and, after `start()`, runs them. Further keywords are options of the store."""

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
        self._undeclared = []
        self._stopping = self._closed = False
        self._begin()
        self._watch_forks()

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
            hint = "; for several jobs, use enqueue_many" if isinstance(task, list | tuple) else ""
            raise TypeError(f"task must be a Task, not {type(task).__name__}{hint}")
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
