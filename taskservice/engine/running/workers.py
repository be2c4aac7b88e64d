"""The threads behind one number of workers: the service's, or those of a queue that has its own."""

import queue
import threading
from collections import deque
from collections.abc import Callable

from ...runtime.logs import about, log
from ...runtime.threads import new_thread
from ..calls import Call
from .pool import Pool

_THREADS_AT_FIRST = 16


class Workers:
    """`size` limits places, not threads: an async call holds a place, and gives its thread back at once.

    Further threads start as plain handlers need them. All are daemons, so that a hung handler cannot keep the process
    alive, as it would in a `ThreadPoolExecutor`.
    """

    def __init__(self, pool: Pool, size: int, capacity: Callable[[], int]) -> None:
        self._pool = pool
        self._capacity = capacity
        self.ready: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        # A queue of tokens, because a Semaphore is written in Python and would cost a tenth of a short run.
        self._places: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._overdrawn: deque[None] = deque()  # places taken by resumed calls when none was free
        self.blocking: set[Call] = set()  # calls that may keep their thread
        self._threads = 0
        self._starting = threading.Lock()
        self._closed = False
        for _ in range(size):
            self._places.put(None)
        for _ in range(min(size, _THREADS_AT_FIRST)):
            self._add_thread()

    def close(self) -> None:
        self._closed = True
        for _ in range(self._threads):
            self.ready.put(None)
            self._places.put(None)

    def free_place(self) -> None:
        if self._overdrawn:
            try:
                return self._overdrawn.pop()
            except IndexError:  # another thread was first
                pass
        self._places.put(None)

    def take_place_now(self) -> None:
        """The node may then be briefly over its size: waiting here could block the event loop."""
        try:
            self._places.get_nowait()
        except queue.Empty:
            self._overdrawn.append(None)

    def keep_a_thread_free(self) -> None:
        if self._threads < self._capacity():
            with self._starting:
                if len(self.blocking) >= self._threads and self._threads < self._capacity() and not self._closed:
                    try:
                        self._add_thread()
                    except RuntimeError as error:  # the calls wait for the threads that there are
                        log.warning("cannot start another worker: %s", error, extra=about(self._pool.context.node))

    def _work(self) -> None:
        for call in iter(self.ready.get, None):
            self._places.get()
            try:
                self._start(call)
            except BaseException:  # a fault of the runner's own, or of a logging handler
                self._recover(call)
            del call  # an idle thread would keep its payload and its result alive

    def _start(self, call: Call) -> None:
        self.blocking.add(call)
        if len(self.blocking) >= self._threads and self._pool.runner.needs_thread(call):
            self.keep_a_thread_free()
        if not self._pool.execute(call):
            self.free_place()
        self.blocking.discard(call)

    def _recover(self, call: Call) -> None:
        self.blocking.discard(call)
        self._pool.runner.abandon(call)
        self._pool.on_ended(call)
        try:
            log.exception("running task %r failed", call.claims[0].record.id, extra=about(self._pool.context.node))
        except BaseException:
            return

    def _add_thread(self) -> None:
        new_thread(f"worker-{self._threads}", self._work).start()
        self._threads += 1
