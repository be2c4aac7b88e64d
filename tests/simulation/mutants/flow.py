"""Safeguards of flow control."""

from operator import attrgetter

from taskservice.engine.calls import NEVER
from taskservice.engine.claiming import groups, planner, ranking, rates, tokens
from taskservice.engine.context import NodeContext
from taskservice.engine.leases import Leases
from taskservice.engine.running import runner, slot_lines
from taskservice.model import jobs
from taskservice.repository import catalog
from taskservice.service.queue_admin import QueueAdmin
from taskservice.timing.times import SECOND

from ..themes import FIRST_FLOW_SEED
from .tools import Mutant, returning, swapped, wrapped

RATES, GROUP_RATES, SLOTS, ORDER, PAUSES, CONTROLS = range(FIRST_FLOW_SEED, FIRST_FLOW_SEED + 6)


def _start_at_any_time(limit_start, choice, after, by):
    limit_start(choice, after, NEVER)


def _start_at_once(limit_start, choice, after, by):
    limit_start(choice, 0.0, by)


def _own_blocks_only(counting, self, ledger, found):
    return counting(self, ledger, {})


def _by_the_wall_clock(time_left, self, stored, free_at, now, monotonic):
    if stored.node == self._context.node:
        return time_left(self, stored, free_at, now, monotonic)
    return (stored.until - now) / SECOND


def _settle_unstarted(settle, self, block, per):
    block.choices = [choice for choice in block.choices if choice.call and choice.call.started]
    return settle(self, block, per)


def _grant_a_whole_lease(grant, self, share, choices):
    grant(self, share, choices)
    for choice in choices:
        choice.lease_until = None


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


def _expecting(verdict, *mutants):
    return [mutant._replace(verdict=verdict) for mutant in mutants]


# Seeds seldom reach these two, so `test_flow_races.py` has an interleaving that catches each.
LEASE_OUTLASTS_GROUP_SLOT = wrapped(groups.GroupSlots, "_grant", _grant_a_whole_lease)
NO_COOLING = swapped(groups, "_COOLING", 0)

MUTANTS = [
    *_expecting(
        "over_rate",
        Mutant("a token is used in time", wrapped(planner.Choice, "limit_start", _start_at_any_time), 2_000_378),
        Mutant("a token is not used before it is free", wrapped(planner.Choice, "limit_start", _start_at_once), RATES),
        Mutant("other nodes' tokens count", wrapped(rates.Rates, "_counting", _own_blocks_only), RATES),
        Mutant("tokens need no agreed clock", wrapped(tokens.Tokens, "time_left", _by_the_wall_clock), 2_000_014),
        Mutant("a token counts until its run starts", wrapped(tokens.Tokens, "settle", _settle_unstarted), RATES),
        Mutant("a group's tokens run out", swapped(rates, "free_tokens", lambda rate, _: rate.starts), GROUP_RATES),
    ),
    *_expecting(
        "over_group_limit",
        Mutant("group slots are shared", swapped(groups, "free_group_slots", lambda limit, *_: limit), SLOTS),
        Mutant("a renewal needs a group slot", returning(groups.GroupSlots, "extend", {}), 2_000_338),
    ),
    *_expecting(
        "over_limit",
        Mutant("a call behind a slot waits for it", returning(slot_lines, "has_free_slot", True), 160),
    ),
    *_expecting(
        "out_of_order",
        Mutant("a group's jobs are sorted", swapped(ranking, "_age", attrgetter("id")), ORDER),
    ),
    Mutant("a queue is marked as ranked", returning(catalog, "mark_ranked"), CONTROLS, verdict="stuck"),
    *_expecting(
        "started_while_paused",
        Mutant("a paused queue starts nothing", returning(NodeContext, "is_paused", False), PAUSES),
        Mutant("a start looks for a pause", wrapped(runner.Runner, "_invoke", _ignore_pauses_at_start), 2_000_508),
        Mutant("no run starts on old pauses", wrapped(Leases, "start", _trust_old_pauses), 2_000_482),
        Mutant("pause_queue waits for the nodes", returning(QueueAdmin, "_await_nodes"), 2_000_151),
    ),
    *_expecting(
        "started_after_expiry",
        Mutant("an expired job is not run", returning(jobs, "has_expired", False), PAUSES),
        Mutant("a start looks for expiry", returning(runner, "has_expired", False), 2_000_221),
    ),
]
