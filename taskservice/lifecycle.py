"""The life of a service in one process: connecting, running as a node, forking and shutting down."""

import atexit
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterable
from datetime import timedelta
from multiprocessing import parent_process, util
from typing import Any, Self

from .checks import check_name
from .control import Control
from .engine.drivers import Background, Ticker
from .engine.roster import Roster
from .engine.setup import running_for
from .engine.tally import Tally
from .errors import ServiceClosed
from .forks import ForkAware
from .interruptions import is_interrupting
from .logs import about, log
from .model.edits import Request
from .observables import EventStream, Notifier, Single
from .registry import Registry
from .times import SECOND, Duration, optional_micros, to_timedelta
from .watcher import Watcher
from .writer import Writer

# At the end of the process, runs in progress get this long. Writes in flight are always finished.
_EXIT_TIMEOUT = 10.0
# How long a chain of callbacks, each scheduling more, may grow during a shutdown.
_LAST_ROUNDS = 10


class Lifecycle(Control, Registry, ForkAware):
    _events: EventStream
    _ticker: Ticker | None
    _undeclared: list[Request]
    _stopping: bool
    _closed: bool

    @property
    def node(self) -> str:
        """This node's name in the ledger. Each process has a new one, so it never inherits a lease."""
        return self._setup.node

    def start(self, *, queues: Iterable[str] | None = None) -> None:
        """Become a node, for all the queues that this service knows or for those named."""
        with self._lifecycle:
            self._refuse_if_stopping()
            self._connect()
            if self._background is not None:
                return
            if self._ticker is not None and self._ticker.is_ticking:
                raise RuntimeError("cannot start() while tick() is running")
            if queues is not None:
                names = [check_name(name, "queue") for name in ([queues] if isinstance(queues, str) else queues)]
                self._know_queues(names)
                self._setup.only_queues = frozenset(names)
            if self._ticker is not None:
                self._ticker.close(0)
                self._ticker = None
            # A run that ends as the process exits needs these threads, and Python 3.12 starts none by then.
            self._writer.start()
            self._events.start()
            background = Background(self._setup)
            try:
                self._store_declarations(background.node.roster)
            except BaseException:
                background.discard()
                raise
            background.start()
            self._background = background
        log.info("node %s started on %s", self.node, self._store.description, extra=about(self.node))

    def tick(self) -> int:
        """Run everything that is due, on this thread, and return the number of runs."""
        self._refuse_if_stopping()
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
        Writes in flight are bounded by the store's own timeout instead.
        Called where waiting would be waiting for itself, as in a handler, it returns at once.
        """
        micros = optional_micros(timeout, "timeout", allow_zero=True)
        seconds = None if micros is None else micros / SECOND
        was_stopping, self._stopping = self._stopping, True
        in_callback = self._notifier.owns_current_thread() or self._events.owns_current_thread()
        if not (in_callback or running_for.get() is self._setup or is_interrupting()):
            self._close(seconds)
        elif not was_stopping or seconds is not None:
            if driver := self._background or self._ticker:
                driver.node.drain()
            threading.Thread(target=self._close, args=[seconds], name="taskservice-shutdown", daemon=False).start()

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

    def _refuse_if_stopping(self) -> None:
        if self._stopping:
            raise ServiceClosed("the service is shut down")

    def _at_exit(self) -> None:
        self._stopping = True
        self._close(_EXIT_TIMEOUT)

    def _close(self, timeout: float | None) -> None:
        with self._lifecycle:  # waits out a start() in progress
            background, ticker = self._background, self._ticker
        if background:
            background.stop(timeout)
            background.join(timeout)
        if ticker:
            ticker.close(timeout)
        if self._closed:
            return
        deadline = None if timeout is None else time.monotonic() + min(max(timeout, 1), 5)

        def grace() -> float | None:
            return None if deadline is None else max(deadline - time.monotonic(), 0.05)

        for _ in range(_LAST_ROUNDS):
            submitted = self._writer.submitted
            self._events.flush(grace())
            self._writer.flush()
            self._notifier.flush(grace())
            if self._writer.submitted == submitted:
                break
        with self._lifecycle:
            if self._closed:
                return
            self._writer.close()
            self._watcher.close(grace())
            self._closed = True
        self._notifier.close(grace())
        self._events.close(grace())
        atexit.unregister(self._at_exit)
        if not (background and background.is_alive):
            self._setup.store.close()

    def _ready_ticker(self) -> Ticker:
        with self._lifecycle:
            self._connect()
            if self._background is not None:
                raise RuntimeError("tick() is for a service that is not started")
            if self._ticker is None:
                self._refuse_if_stopping()
                self._ticker = Ticker(self._setup, self._writer.flush)
            ticker = self._ticker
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

    def _submit(self, request: Request) -> Single[Any]:
        self._connect()
        single: Single[Any] = Single(self._notifier)
        self._writer.submit(request, single.settle)
        return single
