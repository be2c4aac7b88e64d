"""The `agenda` table: which partitions of due buckets hold pointers, and when a node must read one again."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile
from random import Random

from .cql import Query, Request, Rows, Session, Statement, batches, request, run_all, run_one
from .hours import Hours

BUCKETS_AN_HOUR = 3600

Partition = tuple[int, int]  # bucket, shard
Entry = tuple[str, int, int]  # queue, bucket, shard


class Agenda:
    """Each row has a version, a random number in its column `page`. A node reads a partition when that changes."""

    def __init__(self, session: Session, random: Random) -> None:
        self._session = session
        self._random = random
        self._hours = Hours(session)

    def add(self, entries: Collection[Entry], beside: list[Request], watched: Collection[Entry]) -> None:
        """List partitions in the round trip that writes their pointers, but the `watched` ones only after it."""
        hours = list(dict.fromkeys((_list_name(queue), bucket // BUCKETS_AN_HOUR) for queue, bucket, _ in entries))
        unwatched = dict.fromkeys((entry for entry in entries if entry not in watched), self._session.timestamp())
        run_all(self._session, beside + self._hours.additions(hours) + _writes(unwatched, self._new_version()))
        self._hours.remember(hours)
        self.announce(watched)

    def announce(self, entries: Collection[Entry], send: Callable[[list[Request]], list[Rows]] | None = None) -> None:
        """Make every node read these partitions again. Their pointers must be written by now.

        `send` makes the first round trip, if the caller has requests to add to it.
        """
        send = send or partial(run_all, self._session)
        version, timestamp = self._new_version(), self._session.timestamp()
        shards: dict[tuple[str, int], list[int]] = defaultdict(list)
        for queue, bucket, shard in entries:
            shards[queue, bucket].append(shard)
        reads = [
            request(Query.READ_WRITE_TIMES, queue, bucket // BUCKETS_AN_HOUR, bucket, min(some), max(some))
            for (queue, bucket), some in shards.items()
        ]
        answers = send(reads + _writes(dict.fromkeys(entries, timestamp), version))
        # Cassandra ignores a write if the row's last writer had a clock that is ahead. Nodes may have acted on that
        # version before these pointers were there. Any write that wins after the read makes them look again.
        ignored = {
            (queue, bucket, shard): written + 1
            for (queue, bucket), rows in zip(shards, answers, strict=False)
            for shard, found, written in rows
            if (queue, bucket, shard) in entries and found != version and written >= timestamp
        }
        if ignored:
            self._write_again(ignored)

    def _write_again(self, timestamps: dict[Entry, int]) -> None:
        """The first write may only have been replaced. Its version would then hide that from a node which had it."""
        run_all(self._session, _writes(timestamps, self._new_version()))

    def _new_version(self) -> int:
        return self._random.getrandbits(63)

    def read(self, queue: str, first: int, last: int, limit: int) -> tuple[list[tuple[int, ...]], int]:
        """Rows of (bucket, shard, version), and the bucket through which they are complete."""
        limit = max(limit, self._session.shards + 1)
        start, end = first // BUCKETS_AN_HOUR, last // BUCKETS_AN_HOUR
        hours: Iterable[int] = range(start, end + 1)
        if end - start > 1:
            hours = takewhile(lambda hour: hour <= end, self.hours(queue, start))
        found: list[tuple[int, ...]] = []
        for hour in hours:
            rows = run_one(self._session, Query.READ_AGENDA, queue, hour, first, last, limit)
            if len(rows) == limit:
                cut = rows[-1][0]
                return found + [row for row in rows if row[0] < cut], cut - 1
            found += rows
            if len(found) >= limit:
                return found, min(last, (hour + 1) * BUCKETS_AN_HOUR - 1)
        return found, last

    def hours(self, queue: str, start: int = 0) -> Iterator[int]:
        return self._hours.walk(_list_name(queue), start)

    def drop_hour(self, queue: str, hour: int) -> None:
        self._hours.drop(_list_name(queue), hour)


def removals(queue: str, partitions: Sequence[Partition]) -> list[Request]:
    by_hour: dict[int, list[Statement]] = defaultdict(list)
    for bucket, shard in partitions:
        hour = bucket // BUCKETS_AN_HOUR
        by_hour[hour].append((Query.DROP_FROM_AGENDA, (queue, hour, bucket, shard)))
    return [batch for statements in by_hour.values() for batch in batches(statements)]


def _writes(timestamps: dict[Entry, int], version: int) -> list[Request]:
    by_hour: dict[tuple[str, int], list[Statement]] = defaultdict(list)
    for (queue, bucket, shard), timestamp in timestamps.items():
        hour = bucket // BUCKETS_AN_HOUR
        by_hour[queue, hour].append((Query.ADD_TO_AGENDA, (timestamp, version, queue, hour, bucket, shard)))
    return [batch for statements in by_hour.values() for batch in batches(statements)]


def _list_name(queue: str) -> str:
    return f"agenda:{queue}"
