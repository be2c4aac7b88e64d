"""Interleavings that once broke a promise, spelled out so that they do not depend on a seed."""

from random import Random
from threading import Thread

import msgspec
import pytest

from taskservice.errors import StoreError
from taskservice.model import edits, registration, runs
from taskservice.model.record import Backoff, Definition
from taskservice.model.schedule import Schedule
from taskservice.repository import catalog
from taskservice.stores.cassandra.buckets import decode_page
from taskservice.stores.cassandra.cql import Query, request
from taskservice.stores.cassandra.seal import Seal
from taskservice.stores.cassandra.store import CassandraStore
from taskservice.stores.protocols import Delete, Versioned
from taskservice.timing.times import HOUR, SECOND
from tests.support import candidates

from .scripts import START, ScriptedSession
from .world import Process

RETRY = Backoff(3, 0, 1, 0, 0)


@pytest.fixture
def session():
    return ScriptedSession()


@pytest.fixture
def process(session):
    return Process(session.world, "node")


@pytest.fixture
def store(session, process):
    return CassandraStore(session, process, HOUR, Random(0))


def schedule(store, handler, definition, now=START):
    catalog.register(
        store, [registration.Request("t", "default", handler, definition, b"0", START - 5 * SECOND, 0)], now
    )


def change(store, decide, **options):
    return store.change(["t"], lambda _, record: decide(record), **options)["t"].after


def claim(store, now=START):
    return change(store, lambda record: runs.claim(record, "node", now, now + HOUR, RETRY))


@pytest.mark.parametrize("seed", range(8))  # it decides which pointer's page is read last
def test_a_commit_that_races_a_new_handler_leaves_no_stale_hint(session, process, store, seed):
    other = CassandraStore(session, process, HOUR, Random(seed))
    schedule(other, "old", Definition(Schedule(SECOND)))
    held = claim(other)
    schedule(other, "new", Definition(Schedule(SECOND)))
    report = runs.Report(held.lease.token, "succeeded")
    change(other, lambda record: runs.commit(record, report, START + 999, RETRY, None), known={"t": held})
    candidates(store, START, ["old", "new"])
    store.read(["t"])
    assert [hint.handler for hint in candidates(store, START, ["old", "new"])] == ["new"]


def test_a_seal_read_before_a_suspend_is_not_recent(session, process):
    seal = Seal(session, process)
    seal.read()
    process.freeze(HOUR, suspend=True)
    session.world.run_for(HOUR)
    Seal(session, Process(session.world, "other")).advance()
    assert seal.recent() > (START + HOUR) // SECOND - 5


def test_a_clock_that_is_put_right_while_sealing_does_not_seal_the_future(session, process):
    process.skew = HOUR
    session.after[Query.READ_SEALED] = lambda: setattr(process, "skew", 0)
    Seal(session, process).advance()
    assert Seal(session, process).read() < START // SECOND


def test_a_trigger_in_doubt_applies_once_however_often_the_lease_is_renewed(session, store):
    schedule(store, "work", Definition(Schedule(SECOND)))
    token = claim(store).lease.token

    def time_out():
        for _ in range(20):
            change(store, lambda record: runs.renew(record, token, START, START + HOUR))
        return StoreError("timed out")

    session.after[Query.UPDATE_TASK] = time_out
    change(store, lambda record: edits.trigger(record, START + 500), by_user=True, reindex=True)
    assert [span.kind for span in store.read(["t"])["t"].spans] == ["trigger"]


@pytest.mark.parametrize("kind", ["failed", "snoozed"])
def test_a_clock_set_back_does_not_bring_a_second_attempt_before_its_slice(store, kind):
    schedule(store, "work", Definition())
    report = runs.Report(claim(store).lease.token, kind)
    job = change(store, lambda record: runs.commit(record, report, START - HOUR, RETRY, None))
    assert job.wake == job.current.slice


def due_after_closing(session, store):
    for _ in range(6):
        session.world.run_for(SECOND)
        store.tidy("default", ["work"], ["work"])
    return [hint.id for hint in candidates(store, session.world.now)]


def test_closing_restores_a_hint_that_was_lost(session, store):
    schedule(store, "work", Definition())
    candidates(store, START)
    hints = store._scanning("default")[0].hints
    hints.retire(list(hints._newest.values()))
    assert due(store) == []
    assert due_after_closing(session, store) == ["t"]


def test_a_creation_that_stalled_until_after_a_purge_is_found(session, process, store):
    candidates(store, START)
    session.world.run_for(2 * SECOND)
    schedule(store, "work", Definition(), now=session.world.now)
    change(store, lambda record: Delete())
    candidates(store, session.world.now)
    schedule(CassandraStore(session, process, HOUR, Random(1)), "work", Definition(), now=START)
    assert due_after_closing(session, store) == ["t"]


def due(store, horizon=START):
    return [hint.id for hint in candidates(store, horizon)]


def finish(store, now=START):
    report = runs.Report(claim(store, now).lease.token, "succeeded")
    return change(store, lambda record: runs.commit(record, report, now, RETRY, None))


@pytest.fixture
def other(session, process):
    return CassandraStore(session, process, HOUR, Random(1))


@pytest.mark.parametrize("definition", [Definition(), Definition(Schedule(SECOND))], ids=["job", "schedule"])
@pytest.mark.parametrize("stall", [0, SECOND // 2, 2 * SECOND])
def test_an_earlier_life_of_its_id_does_not_hide_a_creation(session, store, other, definition, stall):
    due(store)
    session.world.run_for(stall)
    schedule(store, "work", definition, now=START + stall)
    finish(store, START + stall)
    change(other, lambda record: Delete())
    assert due(store, START - 5 * SECOND) == []
    schedule(other, "work", definition, now=START)
    assert due(store, session.world.now) == ["t"]
    assert due_after_closing(session, store) == ["t"]


def test_a_job_that_this_node_ran_is_closed_without_a_read(session, store, other):
    schedule(other, "work", Definition())
    assert due(store) == ["t"]
    finish(store)
    session.sent.clear()
    assert due_after_closing(session, store) == []
    assert Query.DROP_BUCKET in session.sent
    assert Query.READ_TASKS not in session.sent


def test_a_finished_job_whose_listing_row_was_refused_is_still_found(session, store):
    schedule(store, "work", Definition())
    report = runs.Report(claim(store).lease.token, "succeeded")
    session.refused.add(Query.ADD_TO_LISTING)
    with pytest.raises(StoreError):
        change(store, lambda record: runs.commit(record, report, START, RETRY, None))
    session.refused.clear()
    assert store.page("active:default", None, 5) == []
    assert [record.id for record in store.page("completed:default", None, 5)] == ["t"]


def die_before_the_swap(session, store, wake):
    def postpone(record):
        return msgspec.structs.replace(record.revised(START + 500), wake=wake)

    session.refused.add(Query.UPDATE_TASK)
    with pytest.raises(StoreError):
        change(store, postpone)
    session.refused.clear()


@pytest.mark.parametrize("seed", range(6))  # it decides which pointer's page is read last
@pytest.mark.parametrize("wake", [START - 9 * SECOND, START, START + SECOND // 2])
@pytest.mark.parametrize("seen_before", [True, False])
def test_a_dead_writers_pointer_does_not_displace_a_good_hint(session, process, store, seed, wake, seen_before):
    writer = CassandraStore(session, process, HOUR, Random(seed))
    schedule(writer, "work", Definition())
    if seen_before:
        assert due(store) == ["t"]
    die_before_the_swap(session, writer, wake)
    assert due(store) == ["t"]
    store.read(["t"])
    assert due(store) == ["t"]
    finish(store, START + 999)
    assert due(store, START + SECOND) == []


def test_a_hint_outlives_a_dead_writers_pointer_that_is_dropped(session, store, other):
    schedule(other, "work", Definition())
    die_before_the_swap(session, other, START + SECOND // 2)
    due(store)
    scanner = store._scanning("default")[0]
    scanner.hints.retire([p for state in scanner.open.values() for p in state.pointers if p.wake > START])
    assert due(store) == ["t"]


def test_another_nodes_commit_displaces_a_hint_without_a_read(store, other):
    schedule(other, "work", Definition(Schedule(SECOND)))
    assert due(store) == ["t"]
    wake = finish(other).wake
    assert (due(store, wake), due(store, wake - 1)) == (["t"], [])


class OlderPointer(msgspec.Struct, array_like=True):
    id: str
    handler: str
    wake: int
    rank: int
    rev: int = 0
    origin: int = 0


def test_older_nodes_read_a_creation_as_one_that_they_may_not_skip(session, store):
    schedule(store, "work", Definition())
    [[(_, page)]] = session.run([request(Query.READ_BUCKET, "default", START // SECOND - 5, 0)])
    [pointer] = msgspec.msgpack.decode(page, type=list[OlderPointer])
    assert (pointer.id, pointer.handler, pointer.rev, pointer.origin) == ("t", "work", START, 3)


@pytest.mark.parametrize(("origin", "superseded"), [(0, True), (1, False), (2, False), (3, False)])
def test_an_older_nodes_creation_is_always_followed(store, origin, superseded):
    due(store)
    schedule(store, "work", Definition())
    finish(store)
    due(store)
    [pointer] = decode_page(msgspec.msgpack.encode([OlderPointer("t", "work", START, 0, START, origin)]))
    assert store._scanning("default")[0].hints.is_superseded(pointer) is superseded


@pytest.mark.parametrize("during", [Query.ADD_TO_BUCKET, Query.READ_AGENDA, Query.SEAL, Query.READ_BUCKET])
def test_a_renewal_passes_a_step_that_is_in_mid_request(session, store, during):
    due(store)
    schedule(store, "work", Definition())
    token, renewed = claim(store).lease.token, []

    def renew():
        renewed.append(change(store, lambda record: runs.renew(record, token, START, START + 2 * HOUR)))

    def from_another_thread():
        thread = Thread(target=renew, daemon=True)
        thread.start()
        thread.join(30)
        assert renewed

    session.after[during] = from_another_thread
    assert due_after_closing(session, store) == []
    assert [record.lease.expiry for record in renewed] == [START + 2 * HOUR]
    assert due(store, START + 2 * HOUR) == ["t"]


def test_entries_stay_in_the_record_until_the_archive_takes_them(session, store, caplog):
    schedule(store, "work", Definition(Schedule(SECOND)))
    session.refused.add(Query.ARCHIVE)
    for second in range(30):
        record = finish(store, START + second * SECOND)
    assert (len(record.log), record.archived) == (30, 0)
    assert session.sent.count(Query.ARCHIVE) == 1
    assert "could not archive" in caplog.text
    session.refused.clear()
    session.world.run_for(30 * SECOND)
    last = finish(store, session.world.now)
    assert store.chunk("t", last.archived).entries == record.log
    assert len(last.log) == 1


def test_a_shared_write_that_applied_and_timed_out_is_known_as_ones_own(session, store):
    session.after[Query.CREATE_SHARED] = lambda: StoreError("timed out")
    assert store.swap_shared({"key": Versioned(None, b"mine")}) == {"key"}


def test_a_shared_write_that_timed_out_as_it_lost_to_another_is_only_refused(session, store):
    assert store.swap_shared({"key": Versioned(None, b"theirs")}) == {"key"}
    session.refused.add(Query.CREATE_SHARED)
    assert store.swap_shared({"key": Versioned(None, b"mine")}) == set()


def test_a_shared_write_that_timed_out_with_no_winner_is_sent_again(session, store):
    session.refused.add(Query.CREATE_SHARED)
    session.after[Query.READ_SHARED] = session.refused.clear
    assert store.swap_shared({"key": Versioned(None, b"mine")}) == {"key"}


def test_a_shared_write_that_may_still_apply_is_an_error(session, store):
    session.refused.add(Query.CREATE_SHARED)
    with pytest.raises(StoreError, match="refused"):
        store.swap_shared({"key": Versioned(None, b"mine")})
