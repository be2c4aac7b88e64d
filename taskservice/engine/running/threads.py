"""The pool of a started node: the service's workers, and those of each queue that has its own."""

import inspect
import sys
from asyncio import AbstractEventLoop
from collections.abc import Callable
from functools import partial

from ..calls import Call
from ..context import NodeContext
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
        self.runner.on_hand_off = lambda call: self._workers(call).blocking.discard(call)
        # Python 3.12 starts no thread while the process exits, and any handler may then return a coroutine.
        if sys.version_info[:2] == (3, 12) or any(map(inspect.iscoroutinefunction, context.handlers.values())):
            self.runner.event_loop.start()

    def dispatch(self, calls: list[Call]) -> None:
        for call in calls:
            self._workers(call).ready.put(call)

    def close(self) -> None:
        for workers in (self._shared, *self._own.values()):
            workers.close()
        super().close()

    def on_ended(self, call: Call) -> None:
        workers = self._workers(call)
        self.finished.append(call)
        workers.free_place()
        if workers.ready.empty():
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
        if (key := (queue.name, queue.workers)) not in self._own:  # only in `dispatch`, on the node's thread
            self._own = self._own | {key: Workers(self, queue.workers, partial(self.capacity, queue))}
        return self._own[key]
