"""Interleavings that once broke a limit, an order or a pause. The test takes each node's steps itself."""

import pytest

from taskservice.api.queues import Queue
from taskservice.errors import StoreError
from taskservice.model import edits
from taskservice.model.limits import Pause, group_key
from taskservice.repository.permits import Limit
from taskservice.repository.queue_states import set_pauses
from taskservice.stores.cassandra.cql import Query

from .scripts import Member, ScriptedSession, ids


@pytest.fixture
def session():
    return ScriptedSession()


def neighbour_of(group):
    """Another group whose slots are in the same shared value."""
    shards = {name: Limit("default", True, 1).shared_key(group_key(name)) for name in [*map(str, range(200)), group]}
    return next(name for name, shard in shards.items() if shard == shards[group])


def test_a_later_read_of_the_pauses_does_not_outlive_the_heartbeat(session):
    node, operator = Member(session, "node"), Member(session, "operator")
    operator.enqueue("job")
    node.node.check_in()
    node.wait(0.32)
    node.node.queues.reread_soon()
    [call] = node.claim()
    operator.pause()
    node.pool.execute(call)
    assert node.ran == []


def test_a_pause_waits_for_a_node_that_has_only_just_taken_up_the_queue(session):
    node, operator = Member(session, "node"), Member(session, "operator")
    operator.enqueue("job", queue="new")
    node.node.check_in()
    node.context.queues = node.context.queues | {"new": Queue("new")}
    [call] = node.claim()
    operator.pause("new")
    node.pool.execute(call)
    assert node.ran == []


def test_a_pause_that_another_pause_replaces_still_waits(session):
    node, operator = Member(session, "node"), Member(session, "operator")
    operator.enqueue("job")
    [call] = node.claim()

    def sleep(seconds):
        set_pauses(operator.store, {"default": Pause(7)}, session.world.now)
        operator.wait(seconds)

    operator.pause(sleep=sleep)
    node.pool.execute(call)
    assert node.ran == []


def test_a_read_that_began_before_this_process_paused_the_queue_does_not_undo_that(session):
    ticking = Member(session, "node")
    ticking.enqueue("job")
    read = ticking.store.shared

    def overtaken(keys):
        ticking.store.shared = read
        found = read(keys)
        ticking.pause()
        return found

    ticking.node.check_in()
    ticking.node.queues.reread_soon()
    ticking.store.shared = overtaken
    assert ticking.claim(0.1) == []


def test_a_run_that_lost_its_group_slot_is_not_renewed_beside_its_successors(session):
    frozen, other = (Member(session, name, group_concurrency=2) for name in ("frozen", "other"))
    frozen.enqueue("old0", "old1", group="a")
    old = frozen.begin(frozen.claim())
    frozen.wait(3.5)
    other.enqueue("urgent", group="a", priority=1)
    other.context.workers = 1
    new = other.begin(other.claim())
    assert (ids(old), ids(new)) == (["old0", "old1"], ["urgent"])
    frozen.enqueue("next", group=neighbour_of("a"))
    assert ids(frozen.claim()) == ["next"]
    frozen.node.renew()
    assert sum(not call.claims[0].has_lapsed() for call in [*old, *new]) <= 2


def test_a_group_keeps_its_order_after_a_claim_that_applied_and_timed_out(session):
    node, other = (Member(session, name, group_concurrency=1) for name in ("node", "other"))
    node.enqueue("first", "second", group="a")
    change = node.store.change

    def timing_out(*arguments, **options):
        node.store.change = change
        change(*arguments, **options)
        raise StoreError("timed out")

    node.store.change = timing_out
    while not node.node.trouble:
        node.node.step()
    assert node.store.read(["first"])["first"].lease
    node.wait(0.1)
    node.node.step()
    assert ids(other.claim()) == ["first"]


def test_the_pointer_of_a_refused_write_does_not_hold_up_a_group(session):
    node, other = (Member(session, name, group_concurrency=1) for name in ("node", "other"))
    other.enqueue("cancelled", "next", group="a")
    cancel = lambda _, record: edits.cancel(record, session.world.now)  # noqa: E731
    before, _ = other.store.change(["cancelled"], cancel)["cancelled"]
    other.wait(0.01)
    revise = lambda _, record: record.revised(session.world.now) if record is before else None  # noqa: E731
    other.store.change(["cancelled"], revise, {"cancelled": before})
    assert ids(node.claim(1)) == ["next"]


def test_a_node_that_froze_after_it_got_a_group_slot_has_no_valid_lease_beside_another(session):
    frozen, other = (Member(session, name, group_concurrency=1) for name in ("frozen", "other"))
    frozen.enqueue("job", group="a")
    swap, running = frozen.store.swap_shared, []

    def freezing(writes):
        frozen.store.swap_shared = swap
        swapped = swap(writes)
        frozen.wait(3.5)
        other.enqueue("urgent", group="a", priority=1)
        running.extend(other.begin(other.claim()))
        return swapped

    frozen.store.swap_shared = freezing
    running += frozen.claim()
    assert ids(call for call in running if not call.claims[0].has_lapsed()) == ["urgent"]


def test_a_job_without_a_record_holds_up_only_its_own_priority(session):
    node, producer = (Member(session, name, max_concurrency=1) for name in ("node", "producer"))
    session.refused = {Query.CREATE_TASK}
    with pytest.raises(StoreError):
        producer.enqueue("never stored", priority=5)
    session.refused = set()
    producer.enqueue("behind it", priority=5)
    producer.enqueue("plain")
    assert ids(node.claim(0.5)) == ["plain"]


def test_a_batch_does_not_skip_a_job_that_was_stored_during_the_poll(session):
    session.shards = 2
    node, producer = (Member(session, name, max_concurrency=1, batch_size=3) for name in ("node", "producer"))
    assert [node.store._rows.shard(id) for id in ("first", "older", "newer", "late")] == [1, 0, 1, 1]
    producer.enqueue("first")
    began = session.world.now
    node.before_next_bucket_read(lambda: producer.enqueue("older", "newer", "late", at=began))
    [call] = node.claim()
    assert [claim.record.id for claim in call.claims] == ["first", "older", "newer"]
