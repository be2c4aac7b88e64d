"""The simulated tables must answer as a real Cassandra does."""

import time
from itertools import count
from random import Random
from unittest.mock import patch

import pytest

from taskservice.stores.cassandra.config import parse_config
from taskservice.stores.cassandra.cql import Query, Request, request, run_all
from taskservice.stores.cassandra.session import DriverSession
from taskservice.timing.times import SECOND
from tests.support import wait_until

from .cluster import simulate
from .network import Server
from .tables import Tables, plan_of
from .themes import THEMES

# Few values, so that statements collide. A blob's order must be that of unsigned bytes.
VALUES = {"int": [0, 1], "bigint": [1, 2, 3], "varchar": ["a", "é"], "blob": [b"a", b"ab", b"\xff"]}


class Twins:
    def __init__(self, real):
        self.real = real
        self.simulated = Tables()
        self._timestamps = count(time.time_ns() // 1000)

    def compare(self, sent):
        query = sent.statements[0][0]
        real = [tuple(row) for row in run_all(self.real, [sent])[0]]
        simulated = self.simulated.execute(sent.statements, time.time_ns() // 1000, next(self._timestamps))
        if plan_of(query).is_conditional:
            real = [real[0][:1]]
        elif query is Query.READ_SEALED:
            assert simulated[0][1] == pytest.approx(real[0][1], abs=600_000)
            real, simulated = [real[0][:1]], [simulated[0][:1]]
        elif plan_of(query).each:  # partitions come in no particular order
            real.sort()
        assert simulated == real, sent
        return real


@pytest.fixture
def twins(cassandra_url):
    session = DriverSession(parse_config(cassandra_url.removeprefix("cassandra://"), {}))
    yield Twins(session)
    session.close()


def test_every_statement_with_random_values(twins, cql, keyspace):
    random = Random(0)
    markers = {query: cql.prepare(query.value.replace("@", f"{keyspace}.")).column_metadata for query in Query}

    def value(marker):
        if marker.name == "[ttl]":
            return 3600
        if marker.name == "[limit]":
            return random.randint(1, 4)
        if marker.type.subtypes:
            return random.sample(VALUES[marker.type.subtypes[0].typename], 2)
        return random.choice(VALUES[marker.type.typename])

    found, verdicts = set(), set()
    for _ in range(40):
        for query in random.sample(list(Query), len(Query)):
            # More writes than deletions, so that reads have rows to put in order.
            for _ in range(2 if plan_of(query).verb in ("INSERT", "UPDATE") else 1):
                rows = twins.compare(request(query, *map(value, markers[query])))
                if rows:
                    found.add(query)
                    verdicts.add(rows[0][0] if plan_of(query).is_conditional else None)
    assert found == {query for query in Query if plan_of(query).verb == "SELECT" or plan_of(query).is_conditional}
    assert verdicts == {True, False, None}


def test_the_requests_of_a_simulated_history(twins):
    sent, execute = [], Server.execute
    with patch.object(Server, "execute", lambda self, *write: sent.append(write[0]) or execute(self, *write)):
        # The first seed of that theme whose history has a batch.
        for seed in range([theme.name for theme in THEMES].index("controls"), 20 * len(THEMES), len(THEMES)):
            if not any(len(one.statements) > 1 for one in sent):
                sent.clear()
                simulate(seed)
    assert any(len(one.statements) > 1 for one in sent)
    for one in sent:
        if "@nodes" not in one.statements[0][0].value:  # these rows would expire meanwhile
            twins.compare(one)


def test_a_conditional_batch_applies_whole_or_not_at_all(twins):
    def create(*ids):
        return Request([(Query.CREATE_TASK, (0, 0, id, 1, b"")) for id in ids])

    assert twins.compare(create(b"a", b"b")) == [(True,)]
    assert twins.compare(create(b"c", b"b")) == [(False,)]
    assert len(twins.compare(request(Query.READ_TASKS, 0, 0, [b"c", b"b", b"a"], serial=True))) == 2


def test_a_row_expires(twins):
    read = request(Query.READ_NODES)
    twins.compare(request(Query.REPORT_NODE, "brief", b"1", 1))
    twins.compare(request(Query.REPORT_NODE, "lasting", b"2", 3600))
    wait_until(lambda: run_all(twins.real, [read]) == [[(b"2",)]])
    assert twins.simulated.execute(read.statements, time.time_ns() // 1000 + SECOND, 0) == [(b"2",)]
