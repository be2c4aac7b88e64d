"""Scripted races for the safeguards that seeds seldom need. Each passes, and fails without its safeguard."""

from contextlib import suppress
from unittest.mock import patch

from taskservice.api.queues import Queue
from taskservice.errors import StoreError
from taskservice.model import edits, runs
from taskservice.model.record import Backoff
from taskservice.repository import pipelines
from taskservice.stores.candidates import Found, Search
from taskservice.stores.cassandra.cql import Query
from taskservice.timing.times import HOUR, SECOND
from tests.support import candidates

from ..scripts import START, Member, Piped, ScriptedSession, ids

NO_RETRY = Backoff(0, 0, 1, 0, 0)


def _claimed_job(**options):
    node = Member(ScriptedSession(), "node")
    node.context.lease = 60 * SECOND
    node.enqueue("job", **options)
    [call] = node.claim()
    return node, call


def cancel_between_claim_and_start():
    node, call = _claimed_job()
    _, cancelled = node.store.change(["job"], lambda _, record: edits.cancel(record, node.world.now))["job"]
    assert node.node.decide_start(cancelled)
    node.pool.execute(call)
    assert node.ran == []


def pause_between_claim_and_start():
    node, call = _claimed_job()
    node.pause()
    node.pool.execute(call)
    assert node.ran == []


def expiry_between_claim_and_start():
    node, call = _claimed_job(expires=SECOND // 10)
    node.wait(0.2)
    node.pool.execute(call)
    assert node.ran == []


def crash_with_prefetched_jobs():
    """No job may be tried twice. Only the one that had the worker may have started, so only it fails."""
    session = ScriptedSession()
    dead, other = Member(session, "dead"), Member(session, "other")
    dead.context.workers = 1
    dead.enqueue("timed")
    dead.pool.execute(*dead.claim())
    dead.node.maintain(chain=False)
    dead.enqueue(*"abcde", retry=NO_RETRY)
    for _ in range(5):
        dead.node.step()
    assert ids(dead.pool.unstarted) == list("abcde")
    other.wait(5)
    while calls := other.claim(2):
        for call in calls:
            other.pool.execute(call)
    assert sorted(other.ran) == list("bcde")


def poll_that_freezes_while_a_group_comes_free():
    session = ScriptedSession()
    dead, other = (Member(session, name, group_concurrency=1) for name in ("dead", "other"))
    dead.enqueue("first", "second", group="a")
    assert ids(dead.claim()) == ["first"]
    candidates(other.store, session.world.now)
    other.store.read(["first"])
    assert other.claim(0.6) == []
    other.wait(0.2)
    poll = other.store.candidates

    def freezing(*arguments):
        other.store.candidates = poll
        hints = poll(*arguments)
        other.wait(3)
        return hints

    other.store.candidates = freezing
    assert ids(other.claim()) == ["first"]


def _ordered_queue_on_two_shards(limit):
    """A node and a producer. The ids "early" and "newer" share a shard, and "older" has the other one."""
    session = ScriptedSession()
    session.shards = 2
    node, producer = (Member(session, name, **{limit: 1}) for name in ("node", "producer"))
    shard = node.store._rows.shard
    assert shard("early") == shard("newer") != shard("older")
    assert node.claim(0.1) == []
    return session, node, producer


def jobs_stored_in_the_middle_of_a_poll():
    """The poll reads a partition that it knows of, but does not know of the one with the older job."""
    session, node, producer = _ordered_queue_on_two_shards("group_concurrency")
    producer.enqueue("early", group="b")
    began = session.world.now
    node.before_next_bucket_read(lambda: producer.enqueue("older", "newer", group="a", at=began))
    node.begin(node.claim())
    assert "newer" not in node.node.leases.held


def poll_in_the_middle_of_storing_jobs():
    _store_two_jobs_while_a_node_polls("group_concurrency", group="a")
    _store_two_jobs_while_a_node_polls("max_concurrency")
    _store_two_jobs_while_a_node_polls("max_concurrency", priority=1)


def _store_two_jobs_while_a_node_polls(limit, **options):
    """What concerns the older job arrives last of all that was sent with it, and a node steps after every request."""
    session, node, producer = _ordered_queue_on_two_shards(limit)
    run, is_producing = session.run, True

    def step_after_each(requests):
        nonlocal is_producing
        if not is_producing:
            return run(requests)
        answers = {}
        for number in sorted(range(len(requests)), key=lambda number: "older" in repr(requests[number])):
            [answers[number]] = run([requests[number]])
            is_producing = False
            node.claim(0.2)
            is_producing = True
        return [answers[number] for number in range(len(requests))]

    session.run = step_after_each
    producer.enqueue("older", "newer", **options)
    session.run = run
    assert ids(node.claim()) == ["older"]


def jobs_from_a_producer_whose_clock_is_behind():
    """A node has read the partition since a producer whose clock is ahead wrote to it."""
    for later_ids in (["alone"], ["one", "two"]):
        session = ScriptedSession()
        node, ahead, behind = (Member(session, name) for name in ("node", "ahead", "behind"))
        node.context.lease = 60 * SECOND
        assert node.claim(0.02) == []
        session.skew = SECOND
        ahead.enqueue("first")
        session.skew = 0
        assert ids(node.begin(node.claim(0.4))) == ["first"]
        behind.enqueue(*later_ids)
        assert ids(node.claim(0.4)) == later_ids


def announcement_whose_read_is_slow():
    """A node loads the first job, and the second is announced, between the first announcement's write and its read."""
    session = ScriptedSession()
    node, slow, other = (Member(session, name) for name in ("node", "slow", "other"))
    node.context.lease = 60 * SECOND
    assert node.claim(0.02) == []
    run = session.run

    def read_last(requests):
        reads = [one for one in requests if one.statements[0][0] is Query.READ_WRITE_TIMES]
        if reads:
            session.run = run
            run([one for one in requests if one not in reads])
            assert ids(node.begin(node.claim(0.3))) == ["first"]
            other.enqueue("second")
        return run(requests)

    session.run = read_last
    slow.enqueue("first")
    assert ids(node.claim(0.5)) == ["second"]


def node_whose_clock_is_an_hour_ahead():
    session = ScriptedSession()
    wrong, node = Member(session, "wrong"), Member(session, "node")
    wrong.context.clock.skew = HOUR
    with suppress(StoreError):
        wrong.store.tidy("default", ["work"], ["work"])
    node.enqueue("job")
    assert node.store.read(["job"])["job"].slot <= session.world.now // SECOND


def listing_in_an_hour_that_a_clock_ahead_has_dropped():
    session = ScriptedSession()
    ahead, behind = Member(session, "ahead"), Member(session, "behind")
    behind.enqueue("gone")
    listing, _ = behind.store.read(["gone"])["gone"].listing
    behind.store.change(["gone"], lambda _, record: edits.cancel(record, session.world.now))
    behind.wait(3 * 3600)
    session.skew = SECOND
    assert ahead.store.count(listing) == 0
    assert ahead.store._listings.page(listing, None, 1, backwards=False) == []
    ahead.store.drop_expired()
    assert ahead.store.occupied([listing]) == set()
    session.skew = 0
    behind.enqueue("overdue", at=START)
    assert ahead.store.count(listing) == 1


def poll_that_finds_a_task_twice():
    """Within one queue, and in a queue that it has left."""
    node = Member(ScriptedSession(), "node")
    node.context.queues = {"old": Queue("old")} | node.context.queues
    node.enqueue("job")
    poll, misled = node.store.candidates, set()

    def doubled(searches, *arguments):
        if misled >= searches.keys():
            return poll(searches, *arguments)
        misled.update(searches)
        found = poll({"default": Search(1)}, *arguments)["default"]
        return dict.fromkeys(searches, Found(found.candidates * 2))

    node.store.candidates = doubled
    assert [(call.queue.name, ids([call])) for call in node.claim()] == [("default", ["job"])]


def _pipeline_an_hour_on():
    """Both tasks have run, so "b" awaits nothing, and both are due again."""
    node = Piped()
    node.schedule("a")
    node.schedule("b", "a")
    node.end(node.start("a"))
    node.end(node.start("b"))
    node.wait(3600)
    return node


def _run_elsewhere(node, id):
    now = node.world.now
    node.store.change([id], lambda _, record: runs.claim(record, "other", now, now + HOUR, NO_RETRY))
    report = runs.Report(node.record(id).lease.token, "succeeded")
    node.store.change([id], lambda _, record: runs.commit(record, report, now, NO_RETRY, None))
    pipelines.deliver(node.store, [node.record(id)], now)


def _input_succeeds_around_the_wait(is_before):
    node, write_waits = _pipeline_an_hour_on(), pipelines.write_waits

    def overtaken(*arguments, **options):
        racing.side_effect = write_waits
        if is_before:
            _run_elsewhere(node, "a")
        written = write_waits(*arguments, **options)
        if not is_before:
            _run_elsewhere(node, "a")
        return written

    with patch.object(pipelines, "write_waits", side_effect=overtaken) as racing:
        node.start("b", seconds=5)
    assert racing.called


def input_that_succeeds_between_the_read_and_the_wait():
    _input_succeeds_around_the_wait(is_before=True)


def input_that_succeeds_between_the_wait_and_the_hold():
    _input_succeeds_around_the_wait(is_before=False)


def crash_between_a_notice_and_its_delivery():
    node = Piped()
    node.schedule("a")
    node.schedule("b", "a")
    calls = node.start("a")
    with patch.object(pipelines, "_tell_dependents", return_value=[]):
        node.end(calls)
    assert runs.is_held(node.record("b"))
    node.start("b", seconds=5)


def slice_forced_before_its_upstream_task_exists():
    node = Piped()
    node.schedule("b", "a")
    node.start()
    node.edit("b", edits.trigger_slice, START)
    node.end(node.start("b"))
    with patch.object(pipelines, "_wake_waiting"):  # its creator dies before it links the two
        node.schedule("a")
    node.end(node.start("a"))
    node.wait(3600)
    ran = []
    while calls := node.begin(node.claim(1)):
        ran += [claim.attempt.slice for call in calls for claim in call.claims if claim.record.id == "b"]
        node.end(calls)
    assert sorted(ran) == [START, START + HOUR]


def slow_claim_under_a_slot():
    """The node stalls between taking the only slot and leasing its job, and then falls silent."""
    session = ScriptedSession()
    slow, other = (Member(session, name, max_concurrency=1) for name in ("slow", "other"))
    slow.enqueue("first", "second")
    take = slow.node.claimer.taker.take

    def take_later(*arguments):
        slow.wait(0.6)
        take(*arguments)

    with patch.object(slow.node.claimer.taker, "take", take_later):
        [running] = slow.begin(slow.claim())
    assert other.claim()
    assert running.claims[0].has_lapsed()
