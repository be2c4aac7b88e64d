"""Which partitions of a large bucket a node reads: its own share first, and no more than it can soon use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

from ..protocols import Share
from .agenda import Partition

# With this many pointers in each partition, one partition shows whether its owner is keeping up.
_LARGE_PARTITION = 16
# A bucket with more pointers than this is read a part at a time.
_HUGE = 50_000
_WATCHERS = 3


@dataclass(slots=True)
class _Bucket:
    shards: set[int] = field(default_factory=set)  # all that have been on the agenda
    closed: set[int] = field(default_factory=set)
    sizes: dict[int, int] = field(default_factory=dict)  # pointers, by each shard that has been read
    reach: dict[int, int] = field(default_factory=dict)  # by owner: how many of its partitions to read, if not one

    @property
    def typical_size(self) -> int:
        return sum(self.sizes.values()) // max(len(self.sizes), 1)


class Rations:
    """Decides what a scanner leaves unread for now. Whatever it leaves stays on the agenda, and is read at closing.

    In a large bucket a node reads its own shards, and watches a few other owners through one partition of each.
    If it gets to claim a task there, that owner is behind or dead, and the node doubles what it reads of its shards.
    """

    def __init__(self, shards: int) -> None:
        self.share: Share | None = None  # None if the queue's order is strict, and nothing may be left unread
        self.claimed: set[int] = set()  # shards in which this process has claimed a task since the last `choose`
        self._shards = shards
        self._buckets: dict[int, _Bucket] = {}

    @property
    def has_others(self) -> bool:
        return self.share is not None and 1 < self.share.nodes <= self._shards

    def note_listed(self, partition: Partition) -> None:
        bucket = self._buckets.get(partition[0]) or self._buckets.setdefault(partition[0], _Bucket())
        bucket.shards.add(partition[1])
        bucket.closed.discard(partition[1])

    def note_read(self, partition: Partition, pointers: int) -> None:
        sizes = self._buckets[partition[0]].sizes
        sizes[partition[1]] = sizes.get(partition[1], 0) + pointers

    def note_closed(self, partition: Partition) -> None:
        bucket = self._buckets[partition[0]]
        bucket.closed.add(partition[1])
        if bucket.closed == bucket.shards:
            del self._buckets[partition[0]]

    def size(self, partition: Partition) -> int:
        """A guess at its pointers. In a bucket that may be large, it is the worst case until one has been read."""
        bucket = self._buckets[partition[0]]
        if not bucket.sizes:
            return _HUGE // 4 if self._may_be_large(bucket) else 0
        return bucket.sizes.get(partition[1]) or bucket.typical_size

    def is_huge(self, number: int) -> bool:
        bucket = self._buckets[number]
        return self.share is not None and bucket.typical_size * len(bucket.shards) > _HUGE

    def is_shared(self, number: int) -> bool:
        bucket = self._buckets[number]
        return self.has_others and self._may_be_large(bucket) and bucket.typical_size >= _LARGE_PARTITION

    def owns(self, shard: int) -> bool:
        return self.share is None or shard % self.share.nodes == self.share.place

    def choose(self, unread: Sequence[Partition], wanted: int, found: int) -> list[Partition]:
        """Those of these sorted partitions to read now. Huge buckets are read only until enough hints are `found`."""
        room = max(wanted, _HUGE // 2) - found
        claimed, self.claimed = self.claimed, set()
        chosen: list[Partition] = []
        for number, partitions in groupby(unread, itemgetter(0)):
            bucket, shards = self._buckets[number], [shard for _, shard in partitions]
            if self._may_be_large(bucket) and not bucket.sizes:
                shards = sorted(shards, key=self.owns, reverse=True)[: max(self._shards // 16, 1)]
            elif self.is_shared(number):
                watched = set(self._watched(bucket, claimed))
                shards = [*filter(self.owns, shards), *(shard for shard in shards if shard in watched)]
            if self.is_huge(number):
                del shards[max(-(-room // bucket.typical_size), 0) :]
                room -= len(shards) * bucket.typical_size
            chosen += [(number, shard) for shard in shards]
        return chosen

    def _may_be_large(self, bucket: _Bucket) -> bool:
        return self.share is not None and len(bucket.shards) > self._shards // 2

    def _watched(self, bucket: _Bucket, claimed: set[int]) -> Iterable[int]:
        assert self.share is not None
        place, nodes = self.share
        watchers = min(nodes - 1, _WATCHERS)
        for turn in range(watchers):
            owner = (place + 1 + turn) % nodes
            # Owners go up their shards. Watchers come down them, each starting with different ones so as not to race.
            theirs = sorted((shard for shard in bucket.shards if shard % nodes == owner), reverse=True)
            order = list(dict.fromkeys(theirs[turn::watchers] + theirs))
            reach = bucket.reach.get(owner, 1)
            if not claimed.isdisjoint(order[reach // 2 : reach]):
                reach = bucket.reach[owner] = 2 * reach
            yield from order[:reach]
