"""Of all that some work waits for, the explanation leads to what needs a person."""

from datetime import timedelta

import pytest

from taskservice import Retry, Task
from taskservice.service import components
from tests.dashboard.support import lease_to_dead_node as start_running
from tests.support import at, on

TENANTS = [f"tenant-{n}" for n in range(9)]


def chain(service, id):
    return [(reason.kind, reason.task_id) for reason in service.explain(id).reasons]


def test_a_failing_tenant_is_found_behind_others_that_are_held_alike(graph, service, clock):
    for id in TENANTS:
        graph.add(id, 60)
        graph.add(f"sum-{id}", 60, after=[id])
    graph.add("all", 60, after=[f"sum-{id}" for id in TENANTS])
    graph.failures["tenant-5@14:00"] = 9
    graph.go_to("14:00")
    for id in {*TENANTS} - {"tenant-5"}:
        start_running(service, clock, id)
    graph.tick()
    assert chain(service, "all") == [("upstream", "all"), ("upstream", "sum-tenant-5"), ("failed", "tenant-5")]
    assert str(service.explain("all")).endswith("It failed with RuntimeError: tenant-5@14:00 went wrong.")


@on("sqlite")
def test_a_later_slice_of_a_held_range_may_have_the_cause(graph, service, clock):
    graph.add("late", 20, delay=7200)
    graph.add("broken", 20, max_attempts=1)
    graph.add("mid", 20, after=["late", "broken"])
    graph.add("top", 60, after=["mid"])
    graph.failures["broken@13:40"] = 1
    graph.tick("14:00")
    assert graph.why("top")[1:] == [("upstream", "mid", "13:40"), ("failed", "broken", "13:40")]


def test_a_failing_grandparent_is_found_behind_running_ones(graph, service, clock):
    retry = Retry(5, wait=600)
    parents = [Task("work", id=f"sum-{id}", after=[id]) for id in TENANTS]
    tenants = [Task("work", id=id, retry=retry) for id in TENANTS]
    service.enqueue_many([*tenants, *parents, Task("work", id="all", after=parents)]).run()
    graph.failures["tenant-5@13:01:22"] = graph.failures["tenant-5@13:01"] = 1
    for id in {*TENANTS} - {"tenant-5"}:
        start_running(service, clock, id)
    graph.tick()
    assert chain(service, "all") == [("upstream", "all"), ("upstream", "sum-tenant-5"), ("failed", "tenant-5")]
    service.pause("tenant-7")
    clock.advance(11)
    assert chain(service, "all")[-1] == ("paused", "tenant-7")


@pytest.mark.parametrize("retries", [0, 5])
def test_a_failed_child_is_found_through_calls_among_sleeping_ones(service, retries):
    leaves = [Task("leaf", payload=n, retry=Retry(retries, wait=600)) for n in range(9)]
    service.handler("leaf")(lambda run: 1 / 0 if run.task.payload == 5 else run.sleep("nap", 600))
    service.handler("middle")(lambda run: run.call("leaves", leaves if run.task.payload else leaves[:2]))
    service.handler("top")(lambda run: run.call("middles", [Task("middle", payload=n) for n in range(2)]))
    service.enqueue(Task("top", id="top")).run()
    service.tick()
    why = service.explain("top")
    assert [reason.kind for reason in why.reasons] == ["children", "children", "failed"]
    assert str(why).endswith("It failed with ZeroDivisionError: division by zero.")
    assert ("Another has failed" in str(why)) == (not retries)


@on("sqlite")
def test_a_task_leads_with_its_failed_slice_while_another_runs(graph, service, clock):
    graph.add("t", 20, max_attempts=1)
    graph.failures["t@13:20"] = 1
    graph.tick("13:20")
    graph.go_to("13:40")
    start_running(service, clock, "t")
    assert graph.why("t") == [("failed", "t", "13:20")]


def test_an_old_failure_keeps_its_cause_and_is_searched_for_once(graph, service, monkeypatch):
    graph.add("t", 1, max_attempts=1)
    graph.failures["t@13:02"] = 1
    graph.tick("17:00")
    assert len(graph.runs) > 200
    assert str(service.explain("t")).endswith("It failed with RuntimeError: t@13:02 went wrong.")
    store, reads = components(service).store, []
    chunk = store.chunk
    monkeypatch.setattr(store, "chunk", lambda *key: reads.append(key) or chunk(*key))
    assert "RuntimeError: t@13:02" in str(service.explain("t")) and len(reads) <= 1


def test_a_failure_from_before_the_retention_keeps_its_cause(graph, service, clock):
    graph.add("t", 1440, max_attempts=1)
    graph.failures.update({"t@00:00": 2, "t@13:00": 2})
    for _ in range(12):
        clock.advance(timedelta(days=1))
        graph.tick()
    [failed] = service.get("t").failed
    assert failed.count == 2 and not service.history("t", time_slice=failed.first)
    assert f"It failed with RuntimeError: t@{failed.first:%H:%M} went wrong." in str(service.explain("t"))


@on("sqlite")
@pytest.mark.parametrize(
    ("classes", "between"),
    [([OSError], "It failed with OSError."), ([OSError, ValueError], "the history no longer has the error.")],
)
def test_an_outage_stays_one_range_with_the_errors_of_its_ends(service, clock, classes, between):
    @service.handler("t")
    def fail(run):
        raise classes[run.time_slice.minute % len(classes)](f"at {run.time_slice:%H:%M}")

    service.schedule_task(at("13:01"), Task("t", id="t", interval=60, until=at("13:30"), max_attempts=1)).run()
    clock.advance(3600)
    service.tick()
    [span] = components(service).store.read(["t"])["t"].spans
    assert span.count() == 29 and len(span.errors) == 7
    service.retry("t", time_slice=at("13:10"))
    service.tick()
    assert len(service.get("t").failed) == 1
    clock.advance(timedelta(days=10))
    for time in ("13:02", "13:30"):
        assert str(service.explain("t", at(time))).endswith(f"It failed with OSError: at {time}.")
    assert str(service.explain("t", at("13:20"))).endswith(between)
