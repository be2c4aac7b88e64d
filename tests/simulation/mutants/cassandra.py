"""Safeguards of the Cassandra store."""

from taskservice.stores.cassandra import changes, hints, seal
from taskservice.stores.cassandra.archive import Archive
from taskservice.stores.cassandra.buckets import Buckets
from taskservice.stores.cassandra.changes import Changes
from taskservice.stores.cassandra.closer import Closer
from taskservice.stores.cassandra.cql import Query
from taskservice.stores.cassandra.seal import Seal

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
    Mutant("an update needs the rev it read", unconditional(Query.UPDATE_TASK), 22),
    Mutant("a creation needs a free id", unconditional(Query.CREATE_TASK), 598),
    Mutant("a purge needs the rev it read", unconditional(Query.DELETE_TASK), 1234),
    Mutant("a write in doubt is looked for", returning(changes, "_own_write"), 224),
    # Placing pointers
    Mutant(
        "the pointer is written before the record",
        # Bucket 0 is sealed, so the pointer is written after the record instead.
        swapped(Changes, "_write_pointers", lambda _, pointed, **__: [setattr(new, "slot", 0) for new, _ in pointed]),
        11,
    ),
    Mutant("the seal is checked after the pointer", returning(Changes, "_sealed_before_swap", []), 164),
    Mutant("the seal is checked after the record", returning(Changes, "_sealed_after_swap", []), 64),
    Mutant("the seal is checked after a repair", returning(Buckets, "_sealed_meanwhile", []), 302),
    Mutant("a repeated call places its task", wrapped(Changes, "_finish", _never_reindex), 710),
    # Closing buckets
    Mutant("a bucket is sealed before it is closed", returning(Seal, "_write"), 11),
    Mutant("a sealed bucket is read again", swapped(Closer, "_read_again", lambda *_: []), 202),
    Mutant("closing repairs pointers", returning(Closer, "_point_again"), 477),
    Mutant("closing waits for a slow writer", returning(Closer, "_carry_forward"), 11),
    Mutant("closing fences a dead writer", returning(Closer, "_fence"), 216),
    Mutant("closing keeps what waits for a worker", returning(Closer, "_keep"), 1953),
    Mutant("closing parks what no node handles", returning(Buckets, "park"), 519),
    Mutant("a wrong clock does not seal", swapped(seal, "MAX_SKEW", 2**62), 446),
    Mutant("a refused write's pointer is corrected", swapped(hints, "describes", _ignore_handler), 3_000_000),
    Mutant("pointers that were shed are read again", wrapped(Closer, "_shed", _shed_for_good), 3_000_007),
    # Other tables
    Mutant("the ledger is archived before it is trimmed", returning(Archive, "save"), 23),
    Mutant("a shared value needs the version it read", unconditional(Query.UPDATE_SHARED), 296),
]
