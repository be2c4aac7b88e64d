"""The work of one queue that this node could claim, in the order it should."""

from collections import defaultdict, deque
from collections.abc import Container

from ..queues import Queue
from ..stores.base import Due
from .roster import Roster
from .setup import POLL, Setup

# Work in another node's share is left to it for this long.
HEAD_START = 100_000


class Backlog:
    def __init__(self, setup: Setup, roster: Roster, queue: str) -> None:
        self._setup = setup
        self._roster = roster
        self._queue = queue
        self._look_at = 0.0
        self._worth_a_look = False
        # Each item is one call of a handler: a hint, or a batch of them.
        self.calls: deque[list[Due]] = deque()

    def hurry(self) -> None:
        self._worth_a_look = True

    def refresh(self, queue: Queue, now: int, horizon: int, wanted: int, skip: Container[str], spare: int) -> None:
        began = self._setup.clock.monotonic()
        if began < self._look_at and (self.calls or not self._worth_a_look):
            return
        self._worth_a_look = False
        self.calls.clear()
        if queue.batch_size is None:
            self._find_runs(now, horizon, max(2 * wanted, 32) * self._roster.size + spare, skip)
        else:
            self._find_batches(queue, queue.batch_size, now, skip)
        # A long list is slow to make and slow to go stale.
        cost = self._setup.clock.monotonic() - began
        self._look_at = began + (min(max(POLL, 10 * cost), 1.0) if self.calls else POLL)

    def next_look(self) -> float:
        return 0.0 if self._worth_a_look else self._look_at

    def _find_runs(self, now: int, horizon: int, limit: int, skip: Container[str]) -> None:
        found = self._setup.store.due(self._queue, self._setup.handlers, horizon, limit)
        hints = [hint for hint in found if hint.id not in skip]
        if self._roster.size > 1:
            mine, others = [], []
            for hint in hints:
                if self._roster.owns(self._queue, hint.handler, hint.id):
                    mine.append((hint.wake, hint))
                elif hint.wake + HEAD_START <= now:
                    others.append((hint.wake + HEAD_START, hint))
            # Helping from the far end of a burst keeps out of its owner's way.
            hints = [hint for _, hint in sorted(mine + others[::-1], key=lambda item: item[0])]
        self.calls.extend([hint] for hint in hints)

    def _find_batches(self, queue: Queue, size: int, now: int, skip: Container[str]) -> None:
        setup = self._setup
        limit = size * (len(setup.handlers) + 2)
        by_handler: dict[str, list[Due]] = defaultdict(list)
        for hint in setup.store.due(self._queue, setup.handlers, now, limit):
            if hint.id not in skip:
                by_handler[hint.handler].append(hint)
        for handler, hints in by_handler.items():
            mine = self._roster.size == 1 or self._roster.owns(self._queue, handler, handler)
            for start in range(0, min(len(hints), limit), size):
                batch = hints[start : start + size]
                ready = batch[-1].wake if len(batch) == size else _patience_ends(queue, batch[0].wake)
                if ready is None or ready + (0 if mine else HEAD_START) > now:
                    if not start:  # waiting to fill a batch is no stall
                        self._roster.note_progress(self._queue, handler, now)
                    break
                # Hints can be stale, and a batch that comes up short has to be handed back.
                records = setup.store.read([hint.id for hint in batch])
                if sum(record.wake is not None and record.wake <= now for record in records.values()) < len(batch):
                    self.hurry()
                    break
                self.calls.append(batch)


def is_batch_ready(queue: Queue, size: int, oldest: int, now: int) -> bool:
    patience_ends = _patience_ends(queue, oldest)
    return size == queue.batch_size or (patience_ends is not None and patience_ends <= now)


def _patience_ends(queue: Queue, oldest: int) -> int | None:
    return None if queue.batch_wait is None else oldest + queue.batch_wait
