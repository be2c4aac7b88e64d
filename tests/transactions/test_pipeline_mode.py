"""`connection=` inside psycopg's `pipeline()`, where a statement's answer is not awaited."""

from contextlib import closing

import psycopg
import pytest

from taskservice import Task
from tests.support import on
from tests.transactions.support import _libpq, connect, effects

pytestmark = on("postgresql")


@pytest.mark.parametrize("commits", [True, False])
def test_the_job_goes_with_the_transaction(url, service, commits):
    with closing(connect(url)) as connection:
        with connection.pipeline():
            connection.execute("INSERT INTO effects VALUES ('order')")
            assert service.enqueue(Task("work", id="a", unique_key="k"), connection=connection).run().id == "a"
            assert service.enqueue(Task("work", unique_key="k"), connection=connection).run() is None
        assert service.get("a") is None
        connection.commit() if commits else connection.rollback()
    assert (effects(url), service.get("a") is not None) == (["order"] * commits, commits)


def test_in_autocommit_mode_the_call_takes_effect_at_once(url, service):
    with closing(connect(url, autocommit=True)) as connection, connection.pipeline():
        connection.execute("INSERT INTO effects VALUES ('order')")
        service.enqueue_many([Task("work", id="a")], connection=connection)
        assert service.get("a").status == "waiting"


def test_an_async_handler_commits_its_effect_with_its_outcome(url, service):
    @service.handler("work")
    async def work(run):
        async with await psycopg.AsyncConnection.connect(_libpq(url)) as connection, connection.pipeline():
            await connection.execute("INSERT INTO effects VALUES ('charge')")
            await run.succeed_in(connection, "paid")

    service.enqueue(Task("work", id="a")).run()
    service.tick()
    assert (service.get("a").result, effects(url)) == ("paid", ["charge"])
