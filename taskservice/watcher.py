"""Waiting for jobs to finish, on whichever node."""

import threading
from collections.abc import Callable
from functools import partial

from reactivex import Observable, abc
from reactivex.disposable import Disposable

from .engine.setup import POLL
from .errors import ServiceClosed, StoreError, UnknownTask
from .model.record import Record
from .observables import Awaitable, Notifier
from .stores.base import Store
from .views import TaskState


class Watcher:
    """One thread polls for all the jobs that have a subscriber."""

    def __init__(self, store: Store, notifier: Notifier, state_of: Callable[[Record], TaskState]) -> None:
        self._store = store
        self._notifier = notifier
        self._state_of = state_of
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._observers: dict[abc.ObserverBase[TaskState], str] = {}
        self._thread: threading.Thread | None = None

    def outcome(self, id: str) -> Observable[TaskState]:
        def subscribe(observer: abc.ObserverBase[TaskState], _: object = None) -> abc.DisposableBase:
            with self._lock:
                self._observers[observer] = id
                if self._thread is None:
                    self._thread = threading.Thread(target=self._serve, name="taskservice-watcher", daemon=True)
                    self._thread.start()
            return Disposable(partial(self._remove, observer))

        return Awaitable(subscribe)

    def close(self, timeout: float | None) -> None:
        self._closed.set()
        if thread := self._thread:
            thread.join(timeout)

    def _remove(self, observer: abc.ObserverBase[TaskState]) -> None:
        with self._lock:
            self._observers.pop(observer, None)

    def _serve(self) -> None:
        while True:
            with self._lock:
                watched = dict(self._observers)
                if not watched:
                    self._thread = None
                    return
            try:
                self._check(watched)
            except StoreError:
                self._closed.wait(1)  # the job goes on when the store is back
            except Exception as error:
                for observer in watched:
                    self._finish(observer, error)
            self._closed.wait(max(POLL, len(watched) / 2000))

    def _check(self, watched: dict[abc.ObserverBase[TaskState], str]) -> None:
        if self._closed.is_set():
            raise ServiceClosed("the service was shut down before the job finished")
        records = self._store.read(sorted(set(watched.values())))
        for observer, id in watched.items():
            record = records.get(id)
            if record is None:
                self._finish(observer, UnknownTask(id))
            elif not record.is_job:
                self._finish(observer, ValueError(f"task {id!r} recurs, so it has no one outcome; see history()"))
            elif record.status != "live":
                self._finish(observer, self._state_of(record))

    def _finish(self, observer: abc.ObserverBase[TaskState], result: TaskState | Exception) -> None:
        self._remove(observer)
        if isinstance(result, Exception):
            self._notifier.call(partial(observer.on_error, result))
        else:
            self._notifier.call(partial(observer.on_next, result))
            self._notifier.call(observer.on_completed)
