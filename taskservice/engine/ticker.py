"""`service.tick()`: driving a node on the caller's thread."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..runtime.threads import new_thread
from ..timing.times import SECOND
from .background import LAST_COMMIT
from .calls import Call
from .claiming.batches import batch_wait_ends
from .claiming.horizon import FixedHorizon
from .context import POLL, NodeContext
from .node import Node
from .running.pool import Pool

_SLOT_WAIT = SECOND // 10


class Ticker:
    def __init__(self, context: NodeContext, finish_writes: Callable[[], None]) -> None:
        self._context = context
        self._finish_writes = finish_writes
        self._pool = _InlinePool(context, self._stand_in)
        self._ticking = threading.Lock()
        self.node_lock = threading.Lock()  # while a handler runs, other threads use the node too
        self._stand_ins: list[threading.Thread] = []
        self._closed = False
        self._limit_waits: dict[str, float] = {}  # by queue, as the last tick left them
        self.node = Node(context, self._pool, takes_share=False)

    def tick(self) -> int:
        if not self._ticking.acquire(blocking=False):
            raise RuntimeError("tick() is already running on this service")
        try:
            if not self.node.draining:
                self.node.check_store()
            if self.node.outdated:
                raise self.node.outdated
            return 0 if self.node.draining else self._tick()
        finally:
            self._ticking.release()

    @property
    def is_ticking(self) -> bool:
        return self._ticking.locked()

    def ready_time(self, name: str, wake: int) -> int:
        """When `tick` will find something in a queue whose first task wakes at `wake`."""
        now = self._context.clock.micros()
        if wake > now:
            return wake
        with self.node_lock:
            self.node.queues.sync(reread=False)
            queue = self.node.queues.get(name)
            if name in self._limit_waits:
                is_timed = not (queue.max_concurrency or queue.group_concurrency)
                # New work of another group may come at any time.
                return now + (round(min(self._limit_waits[name], 1) * SECOND) if is_timed else _SLOT_WAIT)
            if queue.batch_size is None or self.node.claimer.poller.has_batch(queue, now):
                return wake
            return min(batch_wait_ends(queue, wake) or now + SECOND, now + SECOND)

    def close(self, timeout: float | None) -> None:
        """Let a tick on another thread finish the run that it has started."""
        with self.node_lock:
            self.node.drain()
        finished = self._ticking.acquire(timeout=-1 if timeout is None else timeout)
        if not finished:
            self.node.give_up()
            finished = self._ticking.acquire(timeout=LAST_COMMIT)
        if finished:
            self._ticking.release()
        with self.node_lock:
            if self._closed:
                return
            self._closed = True
            if not self.node.is_idle:
                self.node.maintain(chain=False)
            self.node.leave()
        self._pool.close()

    def _tick(self) -> int:
        node, before = self.node, self._pool.runs
        node.claimer.horizon = FixedHorizon(self._context.clock)
        self._pool.runner.lifespans.enter(self._context.lifespans)
        node.expect_changes()
        if self._step_until_claimed():
            with self._keeping_leases():
                try:
                    while self._pool.run_next() or self._step_until_claimed() or self._join_stand_in():
                        pass
                except BaseException:
                    self._abandon()
                    raise
        waits = {
            name: node.claimer.limiter.wait(name) for name, queue in node.queues.served.items() if queue.has_limits
        }
        self._limit_waits = {name: max(wait, 0) for name, wait in waits.items() if wait < float("inf")}
        node.claimer.limiter.give_back_all()
        return self._pool.runs - before

    def _step_until_claimed(self) -> bool:
        """Step until there is something to run, or nothing more is due."""
        node, clock = self.node, self._context.clock
        # A commit waits for a record that another transaction has locked, but not for ever.
        give_up_at = clock.monotonic() + self._context.lease / SECOND
        with self.node_lock:
            self._finish_writes()  # what a handler has just enqueued may be due too
            if made_due := self._pool.take_made_due():
                node.claimer.horizon.admit(made_due)
                node.claimer.poller.forget_refusals()
            node.claimer.poller.hurry()
            while not self._pool.unstarted:
                node.trouble = None
                pause = node.step()
                if node.trouble is not None:
                    raise node.trouble
                if pause and not self._pool.unstarted:
                    if not node.leases.uncommitted or clock.monotonic() > give_up_at:
                        return False
                    time.sleep(pause)
        return True

    def _abandon(self) -> None:
        self._pool.interrupt()
        with self.node_lock:
            self.node.maintain(chain=False)

    def _stand_in(self, waiting: Call) -> None:
        """A handler waits for another job's outcome, which keeps this thread from running that job."""

        def run_due() -> None:
            while self._pool.is_waiting(waiting) and not self.node.draining:
                try:
                    self.node.claimer.horizon = FixedHorizon(self._context.clock)
                    self.node.claimer.poller.forget_refusals()
                    is_busy = self._pool.run_next() or self._step_until_claimed()
                except Exception:  # the node has logged it, and the wait goes on through an outage
                    is_busy = False
                if not is_busy:
                    time.sleep(POLL)

        thread = new_thread("tick", run_due)
        thread.start()
        self._stand_ins.append(thread)

    def _join_stand_in(self) -> bool:
        if not self._stand_ins:
            return False
        self._stand_ins.pop().join()
        return True

    @contextmanager
    def _keeping_leases(self) -> Iterator[None]:
        done = threading.Event()

        def keep() -> None:
            while not done.wait(POLL):
                with self.node_lock:
                    self.node.renew()
                    self.node.watch_runs()
                    self.node.maintain(chain=False)

        keeper = new_thread("leases", keep)
        keeper.start()
        try:
            yield
        finally:
            done.set()
            keeper.join()
            self.node.trouble = None


class _InlinePool(Pool):
    """Runs one call at a time, on the thread that asks, and waits for an async one to end."""

    def __init__(self, context: NodeContext, on_waiting: Callable[[Call], None]) -> None:
        super().__init__(context)
        self._on_waiting = on_waiting
        self._ended = threading.Condition()
        self._order: deque[Call] = deque()
        self._running: set[Call] = set()
        self._made_due: list[str] = []
        self.runs = 0

    def take_made_due(self) -> list[str]:
        with self._ended:
            made_due, self._made_due = self._made_due, []
        return made_due

    def dispatch(self, calls: list[Call]) -> None:
        self._order.extend(calls)

    def run_next(self) -> bool:
        with self._ended:
            if not self._order:
                return False
            call = self._order.popleft()
            self._running.add(call)
        if self.execute(call):
            with self._ended:
                self._ended.wait_for(lambda: call not in self._running)
        self._running.discard(call)
        if call.error is not None and issubclass(type(call.error), KeyboardInterrupt):
            raise call.error
        return True

    def interrupt(self) -> None:
        """Hand back what has not started, and give what is running a moment to stop."""
        for call in self.unstarted.copy():
            self.take_back(call)
        with self._ended:
            for call in self._running:
                for claim in call.claims:
                    claim.revoked = True
            self._ended.wait_for(lambda: not self._running, LAST_COMMIT)

    def on_ended(self, call: Call) -> None:
        with self._ended:
            super().on_ended(call)
            self._made_due += (id for claim in call.claims for id in claim.made_due or ())
            self.runs += sum(report.kind != "unstarted" for report in call.reports)
            self._running.discard(call)
            self._ended.notify_all()

    def on_waiting(self, call: Call) -> None:
        self._on_waiting(call)
