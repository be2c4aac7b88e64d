"""Priorities and groups."""

import threading
from itertools import count

import pytest

from taskservice import Task
from taskservice.stores.sql import due
from taskservice.timing.times import SECOND
from tests.support import components, on, wait_until

from .support import jobs


def test_higher_priority_starts_first(service, ran):
    priorities = [0, -100, 5, 100, -1, 5]
    service.enqueue_many(Task("work", id=f"{n}", priority=priority) for n, priority in enumerate(priorities))
    service.tick()
    assert ran == ["3", "2", "5", "0", "4", "1"]


def test_groups_take_turns_and_plain_jobs_are_one_group(make_service, clock):
    service, ran = make_service(clock=clock, workers=1), []
    service.handler("work")(lambda run: ran.append(run.task.id))
    service.enqueue_many([*jobs("a", 50), *jobs(None, 50), *jobs("b", 2)])
    assert service.tick() == 102
    assert sorted(ran[:6]) == ["a0", "a1", "b0", "b1", "plain0", "plain1"]
    assert [id for id in ran if id.startswith("a")] == [f"a{number}" for number in range(50)]


def test_a_task_with_a_priority_waits_for_its_time_and_for_its_handler(service, clock, ran):
    service.enqueue(Task("absent", priority=99))
    service.enqueue(Task("work", id="later", priority=9), delay=60)
    service.schedule_task(clock.now(), Task("work", id="recurring", interval=3600, group="g")).run()
    assert service.tick() == 0 and service.time_until_next().total_seconds() == 60
    clock.advance(3 * 3600)
    service.tick()
    assert ran == ["later", *["recurring"] * 3]
    assert "absent" in service.health().problems[0]


@on("sqlite", "postgresql", "mysql")
@pytest.mark.parametrize("count", [7, 23])
def test_a_burst_that_is_promoted_in_parts_starts_by_priority(service, clock, ran, monkeypatch, count):
    monkeypatch.setattr(due, "_PROMOTED_AT_ONCE", 5)
    service.enqueue_many(jobs("a", count, priority=1), delay=10)
    service.enqueue(Task("work", id="urgent", priority=9), delay=11)
    service.enqueue(Task("work", id="plain")).run()
    clock.advance(20)
    assert service.tick() == count + 2
    assert (ran[0], ran[-1]) == ("urgent", "plain")


def test_a_deploy_can_give_and_take_a_priority(service, clock, ran):
    for priority in (0, 3, 0):
        service.schedule_task(clock.now(), Task("work", id="t", interval=60, priority=priority)).run()
        clock.advance(60)
        assert service.tick() == 1


@on("sqlite")
def test_batches_are_filled_in_that_order(service):
    batches = []
    service.queue("default", batch_size=3, batch_wait=0)
    service.handler("work")(lambda runs: batches.append({run.task.id for run in runs}))
    service.enqueue_many([*jobs(None, 4), *jobs("a", 3, priority=1)])
    service.tick()
    assert batches[0] == {"a0", "a1", "a2"} and sum(map(len, batches)) == 7


@on("sqlite")
def test_one_tick_finds_full_batches_among_the_mixed_jobs_of_many_handlers(service):
    service.queue("default", batch_size=5)
    for handler in "abcdefgh":
        service.handler(handler)(lambda runs: None)
    service.enqueue_many(Task(handler) for handler in "abcdefgh" * 5)
    assert service.tick() == 40


@on("sqlite")
def test_a_chain_with_priorities_runs_in_one_tick(service, ran):
    service.enqueue_many([Task("work", id="child", after=["parent"], priority=9), Task("work", id="parent", group="g")])
    assert service.tick() == 2 and ran == ["parent", "child"]


@pytest.mark.parametrize("options", [{"priority": 10}, {"group": "small"}], ids=["priority", "group"])
def test_a_started_node_lets_a_newcomer_pass_a_backlog(make_service, options):
    node, client, ran = make_service(workers=1), make_service(), []
    passed = threading.Event()

    @node.handler("work")
    def work(run):
        ran.append(run.task.id)
        passed.set() if run.task.id == "new" else passed.wait(0.2)

    client.enqueue_many(jobs("big", 300)).run()
    node.start()
    wait_until(lambda: ran)
    client.enqueue(Task("work", id="new", **options)).run()
    assert passed.wait(120) and ran.index("new") < 250


@on("sqlite")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priority": 101}, "from -100 to 100"),
        ({"priority": "high"}, "must be an int"),
        ({"group": 7}, "must be a name"),
    ],
)
def test_bad_options_are_named(options, message, url):
    with pytest.raises((TypeError, ValueError), match=message):
        Task("work", **options)


@on("sqlite", "postgresql", "mysql")
@pytest.mark.parametrize("polls_before", range(6))
def test_jobs_that_are_committed_in_the_middle_of_a_poll_keep_their_order(
    service, make_service, clock, ran, monkeypatch, polls_before
):
    """The poll has just learnt that only "work" has anything due, so it sees the second job but not the first."""
    service.queue("default", group_concurrency=1)
    service.handler("rare")(lambda run: ran.append(run.task.id))
    producer, index, polls = make_service(clock=clock), components(service).store.index, count()
    service.enqueue(Task("work", id="earlier", group="a")).run()
    clock.advance(2)
    service.enqueue_many(Task("work", group="b") for _ in range(6)).run()
    heads = index.heads

    def heads_then_commit(queues):
        found = heads(queues)
        if next(polls) == polls_before:
            began = clock.micros() - SECOND  # as if in a transaction that is committed only now
            with monkeypatch.context() as patch:
                patch.setattr(clock, "micros", lambda: began)
                producer.enqueue_many([Task("rare", id="first", group="a"), Task("work", id="second", group="a")]).run()
        return found

    monkeypatch.setattr(index, "heads", heads_then_commit)
    service.tick()
    service.tick()
    assert [id for id in ran if id in ("first", "second")] == ["first", "second"]


@pytest.mark.parametrize("limit", ["max_concurrency", "group_concurrency"])
def test_ordered_queues_take_turns_when_there_are_more_of_them_than_workers(make_service, limit):
    node, ran = make_service(workers=1), []
    node.handler("work")(lambda run: ran.append(run.task.queue))
    for queue in "abc":
        node.queue(queue, **{limit: 1})
    node.enqueue_many(Task("work", queue=queue, group="g") for queue in "abc" * 3).run()
    node.start()
    wait_until(lambda: len(ran) == 9)
    assert sorted(ran) == sorted("abc" * 3)


@on("sqlite")
@pytest.mark.parametrize("limit", ["max_concurrency", "group_concurrency"])
def test_an_ordered_queue_gets_its_turn_beside_a_backlog(make_service, clock, limit):
    service, ran = make_service(clock=clock, workers=1), []
    service.queue("ordered", **{limit: 1})
    service.handler("work")(lambda run: ran.append(run.task.queue))
    service.enqueue_many([*jobs(None, 50), *jobs("a", 1, queue="ordered")]).run()
    assert service.tick() == 51 and ran.index("ordered") < 3
