"""The store protocol over Cassandra. Buckets say when to look; the task's row says what is true."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby, islice, pairwise
from operator import attrgetter, itemgetter
from random import Random
from typing import NoReturn

from ...model.limits import HOOKS, RANKED
from ...model.record import Chunk, Record
from ...timing.clock import Clock
from ...timing.times import SECOND
from ..candidates import Candidate, Found, Search
from ..claim_order import in_claim_order, plain_limit
from ..paged import PageCache, PagedRecords
from ..protocols import Archived, Change, Decide, IndexUpkeep, Migration, Position, Share, Versioned
from ..transactions import unsupported
from .archive import Archive
from .buckets import Buckets, Pointer, decode_page
from .changes import Changes, first_signature
from .closer import Closer
from .cql import Query, Session, capped_ttl, run_one
from .hints import Indexed
from .listings import Listings
from .rows import TaskRows
from .scanner import Scanner
from .seal import LEAD, Seal
from .shared import read_shared, swap_shared

_END_OF_TIME = 2**40
_LOOK_AHEAD_ROWS = 200
_LOOK_AHEAD_STEP = 16


class CassandraStore(PagedRecords):
    """The `Store` protocol over a `Session`. It takes no locks: other threads only append to a scanner's queue."""

    idle_poll = 0.15
    wake_ups = None
    queues_per_poll = 1
    lock_timeout = 0.0  # nothing is ever locked

    def __init__(self, session: Session, clock: Clock, retention: int, random: Random) -> None:
        self.description = session.description
        self.may_upgrade = session.create_schema
        self.page_cache = PageCache()
        self._session = session
        self._clock = clock
        self._random = random
        self._rows = TaskRows(session)
        self._seal = Seal(session, clock)
        self._buckets = Buckets(session, self._rows, self._seal, clock, random)
        self._listings = Listings(session, self._rows, clock)
        self._archive = Archive(session, self._rows, clock, retention)
        self._changes = Changes(
            session, self._rows, self._seal, self._buckets, self._listings, self._archive, clock, random
        )
        self._scanners: dict[str, tuple[Scanner, Closer]] = {}

    @property
    def shards(self) -> int:
        return self._session.shards

    @property
    def index_upkeep(self) -> IndexUpkeep:
        return self

    def connect(self) -> None:
        self._session.connect()

    def schema_version(self) -> int:
        return int(run_one(self._session, Query.READ_VERSION)[0][0])

    def migrations(self, found: int) -> list[Migration]:
        return self._session.migrations()[found:]

    def prepare_upgrade(self) -> None:
        """The tables of every version can hold this one's records."""

    def upgrade(self) -> None:
        self._session.upgrade()

    @property
    def address(self) -> None:
        return None

    def in_transaction(self, connection: object, work: object, purpose: object) -> NoReturn:
        raise unsupported(self.description)

    def ping(self) -> None:
        self._seal.read()

    def close(self) -> None:
        self.stop_scanning()
        self._session.close()

    def set_share(self, queue: str, share: Share | None) -> None:
        self._scanning(queue)[0].rations.share = share

    def stop_scanning(self) -> None:
        self._scanners = {}

    def child_rows(self, id: str, keys: Sequence[int]) -> dict[int, bytes]:
        return self._rows.read_children(id, keys)

    def add_child_rows(self, id: str, rows: Mapping[int, bytes]) -> None:
        self._rows.add_children(id, rows)

    def _read(self, ids: Sequence[str]) -> dict[str, Record]:
        records = self._rows.read(ids)
        self._observe({id: records.get(id) for id in ids}, {})
        return records

    def _change(
        self,
        ids: Sequence[str],
        decide: Decide,
        known: Mapping[str, Record | None],
        *,
        by_user: bool,
        reindex: bool,
        skip_locked: bool,
    ) -> dict[str, Change]:
        changes = self._changes.apply(ids, decide, known, by_user=by_user, reindex=reindex)
        if self._scanners:
            if any(scanner.rations.has_others for scanner, _ in self._scanners.values()):
                self._note_claims(changes)
            indexed = {}
            for id, change in changes.items():
                old, new = change.before, change.after
                if new is None and old is not None:
                    indexed[id] = old.rev + 1, first_signature(old)
                elif new is not None and new is not old and new.lease is None:
                    indexed[id] = new.rev, first_signature(new)
            self._observe({id: change.after for id, change in changes.items()}, indexed)
        return changes

    def candidates(
        self, searches: Mapping[str, Search], handlers: Collection[str], now: int, horizon: int
    ) -> dict[str, Found]:
        self._seal.check_clock(self._clock.micros())
        return {queue: self._search(queue, search, handlers, now, horizon) for queue, search in searches.items()}

    def tidy(self, queue: str, handlers: Collection[str], served: Collection[str]) -> bool:
        lanes = [lane for lane in (queue + RANKED, queue + HOOKS) if lane in self._scanners]
        has_more = [self._tidy(lane, handlers, served) for lane in (*lanes, queue)]
        return any(has_more)

    def is_empty(self, queue: str) -> bool:
        lanes = queue, queue + RANKED, queue + HOOKS
        return not any(self._scanners[lane][0].open for lane in lanes if lane in self._scanners)

    def earliest(self, queue: str, handlers: Collection[str] | None) -> Candidate | None:
        found = filter(None, (self._earliest(lane, handlers) for lane in (queue, queue + RANKED)))
        return min(found, key=attrgetter("wake"), default=None)

    def waking(self, queue: str, handlers: Collection[str] | None, by: int, most: int) -> list[Candidate]:
        lanes = queue, queue + RANKED
        pointers = (
            pointer
            for lane in lanes
            for data in self._pointer_pages(lane, handlers, by)
            for pointer in decode_page(data)
        )
        ids = (each.id for each in pointers if each.wake <= by and (handlers is None or each.handler in handlers))
        found: dict[str, Candidate] = {}
        # A pointer outlasts its task's run until the bucket is closed, so only the record can tell.
        while len(found) < most and (some := list(islice(ids, min(most - len(found), _LOOK_AHEAD_ROWS)))):
            for record in self._rows.read(dict.fromkeys(some, 0)).values():
                wanted = record.lane in lanes and (handlers is None or record.handler in handlers)
                if wanted and record.wake is not None and record.wake <= by:
                    found[record.id] = self._buckets.pointer(record)
        return list(found.values())

    def _pointer_pages(self, lane: str, handlers: Collection[str] | None, by: int) -> Iterator[bytes]:
        """Those that may point at a task which wakes by that time."""
        yield from chain.from_iterable(self._buckets.parked(lane, handlers))
        first = scanning[0].floor if (scanning := self._scanners.get(lane)) else 0
        last = max(by // SECOND, self._seal.read() + LEAD)  # overdue work goes into the first open bucket
        while first <= last:
            rows, through = self._buckets.agenda.read(lane, first, last, _LOOK_AHEAD_ROWS)
            for start in range(0, len(rows), _LOOK_AHEAD_STEP):
                partitions = [(row[0], row[1]) for row in rows[start : start + _LOOK_AHEAD_STEP]]
                yield from (data for pages in self._buckets.read(lane, partitions) for _, data in pages)
            first = through + 1

    def _page(self, listing: str, after: Position | None, limit: int, backwards: bool) -> list[Record]:
        return self._listings.page(listing, after, limit, backwards)

    def count(self, listing: str) -> int:
        return self._listings.count(listing)

    def occupied(self, listings: Sequence[str]) -> set[str]:
        return self._listings.occupied(listings)

    @property
    def retention(self) -> int:
        return self._archive.retention

    @retention.setter
    def retention(self, retention: int) -> None:
        self._archive.retention = retention

    def add_chunks(self, chunks: Sequence[Archived]) -> None:
        self._archive.add(chunks)

    def chunk(self, id: str, rev: int) -> Chunk | None:
        return self._archive.read(id, rev)

    def drop_expired(self) -> bool:
        # Chunks and node reports have a TTL.
        self._listings.drop_empty_hours()
        return False

    def shared(self, keys: Sequence[str]) -> dict[str, Versioned]:
        return read_shared(self._session, keys)

    def swap_shared(self, writes: Mapping[str, Versioned]) -> set[str]:
        return swap_shared(self._session, writes, self._random)

    def report_node(self, node: str, report: bytes | None, expiry: int) -> None:
        if report is None:
            run_one(self._session, Query.DROP_NODE, node)
        else:
            ttl = capped_ttl(max(expiry - self._clock.micros(), 0) // SECOND + 2)
            run_one(self._session, Query.REPORT_NODE, node, report, ttl)

    def node_reports(self) -> list[bytes]:
        return [report for (report,) in run_one(self._session, Query.READ_NODES)]

    def _search(self, queue: str, search: Search, handlers: Collection[str], now: int, horizon: int) -> Found:
        limit = plain_limit(search)
        if queue.endswith(HOOKS):
            hooks = self._scanning(queue)[0].load_oldest(handlers, now, horizon, limit)
            return Found(in_claim_order(search, list(hooks.first(limit)), None))
        scanners = self._scanning(queue)[0], self._scanning(queue + RANKED)[0]
        for scanner in scanners:
            scanner.hints.is_strict = search.is_strict
        plain = scanners[0].load_oldest(handlers, now, horizon, limit)
        ranked = scanners[1].load_all(handlers, now, horizon)
        next_wake = min((lane.next_wake for lane in (plain, ranked) if lane.next_wake is not None), default=None)
        if search.is_strict:
            search = replace(search, unstored=scanners[0].hints.unstored | scanners[1].hints.unstored)
        return Found(in_claim_order(search, list(plain.first(limit)), ranked or None), next_wake)

    def _tidy(self, queue: str, handlers: Collection[str], served: Collection[str]) -> bool:
        scanner, closer = self._scanning(queue)
        scanner.hints.catch_up()
        self._seal.advance()
        more_parked = self._buckets.unpark(queue, handlers)
        scanner.refresh(handlers, self._clock.micros())
        return closer.close_some(served) or more_parked

    def _earliest(self, queue: str, handlers: Collection[str] | None) -> Candidate | None:
        parked = (self._earliest_of(pages, queue, handlers, None) for pages in self._buckets.parked(queue, handlers))
        best = next(filter(None, parked), None)
        first = scanning[0].floor if (scanning := self._scanners.get(queue)) else 0
        while first <= _END_OF_TIME:
            rows, through = self._buckets.agenda.read(queue, first, _END_OF_TIME, _LOOK_AHEAD_ROWS)
            for bucket, group in groupby(rows, itemgetter(0)):
                partitions = [(bucket, row[1]) for row in group]
                for start in range(0, len(partitions), _LOOK_AHEAD_STEP):
                    # Overdue work may sit in any bucket up to the first open one.
                    if (
                        best
                        and best.wake <= bucket * SECOND
                        and (best.wake <= self._clock.micros() or bucket > self._buckets.bucket_for(0))
                    ):
                        return best
                    loaded = self._buckets.read(queue, partitions[start : start + _LOOK_AHEAD_STEP])
                    best = self._earliest_of((data for pages in loaded for _, data in pages), queue, handlers, best)
            first = through + 1
        return best

    def _scanning(self, queue: str) -> tuple[Scanner, Closer]:
        if queue not in self._scanners:
            scanner = Scanner(queue, self._buckets, self._seal, self._clock, self.shards)
            self._scanners = {**self._scanners, queue: (scanner, Closer(scanner, self._changes))}
        return self._scanners[queue]

    def _note_claims(self, changes: Mapping[str, Change]) -> None:
        for id, (old, new) in changes.items():
            is_claim = new and new.lease and new is not old and new.lease.token == new.rev
            if new and is_claim and (scanning := self._scanners.get(new.lane)):
                scanning[0].rations.claimed.add(self._rows.shard(id))

    def _observe(self, records: Mapping[str, Record | None], indexed: Mapping[str, Indexed]) -> None:
        for scanner, _ in self._scanners.values():
            scanner.hints.observations.append((records, indexed))

    def _earliest_of(
        self, pages: Iterable[bytes], queue: str, handlers: Collection[str] | None, best: Candidate | None
    ) -> Candidate | None:
        pointers: list[Pointer] = [
            pointer
            for data in pages
            for pointer in decode_page(data)
            if handlers is None or pointer.handler in handlers
        ]
        pointers.sort(key=attrgetter("wake"))
        # The first pointer is usually right, and each record read may be a request of its own.
        for start, end in pairwise([0, *range(1, len(pointers) + _LOOK_AHEAD_ROWS, _LOOK_AHEAD_ROWS)]):
            if start >= len(pointers) or (best and best.wake <= pointers[start].wake):
                break
            for record in self._rows.read({pointer.id: 0 for pointer in pointers[start:end]}).values():
                wanted = record.lane == queue and (handlers is None or record.handler in handlers)
                if wanted and record.wake is not None and (best is None or record.wake < best.wake):
                    best = self._buckets.pointer(record)
        return best
