"""Reading a large ranked lane again, a page at a time, so that no step stalls and an idle node stays idle.

A poll for what is new misses a task that was committed long after it was written, or that is due again with an old
time. Nor does it say which tasks other nodes have taken.
"""

from collections.abc import Iterable

from ...stores.protocols import Due, LanePages, LanePosition
from ..context import NodeContext, Periodic

PAGE = 2000
# A task that commits late is usually among the newest, so those are read every second.
NEWEST = 500


class LaneSweep:
    def __init__(self, context: NodeContext, pages: LanePages, queue: str, rest: float, most: int) -> None:
        """After a page it rests `rest` times as long as that took. A round ends after `most` tasks."""
        self._context = context
        self._pages = pages
        self._queue = queue
        self._rest = rest
        self._most = most
        self._newest = Periodic(context.clock, 1.0)
        self._page_at = 0.0
        self._position: LanePosition | None = None
        self._count = 0
        self._unseen: set[str] = set()

    def saw(self, hints: list[Due]) -> None:
        """Another read has found these due, so this round must not take them for gone."""
        if self._unseen:
            self._unseen.difference_update([hint.id for hint in hints])

    def read(self, known: Iterable[str], now: int) -> tuple[list[Due], set[str]]:
        """Whatever it is time to read: due tasks, and at the end of a round, those of `known` that it did not find."""
        context, began = self._context, self._context.clock.monotonic()
        hints: list[Due] = []
        gone: set[str] = set()
        if began >= self._page_at:
            if self._position is None:
                self._unseen, self._count = set(known), 0
            hints, self._position = self._pages.ranked_page(self._queue, context.handlers, self._position, now, PAGE)
            self._count += len(hints)
            self.saw(hints)
            if self._position is None:
                gone, self._unseen = self._unseen, set()
            elif self._count >= self._most:
                self._position, self._unseen = None, set()
            ended = context.clock.monotonic()
            self._page_at = ended + (ended - began) * self._rest
        if self._newest.is_due():
            hints += self._pages.newest_ranked(self._queue, context.handlers, now, NEWEST)
            self._newest.done()
        return hints, gone
