"""The product with one safeguard taken out. The simulation must catch each of these.

A mutant edits one function in memory. If that function is rewritten, its mutant fails with a
message and has to follow.
"""

import inspect
import textwrap
from collections.abc import Callable
from contextlib import contextmanager
from itertools import count, islice
from typing import NamedTuple
from unittest.mock import patch

from taskservice import catalog
from taskservice.engine.claimer import Claimer
from taskservice.engine.leases import Leases
from taskservice.engine.runner import Runner
from taskservice.engine.setup import Setup
from taskservice.engine.slots import Slots
from taskservice.model import runs, turns
from taskservice.run import Deadline
from taskservice.stores.cassandra import changes, seal
from taskservice.stores.cassandra.changes import Changes
from taskservice.stores.cassandra.closer import Closer
from taskservice.stores.cassandra.cql import Query
from taskservice.stores.cassandra.scanner import Scanner
from taskservice.stores.cassandra.seal import Seal
from taskservice.stores.cassandra.slices import Slices

from .cluster import simulate
from .tables import Tables, plan_of
from .themes import theme_of

MOST_TRIES = 1000


class Mutant(NamedTuple):
    name: str
    applied: Callable  # returns a context manager
    seed: int  # where the search begins; it keeps to this seed's theme
    rare: bool = False  # about one seed in a hundred shows it, so only `--mutants` looks for it


class Catch(NamedTuple):
    seed: int
    tries: int
    verdicts: list[str]


def catch(mutant):
    """The first seed that fails with the mutant and passes without it, or None."""
    theme = theme_of(mutant.seed)
    seeds = (seed for seed in count(mutant.seed) if theme_of(seed) is theme)
    for tries, seed in enumerate(islice(seeds, MOST_TRIES), 1):
        with mutant.applied():
            verdicts = sorted({violation.verdict for violation in simulate(seed).violations})
        # A mutant that merely breaks the code proves nothing.
        if verdicts and not {"exception", "corrupt"} & set(verdicts) and not simulate(seed).violations:
            return Catch(seed, tries, verdicts)
    return None


def edited(function, old, new):
    @contextmanager
    def applied():
        source = textwrap.dedent(inspect.getsource(function))
        assert source.count(old) == 1, f"{function.__qualname__} has changed: {old!r} is not in it exactly once"
        scope = {}
        exec(source.replace(old, new), function.__globals__, scope)
        original, function.__code__ = function.__code__, scope[function.__name__].__code__
        try:
            yield
        finally:
            function.__code__ = original

    return applied


def returning(owner, name, value=None):
    return lambda: patch.object(owner, name, lambda *_: value)


def unconditional(query):
    """As if the statement had no IF."""
    holds = Tables._holds
    return lambda: patch.object(
        Tables, "_holds", lambda self, plan, row: plan is plan_of(query) or holds(self, plan, row)
    )


MUTANTS = [
    # Leases
    Mutant("a commit needs the record's token", edited(runs.commit, " or record.lease.token != report.token", ""), 2),
    Mutant("a renewal needs the record's token", edited(runs.renew, " or record.lease.token != token", ""), 2),
    Mutant(
        "a claim waits for a lease to expire",
        edited(runs.claim, "record.wake > (", "not record.lease and record.wake > ("),
        0,
    ),
    Mutant("leases are renewed", returning(Leases, "renew"), 0),
    Mutant("a lease has a deadline", returning(Setup, "deadline", Deadline(2**62, float("inf"))), 2),
    Mutant("the deadline allows for skew", edited(Setup.deadline, " - self.lease // 5", ""), 70),
    Mutant("the deadline counts a suspend", edited(Deadline.passed, "clock.micros() >= self.wall or ", ""), 2),
    Mutant(
        "no run starts after its deadline",
        edited(Runner.execute, " or now >= run._lease.wall or began >= run._lease.monotonic", ""),
        2,
    ),
    Mutant("no run starts before its time", edited(Runner.execute, "now < work.due or ", ""), 4),
    Mutant("a run that gave way never succeeds", edited(Runner._judge, "gave_way |= run._gave_way", "pass"), 53),
    # Conditional writes
    Mutant("an update needs the rev it read", unconditional(Query.UPDATE_TASK), 22),
    Mutant("a creation needs a free id", unconditional(Query.CREATE_TASK), 20),
    Mutant("a purge needs the rev it read", unconditional(Query.DELETE_TASK), 214),
    Mutant("a write in doubt is looked for", returning(changes, "_own_write"), 139),
    # Placing pointers
    Mutant(
        "the pointer is written before the record",
        edited(
            Changes._prepare, "while pointed:", "for record, _ in pointed:\n        record.slot = 0\n    while False:"
        ),
        11,
    ),
    Mutant(
        "the seal is checked after the pointer", edited(Changes._prepare, "if item[0].slot <= sealed", "if False"), 11
    ),
    Mutant("the seal is checked after the record", edited(Changes._finish, "if record.slot <= sealed", "if False"), 13),
    Mutant("the seal is checked after a repair", edited(Slices.place, "if slice <= sealed", "if False"), 13),
    Mutant(
        "a repeated call places its task",
        edited(Changes.apply, "_finish(changes, confirm)", "_finish(changes, False)"),
        47,
    ),
    # Closing slices
    Mutant(
        "a slice is sealed before it is closed",
        edited(Seal.advance, "run_one(self._session, Query.SEAL, target, target)", "pass"),
        11,
    ),
    Mutant("a sealed slice is read again", edited(Closer.close_some, "scanner.load(parts)", "[]"), 66),
    Mutant("closing repairs pointers", edited(Closer._carry_out, "repairs.records.values()", "[]"), 154),
    Mutant("closing waits for a slow writer", edited(Closer._carry_out, "place(repairs.later)", "place([])"), 11),
    Mutant("closing fences a dead writer", edited(Closer._carry_out, "if repairs.fence:", "if False:"), 46),
    Mutant("closing keeps what waits for a worker", edited(Closer._repair, "waiting.add(id(pointer))", "pass"), 15),
    Mutant("closing parks what no node handles", returning(Slices, "park"), 9),
    Mutant("a wrong clock does not seal", lambda: patch.object(seal, "MAX_SKEW", 2**62), 4),
    Mutant(
        "a refused write's pointer is corrected",
        edited(Scanner.catch_up, "record.wake, record.handler)", "record.wake, hint.handler)"),
        1216,
        rare=True,
    ),
    # Policies
    Mutant(
        "a failed slice is owed",
        edited(runs._after_fault, "turns.after_failure(record, attempt, for_good, now)", "pass"),
        23,
    ),
    Mutant(
        "a replay precedes the current slice",
        edited(turns.pick, "if owed and turn_open and", "if owed and turn_open and not has_current and"),
        23,
    ),
    Mutant("a pause holds the slice in hand", edited(runs._lease_next, " or record.is_held", ""), 40),
    Mutant("the ledger is archived before it is trimmed", returning(Changes, "_archive"), 23),
    Mutant("slots are shared between nodes", edited(Slots.ask, "limit - sum(", "limit - 0 * sum("), 7),
    Mutant(
        "no claim outlasts its slot",
        edited(Claimer._take, "if queue.max_concurrency else", "if False else"),
        721,
        rare=True,
    ),
    Mutant(
        "a renewal needs a slot",
        edited(Leases._new_expiry, "slots.expiry if slots.held >= using else None", "now + self._setup.lease"),
        7,
    ),
    Mutant("a note needs the version it read", unconditional(Query.UPDATE_NOTE), 24),
    Mutant(
        "a unique key's holder is stored first",
        edited(catalog._store_unique, "if newest and newest.id not in records:", "if False:"),
        93,
    ),
]
