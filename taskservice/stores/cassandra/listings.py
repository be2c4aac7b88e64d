"""The `shelves` table: tasks in order, by queue and status. Reads check each row against its task."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from zlib import crc32

from ...model.record import Record
from ...timing.clock import Clock
from ...timing.times import HOUR
from ..protocols import Position
from .cql import Query, Request, Send, Session, Statement, batches, request, run_all
from .hours import Hour, Hours
from .rows import TaskRows

_SHARDS_A_PART = 16
_CHECKED_COUNT = 1000
_FIRST, _LAST = (-1, b""), (2**62, b"")

Row = tuple[int, bytes, int]  # sort_key, id, rev
Removal = tuple[str, int, str, int]  # listing, sort_key, id, the last revision that had it there


class Listings:
    """Listing rows, partitioned by the hour of their sort key and by a hash of the id (the part)."""

    def __init__(self, session: Session, rows: TaskRows, clock: Clock) -> None:
        self._session = session
        self._rows = rows
        self._clock = clock
        self._hours = Hours(session)
        self._empty_hours: set[Hour] = set()

    def move(
        self, records: Sequence[Record], removals: Sequence[Removal], at_once: bool = False, send: Send | None = None
    ) -> None:
        """Add before removing, so that a crash leaves a spare row and not a gap, unless `at_once`.

        `send` makes the first round trip, if the caller has requests to add to it.
        """
        additions = []
        for record in records:
            listing, sort_key = record.listing
            key = record.id.encode()
            additions.append(
                (
                    Query.ADD_TO_LISTING,
                    (record.rev, record.rev, *self._partition(listing, sort_key, key), sort_key, key),
                )
            )
        hours = list(dict.fromkeys(parameters[2:4] for _, parameters in additions))
        # Another node may be dropping a past hour as empty. It looks for rows again after the drop, so writing
        # the hour after its rows means that one of the two puts it back.
        old = [hour for hour in hours if self._is_old(hour[1])]
        current = [hour for hour in hours if not self._is_old(hour[1])]
        deletions = [
            (Query.DROP_FROM_LISTING, (rev, *self._partition(listing, sort_key, id.encode()), sort_key, id.encode()))
            for listing, sort_key, id, rev in removals
        ]
        first, last = _by_partition(additions, 2) + self._hours.additions(current), _by_partition(deletions, 1)
        if at_once:
            first, last = first + last, []
        send(first) if send else run_all(self._session, first)
        self._hours.remember(current)
        run_all(self._session, self._hours.restorations(old) + last)

    def page(self, listing: str, after: Position | None, limit: int, backwards: bool) -> list[Record]:
        bound = (after[0], after[1].encode()) if after else _LAST if backwards else _FIRST
        found: list[Record] = []
        rows = self._scan(listing, bound, max(limit, 20), backwards)
        while len(found) < limit and (some := list(islice(rows, max(limit - len(found), 20)))):
            records = self._rows.read(key.decode() for _, key, _ in some)
            moved, stale = [], []
            for sort_key, key, rev in some:
                record = records.get(key.decode())
                if record and record.listing == (listing, sort_key):
                    found.append(record)
                else:
                    stale.append((listing, sort_key, key.decode(), rev))
                    moved += [record] if record else []
            if stale:
                self.move(moved, stale)
        return found[:limit]

    def count(self, listing: str) -> int:
        requests = [
            request(Query.COUNT_LISTING, listing, hour, part)
            for hour in self._hours.walk(listing, 0)
            for part in range(self._parts)
        ]
        total = sum(rows[0][0] for rows in run_all(self._session, requests))
        return len(self.page(listing, None, total, False)) if 0 < total <= _CHECKED_COUNT else total

    def occupied(self, listings: Sequence[str]) -> set[str]:
        """An emptied listing counts until `page` has found its hours empty and `drop_empty_hours` has run."""
        return self._hours.occupied(listings)

    def drop_empty_hours(self) -> None:
        """Remove the past hours that reads found empty, so that later reads do not visit them."""
        while self._empty_hours:
            listing, hour = min(self._empty_hours)
            self._empty_hours.discard((listing, hour))
            self._hours.drop(listing, hour)
            if self._read(listing, [hour], _FIRST, 1, False)[0]:
                run_all(self._session, self._hours.restorations([(listing, hour)]))

    @property
    def _parts(self) -> int:
        return max(self._session.shards // _SHARDS_A_PART, 1)

    def _partition(self, listing: str, sort_key: int, key: bytes) -> tuple[str, int, int]:
        return listing, sort_key // HOUR, crc32(key) % self._parts

    def _is_old(self, hour: int, by: int = 0) -> bool:
        return 0 < hour < self._clock.micros() // HOUR - by

    def _scan(self, listing: str, bound: tuple[int, bytes], step: int, backwards: bool) -> Iterator[Row]:
        hours = self._hours.walk(listing, min(max(bound[0], 0) // HOUR, 2**31 - 1), backwards)
        width = 1
        while group := list(islice(hours, width)):
            for hour, rows in zip(group, self._read(listing, group, bound, step, backwards), strict=True):
                if not rows and bound == _FIRST and self._is_old(hour, by=1):
                    self._empty_hours.add((listing, hour))
                yield from rows
                while len(rows) == step:
                    rows = self._read(listing, [hour], rows[-1][:2], step, backwards)[0]
                    yield from rows
            width = min(width * 2, 16)

    def _read(
        self, listing: str, hours: list[int], bound: tuple[int, bytes], step: int, backwards: bool
    ) -> list[list[Row]]:
        query = Query.LISTING_BEFORE if backwards else Query.LISTING_AFTER
        parts = range(self._parts)
        answers = iter(
            run_all(
                self._session,
                [request(query, listing, hour, part, *bound, step) for hour in hours for part in parts],
            )
        )
        return [sorted((row for _ in parts for row in next(answers)), reverse=backwards)[:step] for _ in hours]


def _by_partition(statements: Iterable[Statement], key_at: int) -> list[Request]:
    groups: dict[tuple[object, ...], list[Statement]] = defaultdict(list)
    for statement in statements:
        groups[statement[1][key_at : key_at + 3]].append(statement)
    return [batch for group in groups.values() for batch in batches(group)]
