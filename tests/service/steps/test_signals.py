import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from taskservice import Task, UnknownTask
from taskservice.model import step_edits
from tests.support import START, on, wait_until

from .support import DAY, on_all, run_for, start, statuses


def read(count):
    return lambda run: [run.receive(f"item {number}", signal="item") for number in range(count)]


@on_all
def test_signals_are_kept_until_read_in_order_and_a_repeated_key_is_dropped(service):
    service.handler("job")(read(4))
    service.enqueue(Task("job", id="job"))
    for value, key in [(1, "a"), ("x" * 100_000, None), (3, "a"), (4, None)]:
        assert service.send("job", "item", value, key=key)
    service.send("job", "other", 5)
    service.tick()
    service.send("job", "item", 6, key="a")
    assert service.tick() == 0
    service.send("job", " item ", 7, key="b")
    service.tick()
    assert service.get("job").result == [1, "x" * 100_000, 4, 7]


def test_only_the_awaited_signal_wakes_a_job_that_is_otherwise_in_no_index(service):
    assert start(service, read(1)).due is None
    service.send("job", "other")
    assert service.time_until_next() is None
    assert [job.id for job in service.jobs()] == ["job"]


def test_a_signal_that_comes_while_the_handler_runs_is_not_lost(service):
    def handler(run):
        run.step("ask", service.send, "job", "answer", 42)
        return run.receive("answer")

    assert start(service, handler).result == 42


@on("sqlite")
@pytest.mark.parametrize(("days", "status"), [(1, "succeeded"), (3, "failed")])
def test_the_time_of_sending_decides_a_timeout_and_not_the_time_of_the_next_pass(service, clock, days, status):
    start(service, lambda run: run.receive("go", timeout=2 * DAY))
    clock.advance(days * DAY)
    service.send("job", "go")
    clock.advance(5 * DAY)
    service.tick()
    assert statuses(service) == {"go": status}


def test_a_signal_for_a_running_job_that_was_replaced_goes_to_the_replacement(service):
    def handler(run):
        if run.task.payload == "old":
            service.send("job", "go", "for the old")
            service.enqueue(Task("job", id="job", payload="new"), replace=True).run()
            service.send("job", "go", "for the new")
            return None
        return run.receive("go")

    assert start(service, handler, payload="old").result == "for the new"


@on("sqlite")
def test_a_debounced_job_keeps_its_signals(service, clock):
    service.handler("job")(read(1))
    id = service.enqueue(Task("job", unique_key="key", debounce=5)).run().id
    service.send(id, "item", 1)
    service.enqueue(Task("job", unique_key="key", debounce=5)).run()
    run_for(service, clock, DAY)
    assert service.get(id).result == [1]


@on("sqlite")
def test_bad_signals_are_refused_with_the_cause(service, monkeypatch):
    monkeypatch.setattr(step_edits, "MOST_UNREAD", 2)
    start(service, read(3))
    service.schedule_task(START, Task("job", id="hourly", interval=3600))
    with pytest.raises(UnknownTask):
        service.send("nobody", "item")
    with pytest.raises(ValueError, match="recurs, and only a job"):
        service.send("hourly", "item")
    with pytest.raises(ValueError, match="value is too large"):
        service.send("job", "item", "x" * 300_000)
    service.send("job", "item", 1)
    service.send("job", "item", 2)
    with pytest.raises(ValueError, match="2 unread signals"):
        service.send("job", "item", 3, key="third")
    service.tick()
    service.send("job", "item", 3, key="third")
    service.tick()
    assert service.get("job").result == [1, 2, 3]


@on_all
def test_no_signal_is_lost_or_read_twice_between_senders_and_nodes(make_service):
    nodes, count = [make_service(), make_service()], 12
    ids = [f"job {number}" for number in range(4)]
    for node in nodes:
        node.handler("job")(read(count))
        node.start()
    nodes[0].enqueue_many([Task("job", id=id) for id in ids]).run()
    with ThreadPoolExecutor(4) as pool:
        sends = [(nodes[value % 2], id, value) for value in range(count) for id in ids]
        assert all(pool.map(lambda send: send[0].send(send[1], "item", send[2]), sends))
    for id in ids:
        assert sorted(nodes[0].outcome(id).run().result) == list(range(count))


@on("sqlite")
def test_a_handler_that_waits_for_an_outcome_is_cut_off_when_the_only_node_drains(make_service):
    node, waits = make_service(), threading.Event()

    @node.handler("parent")
    def parent(run):
        node.enqueue(Task("child", id="child"), 3600).run()
        waits.set()
        try:
            node.outcome("child").run()
        except Exception:
            return "swallowed"

    node.enqueue(Task("parent", id="parent"))
    node.start()
    wait_until(waits.is_set)
    node.shutdown()
    job = make_service().get("parent")
    assert (job.status, job.attempts, job.lease) == ("waiting", 0, None)


@on("sqlite")
def test_unread_signals_do_not_shut_out_the_one_that_is_awaited(service, monkeypatch):
    monkeypatch.setattr(step_edits, "MOST_UNREAD", 1)
    start(service, read(1))
    for name in "other", "item":
        service.send("job", name, name)
    service.tick()
    assert service.get("job").result == ["item"]
