"""One call to `change`, in the steps that Cassandra needs: write pointers, swap, check the seal, update listings."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random

from ...errors import StoreError
from ...model.record import Record
from ...timing.clock import Clock
from ..protocols import Change, Decide, Delete
from .archive import Archive
from .buckets import Buckets, Pointer
from .cql import FEW, Request, Session, run_all
from .listings import Listings
from .rows import TaskRows, Write
from .seal import Seal

_ROUNDS = 30
_FAILED_ROUNDS = 3
_SIGNATURE = 6
_SIGNATURES_KEPT = 4

Pointed = Sequence[tuple[Record, Pointer]]


@dataclass(frozen=True)
class Changes:
    """Applies decisions to records. It keeps no state between calls, so threads may call it at the same time."""

    session: Session
    rows: TaskRows
    seal: Seal
    buckets: Buckets
    listings: Listings
    archive: Archive
    clock: Clock
    random: Random

    def apply(
        self, ids: Sequence[str], decide: Decide, known: Mapping[str, Record | None], *, by_user: bool, reindex: bool
    ) -> dict[str, Change]:
        changes = self._swap_all(ids, decide, known, by_user)
        self._finish(changes, reindex)
        return changes

    def _swap_all(
        self, ids: Sequence[str], decide: Decide, known: Mapping[str, Record | None], by_user: bool
    ) -> dict[str, Change]:
        records: Mapping[str, Record | None] = {
            **known,
            **self.rows.read(id for id in ids if id not in known),
        }
        changes: dict[str, Change] = {}
        in_doubt: dict[str, list[Write]] = defaultdict(list)
        never_answered: dict[str, list[Write]] = defaultdict(list)
        failures, are_few = 0, len(ids) <= FEW
        for _ in range(_ROUNDS):
            writes, again = [], []
            for id in ids:
                old = records.get(id)
                new = decide(id, old)
                if new is None and id in known:
                    again.append(id)
                elif new is None or (old is None and isinstance(new, Delete)):
                    changes[id] = Change(old, old)
                else:
                    writes.append(Write(id, old, None if isinstance(new, Delete) else new))
            known = {}
            self._prepare(writes, by_user, are_few)
            applied, refused, unanswered, error = self.rows.swap(writes)
            doubtful = refused + unanswered
            for id, old, written in applied:
                changes[id] = Change(old, written)
            failures += error is not None
            if error and failures == _FAILED_ROUNDS:
                raise error
            records = self.rows.read(again) | self.rows.read((write.id for write in doubtful), serial=True)
            # A refusal may answer the driver's resending of a write that applied, so it is in doubt too.
            # A refused deletion is not: it leaves no signature that tells it from another writer's.
            for write in unanswered + [write for write in refused if write.new]:
                in_doubt[write.id].append(write)
            for write in unanswered if by_user else ():
                never_answered[write.id].append(write)
            for write in doubtful:
                if own := _own_write(in_doubt[write.id], records.get(write.id)):
                    changes[write.id] = Change(own.old, own.new)
                elif any(_may_be_forgotten(sent, records.get(write.id)) for sent in never_answered[write.id]):
                    raise StoreError(
                        f"{self.session.description}: a change to task {write.id!r} got no answer, and so many "
                        "other calls have changed the task since that it is not known whether it applied"
                    )
                else:
                    again.append(write.id)
            if not again:
                return changes
            ids = again
        raise StoreError(f"{self.session.description}: a write lost to other writers {_ROUNDS} times")

    def _prepare(self, writes: Sequence[Write], by_user: bool, are_few: bool) -> None:
        """Write what the new records will refer to, so that no crash leaves one that nothing points at."""
        signature = self.random.randbytes(_SIGNATURE)
        pointed = []
        for _, old, new in writes:
            if new is not None:
                new.writers = (signature + new.writers)[: _SIGNATURE * _SIGNATURES_KEPT]
                if by_user:
                    new.editors = (signature + new.editors)[: _SIGNATURE * _SIGNATURES_KEPT]
                if needs_pointer(old, new):
                    pointed.append((new, self.buckets.pointer_ahead(old, new, signature)))
        self.archive.save(writes)
        # A creation has a listing row to write afterwards, and `_finish` announces it in that round trip.
        self._write_pointers(pointed, announced_later=are_few and _is_lone_creation(writes))

    def _write_pointers(self, pointed: Pointed, announced_later: bool) -> None:
        while pointed:
            self.seal.recent()
            for record, pointer in pointed:
                record.slot = self.buckets.bucket_for(pointer.wake)
            self.buckets.write([(record.lane, record.slot, pointer) for record, pointer in pointed], announced_later)
            pointed = self._sealed_before_swap(pointed)

    def _sealed_before_swap(self, pointed: Pointed) -> Pointed:
        """A writer that stalled may have written to a closed bucket. If it died after the swap, no node would know."""
        sealed = self.seal.recent()
        return [item for item in pointed if item[0].slot <= sealed]

    def _sealed_after_swap(self, records: Sequence[Record]) -> list[Record]:
        """The bucket may have closed before the swap, when its pointer led to no such record."""
        return [record for record in records if record.slot <= self.seal.known]

    def _finish(self, changes: Mapping[str, Change], reindex: bool) -> None:
        pointed, listed, removals, at_once = [], [], [], True
        for id, change in changes.items():
            old, new = change.before, change.after
            if old is new and not (reindex or (new and new.status == "corrupt")):
                continue
            if new is not None and (needs_pointer(old, new) or old is new):
                pointed.append(new)
            was, now = old and old.listing, new and new.listing
            if new is not None and (was != now or old is new or new.status == "corrupt"):
                listed.append(new)
            if old is not None and was and was != now:
                removals.append((*was, id, new.rev if new else old.rev))
                at_once = at_once and is_relisted_soon(new)
        created = {record.id: record for record in pointed if changes[record.id].before is None}

        def send_with_seal(requests: list[Request]) -> None:
            are_few = len(changes) <= FEW
            if are_few:
                entries = self.buckets.watched_entries(created.values())
                self.buckets.agenda.announce(entries, lambda own: self.seal.read_beside(own + requests))
            else:
                self.seal.read()
            self.buckets.place_records(self._sealed_after_swap(pointed), created)
            if not are_few:
                run_all(self.session, requests)

        if pointed or listed or removals:
            self.listings.move(listed, removals, at_once, send_with_seal if pointed else None)


def _is_lone_creation(writes: Sequence[Write]) -> bool:
    """Of several tasks, a node that read their partitions too early could know a later one and not the one before."""
    return len(writes) == 1 and writes[0].old is None


def needs_pointer(old: Record | None, new: Record) -> bool:
    """A lease needs none: the pointer that led to it is moved to its expiry when that bucket closes."""
    return new.wake is not None and (new.lease is None or old is None or old.lane != new.lane)


def is_relisted_soon(new: Record | None) -> bool:
    """A leased job gets a new listing row however its lease ends, so a crash leaves no lasting gap."""
    return new is not None and new.is_job and new.lease is not None


def first_signature(record: Record) -> bytes:
    """The oldest signature that the record has kept: its creation's, unless it has been edited often."""
    return (record.editors or record.writers)[-_SIGNATURE:]


def _own_write(sent: Sequence[Write], found: Record | None) -> Write | None:
    """Which of these refused or timed-out writes applied after all, going by the signatures in the record."""
    for write in sent:
        if write.new is None and found is None:
            return write
        if (
            write.new is not None
            and found is not None
            and write.new.writers[:_SIGNATURE] in found.writers + found.editors
        ):
            return write
    return None


def _may_be_forgotten(write: Write, found: Record | None) -> bool:
    """Whether later calls have replaced all of the record's signatures, and so would have pushed out this write's."""
    if write.old is None or write.new is None or found is None or len(found.editors) < _SIGNATURE * _SIGNATURES_KEPT:
        return False
    return not write.old.editors or write.old.editors[:_SIGNATURE] not in found.editors
