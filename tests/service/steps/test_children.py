import pytest

from taskservice import Fail, Retry, StepFailed, Task, TaskService
from taskservice.repository import children
from tests.support import exported, imported, on

from .support import DAY, on_all, run_for, start, why


def child(name, **options):
    return Task("child", payload=name, retry=Retry(0), **options)


@pytest.fixture
def service(service, effects):
    return with_children(service, effects)


def with_children(service, effects):
    @service.handler("child")
    def work(run):
        run.step("first", effects, f"first {run.task.payload}")
        if run.task.payload == "slow":
            run.receive("go")
        return run.step("second", effects, run.task.payload)

    return service


def ids_of(service, id="job"):
    return service.steps(id).items[0].children


@on_all
def test_results_come_in_order_from_any_queue(service):
    names = [f"file {number}" for number in range(40)]

    def handler(run):
        many = run.call("many", (child(name, queue="other") for name in names))
        return [many, run.call("one", child("one")), run.call("none", [])]

    start(service, handler)
    service.tick()
    assert service.get("job").result == [[name.upper() for name in names], "ONE", []]


def test_a_bad_child_is_returned_as_a_failure_once_all_have_ended(service, effects):
    def handler(run):
        results = run.call("files", [child("good"), child("bad"), child("slow")], return_exceptions=True)
        return [str(result) if isinstance(result, StepFailed) else result for result in results]

    effects.failures["bad"] = 1
    assert start(service, handler).status == "waiting"
    assert why(service) == ["children", "signal"]
    slow = ids_of(service)[2]
    service.cancel(slow)
    service.tick()
    good, bad, cancelled = service.get("job").result
    assert good == "GOOD"
    assert bad.endswith("step 'second' failed: OSError: bad went wrong")
    assert cancelled == f"step 'files' failed: job {slow!r} is cancelled: task cancelled"


def test_retrying_the_caller_resumes_only_its_failed_children(service, effects):
    effects.failures["bad"] = 1
    assert start(service, lambda run: run.call("files", [child("good"), child("bad")])).status == "failed"
    effects.clear()
    service.retry("job")
    service.tick()
    assert (service.get("job").result, effects) == (["GOOD", "BAD"], ["bad"])
    assert service.counts()["default"]["failed"] == 0


@on("sqlite")
def test_retrying_all_runs_a_failed_child_once(service, effects):
    effects.failures["bad"] = 1
    start(service, lambda run: run.call("file", child("bad")))
    assert service.retry(all=True) == 2
    service.tick()
    assert (service.get("job").result, effects) == ("BAD", ["first bad", "bad", "bad"])


@on_all
@pytest.mark.parametrize("end", ["cancel", "replace"])
def test_children_and_theirs_are_cancelled_when_nothing_waits_for_them(service, end):
    service.handler("middle")(lambda run: run.call("leaf", child("slow")))
    start(service, lambda run: run.call("middle", Task("middle")))
    [middle] = ids_of(service)
    [leaf] = ids_of(service, middle)
    service.cancel("job") if end == "cancel" else service.enqueue(Task("other", id="job"), replace=True).run()
    assert service.get(middle).status == service.get(leaf).status == "cancelled"
    assert service.time_until_next() is None


def test_a_node_follows_up_for_a_process_that_died(service, clock, monkeypatch):
    for id in "cancelled", "told":
        start(service, lambda run: run.call("one", child("slow")), id)
    with monkeypatch.context() as dead:
        dead.setattr(children, "follow_up", lambda *_: [])
        service.cancel("cancelled")
        service.send(ids_of(service, "told")[0], "go")
        service.tick()
    assert service.get("told").status == "waiting"
    run_for(service, clock, DAY)
    assert service.get("told").result == "SLOW"
    assert service.get(ids_of(service, "cancelled")[0]).status == "cancelled"


def test_a_result_outlives_the_childs_retention(service, clock):
    start(service, lambda run: run.call("both", [child("quick"), child("slow")]))
    quick, slow = ids_of(service)
    clock.advance(8 * DAY)
    service.tick()
    assert service.get(quick) is None
    service.send(slow, "go")
    service.tick()
    assert service.get("job").result == ["QUICK", "SLOW"]


def test_a_caller_that_was_exported_before_its_child_reported_gets_the_outcome(service, clock, effects, tmp_path):
    def handler(run):
        return run.call("one", child("slow"))

    with TaskService(f"sqlite:///{tmp_path}/source.db", clock=clock) as source:
        start(with_children(source, effects), handler)
        early = [line for line in exported(source).splitlines(True) if line.startswith('{"id":"job",')]
        source.send(ids_of(source)[0], "go")
        source.tick()
        late = exported(source).splitlines(True)
    imported(service, "".join(early[0] if line.startswith('{"id":"job",') else line for line in late))
    service.handler("job")(handler)
    service.tick()
    assert (service.get("job").result, effects) == ("SLOW", ["first slow", "slow"])


@on("sqlite")
@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([Task("child", id="own")], "cannot have id="),
        (Task("child", unique_key="key"), "cannot have unique_key="),
        (Task("child", interval=60), "recurring task"),
        (["child"], "calls Tasks, not a str"),
        ([Task("child")] * 10_001, "over 10,000 children"),
    ],
)
def test_a_bad_call_enqueues_nothing(service, tasks, message):
    assert message in start(service, lambda run: run.call("bad", tasks)).faults[0].error
    assert sum(service.counts()["default"].values()) == 1


@on("sqlite")
def test_a_child_that_is_named_gets_its_jobs_options(service):
    @service.job(name="typed", queue="declared", unique_key="one at a time")
    def typed(number: int) -> int:
        if number < 0:
            raise Fail
        return number

    start(service, lambda run: run.call("both", [Task("typed", payload={"number": number}) for number in (1, 2)]))
    assert service.get("job").result == [1, 2]
    assert service.get(ids_of(service)[0]).task.queue == "declared"


@on("sqlite")
@pytest.mark.parametrize(("later", "message"), [("xab", "now has 3"), ("ba", "now has the same in another order")])
def test_results_are_not_given_for_another_list(service, later, message):
    lists = [later, "ab"]
    job = start(service, lambda run: run.call("files", map(child, lists.pop())))
    assert (job.status, message in job.faults[0].error) == ("failed", True)


@on("sqlite")
def test_a_child_that_was_retried_alone_is_kept_for_its_callers_retry(service, clock, effects):
    effects.failures["bad"] = 1
    start(service, lambda run: run.call("file", child("bad")))
    service.retry(ids_of(service)[0])
    service.tick()
    clock.advance(8 * DAY)
    service.tick()
    service.retry("job")
    service.tick()
    assert (service.get("job").result, effects) == ("BAD", ["first bad", "bad", "bad"])
