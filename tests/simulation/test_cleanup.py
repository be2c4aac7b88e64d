"""Deletions that wait for the next write of the seal."""

from random import Random

import pytest

from taskservice.errors import StoreError
from taskservice.model import runs
from taskservice.model.record import Definition
from taskservice.stores.cassandra.cql import Query, request
from taskservice.stores.cassandra.store import CassandraStore
from taskservice.timing.times import HOUR, SECOND

from .test_races import RETRY, START, ScriptedSession, change, claim, schedule
from .world import Process

DELETIONS = {Query.DROP_FROM_LISTING, Query.DROP_BUCKET_AS_OF, Query.DROP_FROM_AGENDA_AS_OF}


@pytest.fixture
def session():
    return ScriptedSession()


@pytest.fixture
def store(session):
    """A node's, just after it has run a job."""
    store = CassandraStore(session, Process(session.world, "node"), HOUR, Random(0))
    tidy(session, store, 0)
    schedule(store, "work", Definition())
    report = runs.Report(claim(store).lease.token, "succeeded")
    session.sent.clear()
    change(store, lambda record: runs.commit(record, report, START + 999, RETRY, None))
    assert not DELETIONS & set(session.sent)
    return store


def tidy(session, store, seconds):
    session.world.now += seconds * SECOND
    session.sent.clear()
    store.tidy("default", ["work"], ["work"])
    return DELETIONS & set(session.sent)


def counts(store):
    return [store.count(f"{status}:default") for status in ("waiting", "active", "completed")]


def test_a_row_that_waits_for_its_deletion_is_not_shown(store):
    assert counts(store) == [0, 0, 1]


def test_each_deletion_goes_with_the_next_seal(session, store):
    rounds = [tidy(session, store, seconds) for seconds in (1, 5, 1, 1)]
    assert rounds == [{Query.DROP_FROM_LISTING}, set(), {Query.DROP_BUCKET_AS_OF, Query.DROP_FROM_AGENDA_AS_OF}, set()]


def test_closing_the_store_sends_what_waits(session, store):
    store.close()
    assert session.sent[-1] is Query.DROP_FROM_LISTING


def test_a_deletion_that_fails_holds_up_nothing(session, store):
    session.refused = {Query.DROP_FROM_LISTING}
    with pytest.raises(StoreError):
        tidy(session, store, 1)
    assert tidy(session, store, 1) == set()
    session.refused = set()
    assert counts(store) == [0, 0, 1]


def test_a_forked_child_sends_none_of_its_parents_deletions(session, store):
    session.sent.clear()
    store.stop_scanning()
    store.close()
    assert session.sent == []


def test_a_pointer_that_is_written_while_its_bucket_waits_to_be_dropped_stays(session, store):
    bucket = START // SECOND
    tidy(session, store, 6)
    session.world.now += 1000
    session.run([request(Query.ADD_TO_BUCKET, "default", bucket, 0, 7, b"late")])
    assert len(store._buckets.read("default", [(bucket, 0)])[0]) == 2
    tidy(session, store, 1)
    assert store._buckets.read("default", [(bucket, 0)]) == [[(7, b"late")]]
