"""The pool of a started node: worker threads, and a timer for calls that were leased ahead of their time."""

import inspect
import sys
import threading
from asyncio import AbstractEventLoop
from collections.abc import Callable
from functools import partial

from ...runtime.threads import new_thread
from ...timing.times import SECOND
from ..calls import Call
from ..context import POLL, NodeContext
from .pool import Pool
from .workers import Workers


class ThreadPool(Pool):
    def __init__(self, context: NodeContext, on_room: Callable[[], None], loop: AbstractEventLoop | None) -> None:
        super().__init__(context)
        self.runner.event_loop.borrowed = loop
        self._on_room = on_room
        self._shared = Workers(self, context.workers, partial(self.capacity, None))
        # By queue and size, so that calls which were claimed before a change of size keep their places.
        self._own: dict[tuple[str, int], Workers] = {}
        self._early: dict[int, list[Call]] = {}  # by due time
        self._timer = threading.Condition()
        self._closed = False
        self.essential_threads = [new_thread("timer", self._time)]
        self.essential_threads[0].start()
        self.runner.on_hand_off = lambda call: self._workers(call).blocking.discard(call)
        # Python 3.12 starts no thread while the process exits, and any handler may then return a coroutine.
        if sys.version_info[:2] == (3, 12) or any(map(inspect.iscoroutinefunction, context.handlers.values())):
            self.runner.event_loop.start()

    @property
    def has_line(self) -> bool:
        everyone = self._shared, *self._own.values()
        return any(not workers.ready.empty() for workers in everyone) or self.slot_lines.has_waiting

    def dispatch(self, calls: list[Call]) -> None:
        now = self.context.clock.micros()
        with self._timer:
            self._release(now)
            for call in calls:
                if call.due <= now:
                    (self._workers(call) if call.queue.workers else self._shared).ready.put(call)
                else:
                    self._early.setdefault(call.due, []).append(call)
            if self._early:
                self._timer.notify()

    def close(self) -> None:
        with self._timer:
            self._closed = True
            self._timer.notify()
        for workers in (self._shared, *self._own.values()):
            workers.close()
        super().close()

    def on_ended(self, call: Call) -> None:
        if call.queue.workers or call.queue.max_concurrency:
            workers, is_followed = self._workers(call), self.slot_lines.leave(call)
        else:
            workers, is_followed = self._shared, False
        self.finished.append(call)
        workers.free_place()
        if workers.ready.empty() and not is_followed:
            self._on_room()

    def on_waiting(self, call: Call) -> None:
        self._workers(call).free_place()
        self._workers(call).keep_a_thread_free()
        self._on_room()

    def on_resumed(self, call: Call) -> None:
        self._workers(call).take_place_now()

    def _workers(self, call: Call) -> Workers:
        queue = call.queue
        if queue.workers is None:
            return self._shared
        if (key := (queue.name, queue.workers)) not in self._own:  # only under the timer's lock, in `dispatch`
            self._own = self._own | {key: Workers(self, queue.workers, partial(self.capacity, queue))}
        return self._own[key]

    def _time(self) -> None:
        with self._timer:
            while not self._closed:
                now = self.context.clock.micros()
                self._release(now)
                self._timer.wait(min((min(self._early) - now) / SECOND, POLL) if self._early else None)

    def _release(self, now: int) -> None:
        for due in sorted(due for due in self._early if due <= now):
            for call in self._early.pop(due):
                self._workers(call).ready.put(call)
