"""The work of one queue that this node could claim, in the order it should, and when to poll for more."""

from collections import defaultdict, deque

from ...api.queues import Queue
from ...stores.protocols import Due
from ...timing.times import SECOND
from ..cluster.membership import Membership
from ..context import NodeContext
from . import sharing

# Work is leased this long before it is due, so that the store adds nothing to its lateness.
AHEAD = 100_000
FEWEST_HINTS = 32  # that a poll asks for
# While work arrives from other processes, a queue is polled this often, until none has for this long.
_BRISK_POLL, _BRISK_FOR = 0.02, 3.0
_ANNOUNCED_WITHIN = 0.05
# A long backlog is kept without polling for as long as a quick node needs to get through it.
_CALLS_A_SECOND, _LONGEST_PAUSE = 10_000, 30.0

# One call of a handler: a hint, or a batch of them. A tuple, because the garbage collector stops tracking those.
CallHints = tuple[Due, ...]


class Backlog:
    def __init__(self, context: NodeContext, membership: Membership, queue: str) -> None:
        self._context = context
        self._membership = membership
        self._queue = queue
        self._poll_at = 0.0
        self._has_news = self._is_routine = False
        self._surprised_at = float("-inf")
        self._batches_sought = 2
        self.awaits_first_burst = False
        self.is_lone_news = False  # the last poll followed news, and found one task and no more
        self._offers: dict[str, Due] = {}
        self.calls: deque[CallHints] = deque()

    def offer(self, hint: Due) -> None:
        """This process has just made a task due. It claims the task itself, whichever node's share it is in."""
        self._offers[hint.id] = hint
        self.calls.append((hint,))

    @property
    def has_offers(self) -> bool:
        return bool(self._offers)

    def withdraw(self, taken: Due) -> None:
        if self._offers.get(taken.id, taken).rev <= taken.rev:
            self._offers.pop(taken.id, None)

    def hurry(self) -> None:
        """This process knows that the queue has changed."""
        self._has_news = True

    def announce(self) -> None:
        """Work has been stored. If a poll found it just before this word came, that is no reason to poll briskly."""
        if self._context.clock.monotonic() - self._surprised_at < _ANNOUNCED_WITHIN:
            self._surprised_at = float("-inf")
        self._is_routine = False  # the poll may still be going on

    def wants_poll(self, now: int, monotonic: float) -> bool:
        has_due = bool(self.calls) and self.calls[0][0].wake <= now + AHEAD
        return monotonic >= self._poll_at or (self._has_news and not has_due)

    def urgency(self, monotonic: float) -> float:
        """Lower is polled first. News goes ahead of routine polls, unless those are long overdue."""
        return min(self._poll_at, monotonic - self._context.poll_factor) if self._has_news else self._poll_at

    def next_poll(self) -> float:
        """When to ask again, by the monotonic clock."""
        return 0.0 if self._has_news or self.calls else self._poll_at

    def begin_poll(self, queue: Queue, wanted: int) -> int:
        """Returns how many hints to ask for. News that arrives from here on leads to another poll."""
        self._is_routine, self._has_news = not self._has_news, False
        self.calls.clear()
        if queue.batch_size:
            return queue.batch_size * self._batches_sought
        return max(min(wanted, queue.max_concurrency or wanted), FEWEST_HINTS) * self._membership.size

    def fill(self, queue: Queue, hints: list[Due], now: int, lead: int) -> int | None:
        """Take a poll's hints, up to `lead` ahead of their time. Returns how long until more of them can be claimed."""
        waits = []
        # With one slot there is nothing to share, and order matters.
        if self._membership.size > 1 and queue.max_concurrency != 1:
            hints, wait = sharing.in_claim_order(self._membership, self._queue, hints, now)
            waits += [] if wait is None else [wait]
        self.calls.extend([(hint,) for hint in hints if hint.wake <= now + lead])
        if len(self.calls) < len(hints):
            # Waiting out part of the lead lets one claim take several tasks.
            waits.append(hints[len(self.calls)].wake - now - lead + AHEAD // 3)
        if self._offers:
            polled = {call[0].id for call in self.calls}
            self.calls.extendleft((hint,) for id, hint in reversed(self._offers.items()) if id not in polled)
        return min(waits, default=None)

    def fill_batches(self, queue: Queue, size: int, hints: list[Due], now: int) -> bool:
        """Group a poll's hints by handler. Says whether a wider poll might find a batch where this one found none."""
        by_handler: dict[str, list[Due]] = defaultdict(list)
        for hint in hints:
            if hint.wake <= now:
                by_handler[hint.handler].append(hint)
        for handler, group in by_handler.items():
            head_start = sharing.head_start(self._membership, self._queue, handler)
            for start in range(0, len(group), size):
                batch = group[start : start + size]
                wakes = [hint.wake for hint in batch]
                ready = max(wakes) if len(batch) == size else batch_wait_ends(queue, min(wakes))
                if ready is None or ready + head_start > now:
                    if not start:  # waiting to fill a batch is no stall
                        self._membership.note_progress(self._queue, handler, now)
                    break
                self.calls.append(tuple(batch))
        # With a batch's worth of hints for each handler, at least one handler has a full batch.
        enough = len(self._context.handlers) + 2
        if len(hints) < size * self._batches_sought:
            self._batches_sought = max(len(hints) // size + 1, 2)
        elif self._batches_sought < enough and (not self.calls or len(self.calls[0]) < size):
            self._batches_sought = min(self._batches_sought * 3, enough)
            return True
        return False

    def end_poll(self, now: int, began: float, wait: int | None, found: int) -> None:
        context = self._context
        self.is_lone_news = not self._is_routine and found == 1
        # A hint that is old is no sign of new work: the pointer of a writer that died comes up again and again.
        if self._is_routine and any(hint.wake <= now < max(hint.wake, hint.rev) + SECOND for hint, *_ in self.calls):
            self._surprised_at = began
        is_brisk = began - self._surprised_at < _BRISK_FOR
        poll = _BRISK_POLL if is_brisk else context.store.idle_poll * context.poll_factor
        # A slow poll is followed by a long pause, so that polling takes a bounded share of the node's time.
        longest = min(max(len(self.calls) / _CALLS_A_SECOND, 1.0), _LONGEST_PAUSE)
        pause = max(poll, min((context.clock.monotonic() - began) * (10 if self.calls else 3), longest))
        self._poll_at = began + (pause if wait is None else min(pause, max(wait / SECOND, _BRISK_POLL)))


def is_batch_ready(queue: Queue, size: int, oldest: int, now: int) -> bool:
    ends = batch_wait_ends(queue, oldest)
    return size == queue.batch_size or (ends is not None and ends <= now)


def batch_wait_ends(queue: Queue, oldest: int) -> int | None:
    return None if queue.batch_wait is None else oldest + queue.batch_wait
