"""Calls that are leased behind a queue's concurrency slots. The test takes each node's steps itself."""

import pytest

from .test_flow_races import Member, ids
from .test_races import ScriptedSession


@pytest.fixture
def session():
    return ScriptedSession()


def with_workers(member):
    return [call for call in member.pool.unstarted if not member.pool.slot_lines.is_waiting(call)]


def warmed_up(session, limit, jobs=12):
    """A node that has seen that the handler is quick, and has claimed again."""
    node = Member(session, "node", max_concurrency=limit)
    node.enqueue("first")
    node.pool.execute(*node.claim())
    node.enqueue(*(f"job{number:02}" for number in range(jobs)))
    node.claim()
    return node


def test_quick_calls_share_one_claim_and_take_the_slots_in_order(session):
    node = warmed_up(session, 2)
    leased = ids(node.pool.unstarted)
    assert len(leased) == 12
    for done in range(12):
        assert ids(with_workers(node)) == leased[done : done + 2]
        node.pool.execute(with_workers(node)[0])
    assert node.ran == ["first", *sorted(leased)]


def test_nothing_is_leased_behind_a_single_slot(session):
    assert ids(warmed_up(session, 1).pool.unstarted) == ["job00"]


def test_the_slots_stay_taken_while_calls_wait_behind_them(session):
    node, other = warmed_up(session, 2), Member(session, "other", max_concurrency=2)
    for call in with_workers(node):
        node.pool.execute(call)
    node.node.step()
    other.enqueue("late")
    assert other.claim(0.4) == []


def test_calls_behind_slow_runs_go_back_before_their_leases_end_at_no_cost(session):
    node = warmed_up(session, 2)
    running, behind = node.begin(with_workers(node)), ids(node.pool.unstarted)
    for _ in range(25):
        node.pool.starts += 1  # as if another queue kept the workers from stalling
        node.wait(0.02)
        node.node.step()
        node.node.renew()
    assert len(behind) == 10
    assert not any(record.lease or record.log for record in node.store.read(behind).values())
    assert not any(call.claims[0].has_lapsed() for call in running)


def test_calls_behind_a_slot_neither_stop_a_renewal_nor_get_one(session):
    node = warmed_up(session, 2)
    running = node.begin(with_workers(node))
    node.wait(0.4)
    node.node.renew()
    node.wait(0.5)
    assert [call.claims[0].has_lapsed() for call in running] == [False, False]
    assert all(call.claims[0].has_lapsed() for call in node.pool.unstarted)


def test_a_node_that_froze_starts_nothing_from_its_line_beside_its_successor(session):
    frozen, other = warmed_up(session, 2), Member(session, "other", max_concurrency=2)
    frozen.wait(1.5)
    assert other.begin(other.claim())
    frozen.node.renew()
    while calls := with_workers(frozen):
        frozen.pool.execute(calls[0])
    assert frozen.ran == ["first"]
