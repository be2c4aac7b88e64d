"""Waiting for jobs to finish, on whichever node."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from weakref import WeakSet

from reactivex import Observable, abc
from reactivex.disposable import Disposable

from ..api.current import handler_argument
from ..api.run import Run, engine_side
from ..api.views import TaskState
from ..engine.context import POLL
from ..engine.running.pool import give_up_place
from ..errors import LeaseLost, SchemaError, ServiceClosed, StoreError, UnknownTask
from ..model.record import Record
from ..runtime.threads import new_thread
from ..stores.protocols import Store
from .observables import Awaitable, Notifier, guarded, is_waiting

_CUT_OFF = "its node is stopping, and the job that it waits for is not running"


class Watcher:
    """One thread polls for all the jobs that have a subscriber."""

    def __init__(self, store: Store, notifier: Notifier, state_of: Callable[[Record], TaskState]) -> None:
        self._store = store
        self._notifier = notifier
        self._state_of = state_of
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._observers: dict[abc.ObserverBase[TaskState], str] = {}
        self._waiters: WeakSet[abc.ObserverBase[TaskState]] = WeakSet()
        self._runs: dict[abc.ObserverBase[TaskState], list[Run]] = {}  # those whose handlers are the waiters
        self._thread: threading.Thread | None = None

    def outcome(self, id: str) -> Observable[TaskState]:
        def subscribe(observer: abc.ObserverBase[TaskState], _: object = None) -> abc.DisposableBase:
            self._notifier.refuse_if_inherited()
            if self._closed.is_set():
                observer.on_error(ServiceClosed("the service is shut down"))
                return Disposable()
            with self._lock:
                if self._thread is None:
                    thread = new_thread("watcher", self._serve)
                    thread.start()
                    self._thread = thread
                self._observers[observer] = id
                if is_waiting.get():
                    self._waiters.add(observer)
                    if (argument := handler_argument.get()) is not None:
                        self._runs[observer] = argument if isinstance(argument, list) else [argument]
            end_wait = give_up_place() if is_waiting.get() else None
            return Disposable(partial(self._remove, observer, end_wait))

        return Awaitable(subscribe)

    def close(self, timeout: float | None) -> None:
        self._closed.set()
        if thread := self._thread:
            thread.join(timeout)

    def _remove(self, observer: abc.ObserverBase[TaskState], end_wait: Callable[[], None] | None = None) -> None:
        with self._lock:
            self._observers.pop(observer, None)
            self._runs.pop(observer, None)
        if end_wait:
            end_wait()

    def _serve(self) -> None:
        while True:
            with self._lock:
                watched = dict(self._observers)
                if not watched:
                    self._thread = None
                    return
            # A shutdown takes one last look, since the runs that it waited for may be these.
            is_last_look = self._closed.is_set()
            try:
                records = self._store.read(sorted(set(watched.values())))
            except Exception as error:
                if is_last_look or not _may_pass(error):
                    for observer in watched:
                        self._finish(observer, error)
                self._closed.wait(1)
                continue
            for observer, id in watched.items():
                if result := self._result(id, records.get(id), is_last_look):
                    self._finish(observer, result)
                elif records[id].state == "waiting":
                    self._cut_off_if_stopping(observer)
            self._closed.wait(max(POLL, len(watched) / 2000))

    def _cut_off_if_stopping(self, observer: abc.ObserverBase[TaskState]) -> None:
        """A draining node starts no job, so if it is the only one, a handler that waits for a job would never end."""
        runs = self._runs.get(observer, [])
        if runs and runs[0].stopping:
            for run in runs:
                with suppress(LeaseLost):  # the run has just ended
                    engine_side(run).steps().cut_off(_CUT_OFF)
            self._finish(observer, ServiceClosed(f"this run is cut off, at no cost in attempts: {_CUT_OFF}"))

    def _result(self, id: str, record: Record | None, is_last_look: bool) -> TaskState | Exception | None:
        if record is None:
            return UnknownTask(id)
        if not record.is_job:
            return ValueError(f"task {id!r} recurs, so it has no one outcome; see history()")
        if record.status == "live":
            return ServiceClosed("the service was shut down before the job finished") if is_last_look else None
        try:
            return self._state_of(record)
        except Exception as error:
            return None if _may_pass(error) and not is_last_look else error

    def _finish(self, observer: abc.ObserverBase[TaskState], result: TaskState | Exception) -> None:
        self._remove(observer)
        # A caller blocked in `.run()` may itself be a subscriber, on the notifier's thread, so that cannot wake it.
        call = guarded if observer in self._waiters else self._notifier.call
        if isinstance(result, Exception):
            call(partial(observer.on_error, result))
        else:
            call(partial(observer.on_next, result))
            call(observer.on_completed)


def _may_pass(error: Exception) -> bool:
    """An outage ends no wait: the job goes on when the store is back."""
    return isinstance(error, StoreError) and not isinstance(error, SchemaError)
