"""Safeguards of flow control."""

from contextlib import contextmanager

from taskservice.api.queues import Queue
from taskservice.engine import renewal
from taskservice.engine.calls import NEVER, Choice
from taskservice.engine.claiming import ordering, sharing
from taskservice.engine.context import NodeContext
from taskservice.engine.leases import Leases
from taskservice.engine.limits import expiries, holdings, limiter
from taskservice.engine.running import runner
from taskservice.model import jobs
from taskservice.service.queue_admin import QueueAdmin
from taskservice.stores import turns
from taskservice.stores.cassandra import changes, hints, ranking
from taskservice.timing.times import SECOND

from . import races
from .tools import Mutant, returning, swapped, wrapped


def _by_the_wall_clock(self, permit):
    return (permit.expiry - self._context.clock.micros()) / SECOND


def _settle_unstarted(settle, self):
    self._unused = [
        (permit, [one for one in choices if one.call and one.call.started]) for permit, choices in self._unused
    ]
    settle(self)


def _ignore_pauses_at_start(invoke, self, call):
    """The handler runs inside this call, so only the one look is answered falsely."""
    context = self._context

    def once(queue, now):
        del context.is_paused
        return False

    context.is_paused = once
    return invoke(self, call)


def _trust_old_pauses(start, self, calls):
    self._context.pauses_valid = NEVER
    start(self, calls)


@contextmanager
def _own_share_first():
    with swapped(sharing.Sharing, "nodes", lambda self, queue: self._membership.size)(), swapped(sharing, "_MANY", 0)():
        yield


_OWN_PERMITS_ONLY = swapped(limiter, "free_permits", lambda limit, others: limit.size)
_RENEW_WITHOUT_SLOTS = returning(renewal, "extend_slots", {})

MUTANTS = [
    Mutant("slots are shared between nodes", _OWN_PERMITS_ONLY, "limits", "over_limit"),
    Mutant("group slots are shared", _OWN_PERMITS_ONLY, "group slots", "over_group_limit"),
    Mutant("other nodes' tokens count", _OWN_PERMITS_ONLY, "rates", "over_rate"),
    Mutant("a group's tokens run out", _OWN_PERMITS_ONLY, "group rates", "over_rate"),
    Mutant("a renewal needs a slot", _RENEW_WITHOUT_SLOTS, "limits", "over_limit"),
    Mutant("a renewal needs a group slot", _RENEW_WITHOUT_SLOTS, "group slots", "over_group_limit"),
    Mutant("no claim outlasts its slot", returning(Choice, "limit_lease"), races.slow_claim_under_a_slot),
    Mutant("a token is used in time", returning(Choice, "limit_start"), "rates", "over_rate"),
    Mutant(
        "tokens need no agreed clock",
        swapped(expiries.Expiries, "seconds_left", _by_the_wall_clock),
        "rates",
        "over_rate",
    ),
    Mutant(
        "a token counts until its run starts",
        wrapped(holdings.Tokens, "_settle", _settle_unstarted),
        "rates",
        "over_rate",
    ),
    Mutant(
        "a node that has the only slot polls again",
        returning(Queue, "keeps_order", False),
        races.poll_that_freezes_while_a_group_comes_free,
    ),
    Mutant(
        "a job that is stored during a poll is looked up again",
        returning(ordering, "overtaking", []),
        races.jobs_stored_in_the_middle_of_a_poll,
    ),
    Mutant(
        "the pointers of several jobs come before their agenda rows",
        returning(changes, "_is_lone_creation", True),
        races.poll_in_the_middle_of_storing_jobs,
    ),
    Mutant(
        "later jobs wait for the first one's record",
        swapped(hints, "_RECORD_WAIT", 0),
        races.poll_in_the_middle_of_storing_jobs,
    ),
    Mutant(
        "a group's jobs are sorted",
        swapped(ranking, "_key", lambda one: (one.priority, one.group, 0, 0, one.id)),
        "group order",
        "out_of_order",
    ),
    Mutant("groups take turns", returning(turns.Turns, "had_turn"), "turns under a concurrency limit", "unfair"),
    Mutant("whoever has the permit takes the next job", _own_share_first, "turns under a rate", "unfair"),
    Mutant(
        "a paused queue starts nothing",
        returning(NodeContext, "is_paused", False),
        "queue pauses",
        "started_while_paused",
    ),
    Mutant(
        "a start looks for a pause",
        wrapped(runner.Runner, "_invoke", _ignore_pauses_at_start),
        races.pause_between_claim_and_start,
    ),
    Mutant(
        "no run starts on old pauses",
        wrapped(Leases, "start", _trust_old_pauses),
        "frozen in a pause",
        "started_while_paused",
    ),
    Mutant(
        "pause_queue waits for the nodes", returning(QueueAdmin, "_await_nodes"), "queue pauses", "started_while_paused"
    ),
    Mutant("an expired job is not run", returning(jobs, "has_expired", False), "queue pauses", "started_after_expiry"),
    Mutant("a start looks for expiry", returning(runner, "has_expired", False), races.expiry_between_claim_and_start),
]
