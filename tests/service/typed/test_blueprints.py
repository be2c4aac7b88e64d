import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from taskservice import Blueprint, Task, TaskService, current_run
from tests.support import on, wait_until

from . import blueprinted


def test_services_include_a_blueprint_in_turn_or_at_once():
    tasks = Blueprint()

    @tasks.job
    def work(depth: int) -> None:
        if depth:
            work.options(id=f"depth {depth - 1}").enqueue(depth - 1)

    with pytest.raises(RuntimeError, match="no open TaskService has included its blueprint"):
        work.enqueue(0)
    with TaskService("memory://") as older:
        older.include(tasks)
        older.enqueue(work.task(1))
        with TaskService("memory://") as newer:
            newer.include(tasks)
            work.options(id="outside").enqueue(0)
            assert older.tick() == 2
            assert [[job.id for job in service.jobs()] for service in (older, newer)] == [[], ["outside"]]
        assert older.get(work.enqueue(0).run().id).status == "waiting"
    with pytest.raises(RuntimeError, match="no open TaskService"):
        work.enqueue(0)


@on("sqlite")
def test_each_kind_of_declaration_arrives_once_by_any_path_and_at_any_time(service, clock):
    inner, outer, seen = Blueprint(), Blueprint(), []

    @inner.around
    def around(run):
        seen.append("around")
        yield

    @inner.lifespan
    def lifespan():
        seen.append("lifespan")
        yield

    outer.include(inner)
    inner.include(outer)
    for blueprint in outer, inner, outer:
        service.include(blueprint)
    inner.queue("batches", batch_size=1)
    inner.handler("batch")(lambda runs: seen.append(len(runs)))
    inner.hourly(id="hourly")(lambda run: seen.append("hourly"))
    service.enqueue(Task("batch", queue="batches"))
    service.tick()
    clock.advance(3600)
    service.tick()
    assert seen == ["lifespan", "around", 1, "around", "hourly"]


def test_mistakes_show_where_they_are_made():
    first, second = Blueprint(), Blueprint()
    with pytest.raises(ValueError, match="cron"):
        first.cron("not cron at all")
    with pytest.raises(TypeError, match="must take one argument"):
        first.handler("bad")(lambda: None)
    with pytest.raises(ValueError, match="declare is for recurring tasks"):
        first.declare(Task("job"))
    for blueprint in first, second:
        blueprint.handler("same")(lambda run: None)
    with TaskService("memory://") as service:
        with pytest.raises(TypeError, match="takes a Blueprint, not a TaskService"):
            first.include(service)
        service.include(first)
        with pytest.raises(ValueError, match="another function is already the handler 'same'"):
            service.include(second)


def test_a_declared_schedule_is_replaced_by_its_id_and_pruned_once_it_is_gone(make_service, clock):
    tasks, ages = Blueprint(), []

    @tasks.job(name="purge")
    def purge(days: int) -> None:
        ages.append(days)

    old = make_service(clock=clock)
    old.include(tasks)
    for days in 30, 7:
        old.declare(purge.options(id="purge", interval=3600).task(days=days))
    old.tick()
    clock.advance(3600)
    old.tick()
    assert (ages, old.prune()) == ([7], [])
    old.shutdown()
    new = make_service(clock=clock)
    new.include(tasks)
    new.tick()
    assert new.prune() == ["purge"]


@on("sqlite")
def test_a_replacement_that_is_refused_leaves_the_schedule_declared(make_service):
    service = make_service()
    service.declare(Task("work", id="first", interval=3600))
    service.declare(Task("work", id="second", interval=3600, after=["first"]))
    service.start()
    with pytest.raises(ValueError, match="cycle"):
        service.declare(Task("work", id="first", interval=3600, after=["second"]))
    service.declare(Task("work", id="third", interval=3600))  # the node then reports what it declares
    assert service.prune() == []


@on("sqlite")
def test_a_service_that_could_not_include_a_blueprint_does_not_get_its_jobs(service):
    tasks = Blueprint()
    work = tasks.job(name="work")(lambda: None)
    service.include(tasks)
    with TaskService("memory://") as other:
        other.handler("work")(lambda run: None)
        with pytest.raises(ValueError, match="another function"):
            other.include(tasks)
        work.enqueue().run()
        assert (len(service.jobs()), len(other.jobs())) == (1, 0)


@on("sqlite")
def test_a_worker_process_enqueues_through_its_node_and_obeys_retry_on(make_service, url):
    service = make_service()
    service.include(blueprinted.tasks)
    service.queue("processes", executor="process")
    job = blueprinted.fan_out.enqueue(url).run()
    failing = [blueprinted.fail.enqueue(is_passing).run() for is_passing in (True, False)]
    service.tick()
    assert "is after 'nobody', which is unknown" in service.get(job.id).result
    assert [service.get(id).result for id in ("plain", "in a transaction")] == [2, 4]
    wait_until(lambda: not service.tick() and service.get(failing[0].id).status == "failed")
    assert [service.get(job.id).attempts for job in failing] == [2, 1]


def test_a_tick_on_the_real_clock_runs_what_its_handlers_make_due_and_nothing_else(make_service):
    service, other = make_service(), make_service()

    @service.job
    def leaf() -> str:
        return "leaf"

    @service.job(id="listener")
    def listener() -> str:
        return current_run().receive("news")

    @service.job
    def root() -> None:
        run = current_run()
        first = run.step("enqueue", lambda: leaf.enqueue().run().id)
        run.step("after", lambda: leaf.options(id="after", after=[first]).enqueue().run().id)
        run.step("outside", lambda: outside_the_handler(lambda: other.enqueue(leaf.options(id="outside").task()).run()))
        run.step("send", service.send, "listener", "news", run.call("call", leaf.task()))

    listener.enqueue()
    service.tick()
    root.enqueue()
    service.tick()
    assert (service.get("listener").result, service.get("after").result) == ("leaf", "leaf")
    assert [job.id for job in service.jobs()] == ["outside"]


def outside_the_handler(function):
    with ThreadPoolExecutor() as pool:
        pool.submit(function).result()


def test_each_blocking_method_has_an_async_twin_with_its_arguments():
    service = TaskService("memory://")
    methods = {name for name, value in vars(TaskService).items() if inspect.isfunction(value) and name[0] != "_"}
    assert len(methods) > 30
    for name in methods:
        twin = getattr(service.aio, name)
        assert inspect.iscoroutinefunction(twin)
        assert inspect.signature(twin).parameters == inspect.signature(getattr(service, name)).parameters


def test_an_async_application_uses_the_twins(make_service):
    service = make_service()

    @service.job
    async def ask() -> str:
        return await current_run().aio.receive("answer")

    async def main():
        await service.aio.start(loop=asyncio.get_running_loop())
        job, late = await service.aio.enqueue(ask.task()), await service.aio.enqueue(ask.task(), timedelta(days=1))
        assert await service.aio.send(job.id, "answer", "yes")
        assert await service.aio.cancel(late.id)
        assert (await service.aio.outcome(job.id)).result == "yes"
        assert (await service.aio.get(late.id)).status == "cancelled"
        await service.aio.shutdown()

    asyncio.run(main())
