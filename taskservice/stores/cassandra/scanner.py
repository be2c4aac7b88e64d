"""One node's view of a queue's open buckets, and the tasks in them that may be due."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from sortedcontainers import SortedSet

from ...model.spans import FOREVER
from ...timing.clock import Clock
from ...timing.times import SECOND
from .agenda import Partition
from .buckets import Buckets, Pointer, decode_page
from .hints import Hints
from .ranking import Ranking
from .rations import Rations
from .seal import LEAD, Seal

_AGENDA_ROWS = 2000
_MOST_OPEN = 50_000
_PARTITIONS_A_READ = 64
# A node orders at most about this many tasks of a queue that have a priority or a group: the oldest.
_MOST_RANKED = 500_000


@dataclass(slots=True)
class OpenPartition:
    """One shard of a bucket that is not known to be closed."""

    version: int  # of its agenda row
    loaded_version: int | None = None
    pages: set[int] = field(default_factory=set)
    pointers: list[Pointer] = field(default_factory=list)
    is_shed: bool = False  # `pointers` was emptied to save memory, and the next read fills it again
    examined_at: float = float("-inf")
    revisit_at: float = 0.0
    backoff: float = 1.0


class Scanner:
    """Follows a queue's agenda and loads its buckets into `hints`. It belongs to the thread that runs the steps."""

    def __init__(self, queue: str, buckets: Buckets, seal: Seal, clock: Clock, shards: int) -> None:
        self.queue = queue
        self._buckets = buckets
        self._seal = seal
        self.open: dict[Partition, OpenPartition] = {}
        self.cursor = -1  # buckets up to here are sealed, and each of their partitions is in `open` or closed
        self.floor = 0  # no partition below this bucket is open
        self.hints = Hints(queue, buckets.pointer, clock)
        self.rations = Rations(shards)
        self.busy_with: int | None = None  # the second that most of the due work at the last poll was from
        self._unloaded: SortedSet[Partition] = SortedSet()

    def load_oldest(self, handlers: Collection[str], now: int, horizon: int, limit: int) -> Ranking:
        """For a lane whose tasks go in the order of their times, so that its later buckets can stay unread."""
        self.refresh(handlers, horizon)
        due = self.hints.ranking(now)
        while self._unloaded:
            # With enough work found, load only the buckets that may hold something older than all of it.
            last_needed = due.at(0).wake // SECOND + LEAD if len(due) >= limit else FOREVER
            needed = list(self._unloaded.irange(maximum=(last_needed, FOREVER)))
            if not (waiting := self.rations.choose(needed, limit, len(due))):
                break
            last_bucket = waiting[:_PARTITIONS_A_READ][-1][0]
            self.load([partition for partition in waiting if partition[0] <= last_bucket])
            due = self.hints.ranking(now)
        self.busy_with = due.at(len(due) // 2).wake // SECOND if due else None
        return due

    def load_all(self, handlers: Collection[str], now: int, horizon: int) -> Ranking:
        """For a lane whose newest task may be the most urgent."""
        self.refresh(handlers, horizon)
        while self._unloaded and len(self.hints) < _MOST_RANKED:
            self.load(list(self._unloaded.islice(stop=_PARTITIONS_A_READ)))
        return self.hints.ranking(now)

    def refresh(self, handlers: Collection[str], horizon: int) -> None:
        if self.hints.handlers != frozenset(handlers):
            self.hints.handlers = frozenset(handlers)
            for partition, state in self.open.items():
                self.hints.add(state.pointers)
                if state.is_shed:
                    self.open[partition] = OpenPartition(state.version)
                    self._unloaded.add(partition)
        self.hints.catch_up()
        # Taken before the agenda is read: only a bucket that was sealed before that read is complete in it.
        sealed = self._seal.known
        last = max(horizon // SECOND, sealed + LEAD)
        first = self.cursor + 1
        while first <= last and len(self.open) < _MOST_OPEN:
            rows, through = self._buckets.agenda.read(self.queue, first, last, _AGENDA_ROWS)
            self.add_agenda_rows(rows)
            self.cursor = max(self.cursor, min(sealed, through))
            first = through + 1

    def add_agenda_rows(self, rows: Iterable[tuple[int, ...]]) -> None:
        for bucket, shard, version in rows:
            state = self.open.get((bucket, shard))
            if state is None:
                state = self.open[bucket, shard] = OpenPartition(version)
                self.rations.note_listed((bucket, shard))
            state.version = version
            if state.loaded_version != version:
                self._unloaded.add((bucket, shard))

    def load(self, partitions: Sequence[Partition]) -> list[Partition]:
        """Read these partitions, and return those that are empty."""
        empty = []
        for partition, pages in zip(partitions, self._buckets.read(self.queue, partitions), strict=True):
            state = self.open[partition]
            state.loaded_version = state.version
            self._unloaded.discard(partition)
            if not pages:
                empty.append(partition)
            added = 0
            for page, data in pages:
                if page not in state.pages:
                    state.pages.add(page)
                    pointers = decode_page(data)
                    state.pointers += pointers
                    self.hints.add(pointers)
                    added += len(pointers)
                elif state.is_shed:
                    state.pointers += decode_page(data)
            state.is_shed = False
            self.rations.note_read(partition, added)
        return empty

    def forget(self, partitions: Iterable[Partition]) -> None:
        for partition in partitions:
            self._unloaded.discard(partition)
            self.rations.note_closed(partition)
            self.hints.retire(self.open.pop(partition).pointers)
