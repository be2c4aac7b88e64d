"""`run.succeed_in` inside a step, and `send` with `connection=`."""

from contextlib import closing, suppress

import sqlalchemy
from sqlalchemy.ext.asyncio import create_async_engine

from taskservice import Retry, Task
from tests.service.steps.support import DAY, run_for, start
from tests.support import frozen, on

from .support import Rollback, connect, effects, engine_for

INSERT = sqlalchemy.text("INSERT INTO effects VALUES (:key)")


def test_a_step_commits_with_its_effect_whatever_its_function_does_next(url, service, clock):
    calls = []

    def charge(run) -> int:
        calls.append("charge")
        with suppress(Rollback), engine_for(url).begin() as connection:
            connection.execute(INSERT, {"key": "charged"})
            run.succeed_in(connection, len(calls))
            if len(calls) == 1:
                raise Rollback
        if len(calls) == 2:
            raise OSError("after the commit")
        return -1

    start(service, lambda run: [run.step("charge", charge, run), run.sleep("nap", 1), run.step("next", int, 7)])
    assert "was not committed" in service.steps("job").items[0].error
    run_for(service, clock, DAY)
    assert (service.get("job").result, effects(url), len(calls)) == ([2, None, 7], ["charged"], 2)


def test_a_step_that_has_lost_its_lease_cannot_commit(url, make_service, clock):
    first, second = make_service(clock=clock), make_service(clock=clock)

    def charge(run):
        if run.attempt == 1:
            with frozen(first):
                clock.advance(11)
                second.tick()
        with engine_for(url).begin() as connection:
            connection.execute(INSERT, {"key": f"attempt {run.attempt}"})
            run.succeed_in(connection)

    def handler(run):
        run.step("charge", charge, run)
        run.sleep("nap", DAY)

    second.handler("job")(handler)
    start(first, handler)
    assert effects(url) == ["attempt 2"]


def test_a_suspended_handler_cannot_succeed_in_a_transaction(url, service):
    def handler(run):
        with suppress(BaseException):
            run.sleep("nap", DAY)
        with suppress(BaseException), engine_for(url).begin() as connection:
            connection.execute(INSERT, {"key": "early"})
            with suppress(BaseException):
                run.succeed_in(connection)

    assert (start(service, handler).status, effects(url)) == ("waiting", [])


@on("postgresql")
def test_an_async_step_commits_with_its_effect(url, service):
    async def charge(run) -> str:
        async with create_async_engine(url, poolclass=sqlalchemy.NullPool).begin() as connection:
            await connection.execute(INSERT, {"key": "charged"})
            await run.aio.succeed_in(connection, "paid")

    async def handler(run):
        return await run.aio.step("charge", charge, run, retry=Retry(0))

    assert (start(service, handler).result, effects(url)) == ("paid", ["charged"])


def charge_in_a_process(run):
    def charge() -> int:
        with engine_for(run.task.payload).begin() as connection:
            connection.execute(INSERT, {"key": "charged"})
            run.succeed_in(connection, 7)

    return run.step("charge", charge)


def test_a_step_in_a_worker_process_commits_with_its_effect(url, service):
    service.queue("default", executor="process")
    assert (start(service, charge_in_a_process, payload=url).result, effects(url)) == (7, ["charged"])


def test_a_signal_is_sent_at_the_commit(url, service):
    service.handler("job")(lambda run: run.receive("go"))
    service.enqueue(Task("job", id="job")).run()
    service.tick()
    with closing(connect(url)) as connection:
        for value, end in ("x" * 10_000, connection.rollback), ("y" * 10_000, connection.commit):
            assert service.send("job", "go", value, key="once", connection=connection)
            end()
    service.tick()
    assert service.get("job").result == "y" * 10_000
