"""Safeguards of the Cassandra store."""

from taskservice.stores.cassandra import changes, hints, hours, seal
from taskservice.stores.cassandra.agenda import Agenda
from taskservice.stores.cassandra.archive import Archive
from taskservice.stores.cassandra.buckets import Buckets
from taskservice.stores.cassandra.changes import Changes
from taskservice.stores.cassandra.closer import Closer
from taskservice.stores.cassandra.cql import Query
from taskservice.stores.cassandra.seal import Seal

from . import races
from .tools import Mutant, returning, swapped, unconditional, wrapped


def _never_reindex(finish, self, changes, reindex):
    finish(self, changes, False)


def _ignore_handler(pointer, record):
    return (pointer.rev, pointer.wake) == (record.rev, record.wake)


def _shed_for_good(shed, self):
    shed(self)
    for state in self._scanner.open.values():
        state.is_shed = False


MUTANTS = [
    # Conditional writes
    Mutant("an update needs the rev it read", unconditional(Query.UPDATE_TASK), "controls"),
    Mutant("a creation needs a free id", unconditional(Query.CREATE_TASK), "writes"),
    Mutant("a purge needs the rev it read", unconditional(Query.DELETE_TASK), "purges"),
    Mutant("a write in doubt is looked for", returning(changes, "_own_write"), "writes"),
    # Placing pointers
    Mutant(
        "the pointer is written before the record",
        # Bucket 0 is sealed, so the pointer is written after the record instead.
        swapped(Changes, "_write_pointers", lambda _, pointed, **__: [setattr(new, "slot", 0) for new, _ in pointed]),
        "slow clients",
    ),
    Mutant("the seal is checked after the pointer", returning(Changes, "_sealed_before_swap", []), "slow clients"),
    Mutant("the seal is checked after the record", returning(Changes, "_sealed_after_swap", []), "long stalls"),
    Mutant("the seal is checked after a repair", returning(Buckets, "_sealed_meanwhile", []), "long stalls"),
    Mutant("a repeated call places its task", wrapped(Changes, "_finish", _never_reindex), "long stalls"),
    Mutant(
        "an agenda row that was ignored is written again",
        returning(Agenda, "_write_again"),
        races.jobs_from_a_producer_whose_clock_is_behind,
    ),
    Mutant(
        "an agenda row never gets an earlier version back",
        swapped(Agenda, "_new_version", lambda self: id(self)),
        races.announcement_whose_read_is_slow,
    ),
    # Closing buckets
    Mutant("a bucket is sealed before it is closed", returning(Seal, "_write"), "slow clients"),
    Mutant("a sealed bucket is read again", swapped(Closer, "_read_again", lambda *_: []), "busy"),
    Mutant("closing repairs pointers", returning(Closer, "_point_again"), "crashes"),
    Mutant("closing waits for a slow writer", returning(Closer, "_carry_forward"), "slow clients"),
    Mutant("closing fences a dead writer", returning(Closer, "_fence"), "slower clients"),
    Mutant("closing keeps what waits for a worker", returning(Closer, "_keep"), "busy"),
    Mutant("closing parks what no node handles", returning(Buckets, "park"), "deploys"),
    Mutant("a wrong clock does not seal", swapped(seal, "MAX_SKEW", 2**62), races.node_whose_clock_is_an_hour_ahead),
    Mutant("a refused write's pointer is corrected", swapped(hints, "describes", _ignore_handler), "handler swaps"),
    Mutant("pointers that were shed are read again", wrapped(Closer, "_shed", _shed_for_good), "rationed buckets"),
    # Other tables
    Mutant(
        "a listing's hour outlasts its drop by a clock that is ahead",
        swapped(hours, "MAX_SKEW", 0),
        races.listing_in_an_hour_that_a_clock_ahead_has_dropped,
    ),
    Mutant("the ledger is archived before it is trimmed", returning(Archive, "save"), "replays"),
    Mutant("a shared value needs the version it read", unconditional(Query.UPDATE_SHARED), "limits"),
]
