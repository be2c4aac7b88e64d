"""Due buckets (the `slices` table) and `parked`: pointers that say when to look at a task."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from random import Random

import msgspec

from ...model.codec import pack
from ...model.limits import group_key
from ...model.record import Record
from ...model.runs import YIELDED
from ...runtime.logs import log
from ...timing.clock import Clock
from ...timing.times import SECOND
from ..candidates import Candidate
from .agenda import Agenda, Entry, Partition, removals
from .cql import FEW, Query, Session, batches, in_lists, request, run_all, run_one
from .rows import TaskRows
from .seal import LEAD, Seal

_POINTERS_A_PAGE = 1000
_PARKED_PAGES = 20
# Nodes read buckets up to a second ahead. This many seconds also cover a wrong clock and a request's timeout.
_DISTANT = 10

# Anything but UPDATE is a creation. Version 1 also stored the number 1, for some new jobs.
UPDATE, NEW_SCHEDULE, NEW_JOB = 0, 2, 3


class Pointer(Candidate, array_like=True, gc=False):
    """Says when to look at a task. It is written before its record, so that record may not exist yet, or ever.

    Fields are encoded by position, and the pointers of version 1 end at `origin`.
    """

    origin: int = UPDATE
    stored_rev: int = 0  # a revision that the record is known to have reached, even if this write never applies
    signature: bytes = b""  # of the creation that this pointer was written ahead of


Placement = tuple[str, int, Pointer]  # queue, bucket, pointer
_decode_page = msgspec.msgpack.Decoder(list[Pointer]).decode


class Buckets:
    """Writes, reads and drops pointers. A bucket is one second of one queue, with a partition for each shard."""

    def __init__(self, session: Session, rows: TaskRows, seal: Seal, clock: Clock, random: Random) -> None:
        self._clock = clock
        self._session = session
        self._rows = rows
        self._seal = seal
        self._random = random
        self.agenda = Agenda(session, random)

    def pointer(self, record: Record, origin: int = UPDATE) -> Pointer:
        """A pointer to a record that is stored."""
        assert record.wake is not None
        rank = record.rank
        if not record.is_job:
            # Claiming a burst shard by shard keeps the batches large.
            rank = self._rows.shard(record.id) + (YIELDED if rank >= YIELDED else 0)
        pointer = Pointer(
            record.id, record.handler, record.wake, rank, record.rev, origin, record.rev, size=len(record.payload)
        )
        if (definition := record.definition).is_ranked:
            pointer.priority, pointer.group = definition.priority, group_key(definition.group)
            pointer.since, pointer.rank = record.waiting_since, record.rank
        return pointer

    def pointer_ahead(self, old: Record | None, new: Record, signature: bytes) -> Pointer:
        """A pointer to a record that is about to replace `old`."""
        pointer = self.pointer(new, UPDATE if old else _creation(new))
        pointer.stored_rev = old.rev if old else 0
        pointer.signature = b"" if old else signature
        return pointer

    def bucket_for(self, time: int) -> int:
        """The bucket of that time, or the current one if that time has passed."""
        return max(time // SECOND, self._seal.known + LEAD)

    def write(self, placements: Iterable[Placement], announced_later: bool = False) -> None:
        """Write pointers and their agenda rows. If the bucket is sealed by then, no node may read them.

        A node reads a partition when its agenda row changes, so that row must change after the pointers are there.
        Both go at once only if no node reads the bucket yet, or if the caller will announce them.
        """
        groups: dict[Entry, list[Pointer]] = defaultdict(list)
        for queue, bucket, pointer in placements:
            groups[queue, bucket, self._rows.shard(pointer.id)].append(pointer)
        pages = [
            request(Query.ADD_TO_BUCKET, *entry, page, data)
            for entry, pointers in groups.items()
            for page, data in self._pages(pointers)
        ]
        self.agenda.add(groups, beside=pages, watched=() if announced_later else self._watched(groups))

    def watched_entries(self, records: Iterable[Record]) -> Collection[Entry]:
        """The partitions of these records' pointers, if nodes may be reading them."""
        return self._watched((record.lane, record.slot, self._rows.shard(record.id)) for record in records)

    def _watched(self, entries: Iterable[Entry]) -> Collection[Entry]:
        # The seal stands still while no node runs, so it alone does not tell the time.
        last = max(self._seal.known + LEAD, self._clock.micros() // SECOND) + _DISTANT
        return dict.fromkeys(entry for entry in entries if entry[1] <= last)

    def place(self, wanted: Sequence[tuple[str, int, Pointer]]) -> None:
        """Put each pointer in the bucket of its time, or the first open one, and again if that was sealed meanwhile."""
        while wanted:
            placements = [(queue, self.bucket_for(time), pointer) for queue, time, pointer in wanted]
            self.write(placements)
            wanted = [(queue, 0, pointer) for queue, _, pointer in self._sealed_meanwhile(placements)]

    def _sealed_meanwhile(self, placements: Sequence[Placement]) -> list[Placement]:
        sealed = self._seal.read()
        return [placement for placement in placements if placement[1] <= sealed]

    def place_records(self, records: Iterable[Record], created: Container[str] = ()) -> None:
        """Point at stored records. `created` are the ids of those that are at their first revision."""
        self.place(
            [
                (record.lane, record.wake, self.pointer(record, _creation(record) if record.id in created else UPDATE))
                for record in records
                if record.wake is not None
            ]
        )

    def read(self, queue: str, partitions: Sequence[Partition]) -> list[list[tuple[int, bytes]]]:
        return run_all(self._session, [request(Query.READ_BUCKET, queue, *partition) for partition in partitions])

    def drop(self, queue: str, partitions: Sequence[Partition]) -> None:
        """The agenda rows go last, or a failure would leave pointers on disk for good. A few are worth that risk."""
        drops = [request(Query.DROP_BUCKET, queue, *partition) for partition in partitions]
        rows = removals(queue, partitions)
        for requests in [drops + rows] if len(partitions) <= FEW else [drops, rows]:
            run_all(self._session, requests)

    def park(self, queue: str, pointers: Iterable[Pointer]) -> None:
        """Keep pointers whose handler no node has, where they cost nothing until one does."""
        by_handler: dict[str, list[Pointer]] = defaultdict(list)
        for pointer in pointers:
            by_handler[pointer.handler].append(pointer)
        requests = [
            request(Query.PARK, queue, handler, page, data)
            for handler, group in by_handler.items()
            for page, data in self._pages(group)
        ]
        run_all(self._session, requests)

    def parked(self, queue: str, handlers: Collection[str] | None) -> Iterator[list[bytes]]:
        """Ever larger lots of pages, because a page may hold a single pointer, or only those of cancelled tasks."""
        seen, limit = set[tuple[str, int]](), _PARKED_PAGES
        while True:
            pages = self._read_parked(queue, handlers, limit)
            yield [data for handler, page, data in pages if (handler, page) not in seen]
            if len(pages) < limit:
                return
            seen.update((handler, page) for handler, page, _ in pages)
            limit *= 4

    def _read_parked(self, queue: str, handlers: Collection[str] | None, limit: int) -> list[tuple[str, int, bytes]]:
        if handlers is None:
            return run_one(self._session, Query.READ_ANY_PARKED, queue, limit)
        requests = [request(Query.READ_PARKED, queue, some, limit) for some in in_lists(sorted(handlers))]
        return [row for rows in run_all(self._session, requests) for row in rows][:limit]

    def unpark(self, queue: str, handlers: Collection[str]) -> bool:
        pages = self._read_parked(queue, handlers, _PARKED_PAGES)
        self.place([(queue, pointer.wake, pointer) for *_, data in pages for pointer in decode_page(data)])
        run_all(self._session, batches([(Query.UNPARK, (queue, handler, page)) for handler, page, _ in pages]))
        return len(pages) == _PARKED_PAGES

    def _pages(self, pointers: list[Pointer]) -> list[tuple[int, bytes]]:
        return [
            (self._random.getrandbits(63), pack(pointers[start : start + _POINTERS_A_PAGE]))
            for start in range(0, len(pointers), _POINTERS_A_PAGE)
        ]


def decode_page(data: bytes | None) -> list[Pointer]:
    try:
        return _decode_page(data or b"")
    except (ValueError, msgspec.DecodeError) as error:
        log.error("skipping a corrupt page of a bucket (%s): schedule its overdue tasks again", error)
        return []


def _creation(record: Record) -> int:
    return NEW_JOB if record.is_job else NEW_SCHEDULE
