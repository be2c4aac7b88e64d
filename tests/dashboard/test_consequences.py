"""A question says what its action then does, to other tasks too, and the notice says what happened."""

from collections import Counter

import pytest

from taskservice import Retry, Task
from taskservice.dashboard import create_app
from tests.dashboard.support import client_for, lease_to_dead_node, submit, text_of
from tests.service.pipelines.support import Graph
from tests.support import at, on

sqlite = on("sqlite")


@pytest.fixture
def graph(service, clock):
    return Graph(service, clock)


def runs_of_a_tick(graph):
    return Counter(name.partition("@")[0] for name in graph.tick().split())


@pytest.fixture
def skipped(graph, service):
    """The task "low" has skipped 13:20 to 15:00, which holds two hours of "mid", and 15:00 of "mail"."""
    graph.add("low", 20)
    graph.add("mid", 60, after=["low"])
    graph.add("mail", cron="0 15 * * *", tz="UTC", after=["mid"], refresh=False)
    service.pause("low")
    graph.go_to("15:01")
    service.resume("low")
    assert graph.tick() == ""


@pytest.fixture
def invoice(graph):
    """All three slices of "usage" have failed, and hold 14:00 of "invoice"."""
    graph.add("usage", 20, max_attempts=1)
    graph.add("invoice", 60, after=["usage"], refresh=False)
    graph.failures.update(["usage@13:20", "usage@13:40", "usage@14:00"])
    graph.tick("14:01")


def test_a_backfill_names_all_that_it_releases(client, graph, skipped):
    question = submit(client, client.get("/task?id=mail"), "Backfill what was skipped")
    text = text_of(question)
    assert "Run 9 slices of 3 tasks? low : 6 slices, 2031-05-01 13:20:00 UTC to 2031-05-01 15:00:00 UTC" in text
    assert "mail : 1 slice, 2031-05-01 15:00:00 UTC; releases 1 held slice; it is not refreshed" in text
    assert "9 slices of 3 tasks" in text_of(submit(client, question, "Backfill"))
    assert runs_of_a_tick(graph) == {"low": 6, "mid": 2, "mail": 1}


def test_a_backfill_says_what_waits_behind_a_pause(service, client, graph, skipped):
    service.pause("mid")
    question = submit(client, client.get("/slice?id=low&at=2031-05-01T13:20Z"), "Backfill what was skipped")
    text = text_of(question)
    assert "Run 6 slices now and 3 later, of 3 tasks?" in text
    assert "2 slices will wait until it is resumed" in text and "1 slice will wait for inputs" in text
    submit(client, question, "Backfill")
    assert runs_of_a_tick(graph) == {"low": 6}
    service.resume("mid")
    assert runs_of_a_tick(graph) == {"mid": 2, "mail": 1}


@sqlite
@pytest.mark.parametrize("silence", [0, 300])
def test_a_backfill_and_a_retry_of_many_say_when_no_node_is_left(client, clock, invoice, silence):
    clock.advance(silence)
    backfill = client.post("/actions/backfill?id=usage&at=2031-05-01T14:00Z")
    for page in backfill, submit(client, client.post("/actions/retry-all"), "Retry all"):
        assert ("No live node serves the queue 'default', so the work there waits" in text_of(page)) == bool(silence)


@sqlite
def test_a_backfill_lists_every_task_and_knows_of_paused_queues(service, client, graph):
    graph.add("low", 60)
    for n in range(25):
        graph.add(f"tenant-{n}", 60, after=["low"], queue="default" if n else "slow")
    graph.tick("14:01")
    service.pause_queue("slow")
    question = client.post("/actions/backfill?id=low&at=2031-05-01T14:00Z")
    assert "Run 25 slices now and 1 later, of 26 tasks?" in text_of(question) and question.text.count("<li>") == 26
    assert "1 slice will wait until its queue is resumed" in text_of(question)
    submit(client, question, "Backfill")
    assert runs_of_a_tick(graph).total() == 25


def test_one_failed_slice_is_retried_alone(service, client, graph, invoice):
    submit(client, client.get("/slice?id=usage&at=2031-05-01T13:40Z"), "Retry it")
    assert graph.tick() == "usage@13:40"
    assert service.retry("usage", time_slice=at("13:40")) == service.retry("usage", time_slice=at("13:21")) == 0
    assert service.retry("usage", time_slice=at("14:00")) == 1 and graph.tick() == "usage@14:00"
    with pytest.raises(ValueError, match="one recurring task"):
        service.retry(all=True, time_slice=at("13:20"))
    assert "Gave 1 failed slice of “usage”" in text_of(submit(client, client.get("/task?id=usage"), "Retry failed"))


def test_forgetting_says_what_then_runs_without_the_input(client, graph, invoice):
    question = submit(client, client.get("/task?id=usage"), "Forget failed")
    warning = "Downstream, this runs 1 slice of 1 task, without waiting for the input that is written off."
    assert "invoice : 1 slice, 2031-05-01 14:00:00 UTC" in text_of(question) and warning in text_of(question)
    assert warning in text_of(submit(client, question, "Forget it"))
    assert graph.tick() == "invoice@14:00" and graph.missing("invoice") == {"usage": [("13:20", "14:00")]}


@sqlite
def test_forgetting_asks_anew_if_it_would_release_another_task(service, client, graph, invoice):
    question = client.post("/actions/forget?id=usage")
    graph.add("audit", 60, after=["usage"])
    again = text_of(submit(client, question, "Forget it"))
    assert "Nothing has been done yet" in again and "audit : 1 slice" in again and service.get("usage").failed


def test_cancelling_says_that_later_slices_will_run_without_it(client, graph, invoice):
    question = submit(client, client.get("/task?id=usage"), "Cancel task")
    assert "invoice : 1 slice, 2031-05-01 14:00:00 UTC; releases 1 held slice" in text_of(question)
    assert "every later slice will run without this input" in text_of(question)
    notice = text_of(submit(client, question, "Cancel the task"))
    assert "Every later slice of 1 dependent task will run without this input." in notice
    assert graph.tick("15:01") == "invoice@14:00 invoice@15:00"
    page = text_of(client.get("/slice?id=invoice&at=2031-05-01T15:00Z"))
    assert "cancelled 2031-05-01 14:20:00 to 2031-05-01 15:00:00" in page and "outside" not in page


@sqlite
@pytest.mark.parametrize(("holder", "why"), [("parent", "waits for job 'parent'"), ("queue", "'default' is paused")])
def test_run_now_is_not_offered_for_a_held_job_and_says_why(service, client, holder, why):
    service.enqueue(Task("work", id="parent", queue="other"), delay=60).run()
    service.enqueue(Task("work", id="job", after=["parent"] * (holder == "parent")), delay=60).run()
    if holder == "queue":
        assert "Run now" in client.get("/task?id=job").text
        service.pause_queue("default")
    for path in ("/task?id=job", "/jobs?queue=default"):
        assert "actions/trigger?id=job" not in client.get(path).text
    notice = text_of(client.post("/actions/trigger?id=job"))
    assert "It does not start yet." in notice and why in notice


@sqlite
def test_a_pause_says_that_the_run_goes_on(service, clock, client):
    service.enqueue(Task("work", id="job")).run()
    page = client.get("/task?id=job")
    lease_to_dead_node(service, clock, "job")
    assert "actions/pause" not in client.get("/task?id=job").text
    assert "Its run in progress goes on" in text_of(submit(client, page, "Pause"))


@pytest.mark.parametrize(
    ("end", "count"), [("17:00", 4), ("19:00", 6)], ids=["those that catch_up would skip", "all of them"]
)
def test_overdue_cron_slices_are_given_up_as_counted(service, client, graph, end, count):
    graph.add("report", cron="0 * * * *", tz="UTC")
    graph.go_to("19:30")
    question = client.post("/actions/give-up?id=report", data={"start": "14:00", "end": end})
    assert f"Give up {count} slices?" in text_of(question)
    assert f"Gave up {count} slices" in text_of(submit(client, question, "Give up"))
    assert sum(line.slices for line in service.history("report") if line.reason == "given up") == count
    assert graph.tick() == ("report@19:00" if count == 4 else "")


@sqlite
def test_a_backfill_that_is_running_can_be_given_up(service, clock, client, graph):
    graph.add("low", 20)
    graph.tick("14:01")
    service.backfill("low", at("13:20"), at("14:00"))
    question = client.post("/actions/give-up?id=low", data={"start": "13:00", "end": "14:00"})
    lease_to_dead_node(service, clock, "low")
    assert "Give up 3 slices?" in text_of(question)
    assert "Gave up 2 slices" in text_of(submit(client, question, "Give up"))


def test_clearing_asks_reports_and_cancels_the_same_jobs(service, client):
    parents = [Task("work", id=f"parent-{n}") for n in range(10)]
    children = [Task("work", id=f"child-{n}", after=[parents[n]]) for n in range(4)]
    others = [Task("work", queue="mail", after=[child]) for child in children[:2]]
    service.enqueue_many([*parents, *children, *others], delay=60).run()
    question = client.post("/actions/clear?queue=default")
    assert "Cancel 14 waiting jobs?" in text_of(question) and "also cancels 2 dependent jobs" in text_of(question)
    notice = text_of(submit(client, question, "Cancel them"))
    assert "Cancelled 14 waiting jobs. That also cancelled 2 dependent jobs" in notice
    assert {queue: counts["cancelled"] for queue, counts in service.counts().items()} == {"default": 14, "mail": 2}


@pytest.mark.parametrize(
    ("action", "button"),
    [
        ("give-up?id=fan&at=2031-05-01T13:02Z", "Give up"),
        ("backfill?id=fan&at=2031-05-01T13:02Z", "Backfill"),
        ("prune", "Prune"),
    ],
)
def test_the_children_of_a_slice_are_counted(make_service, service, clock, client, action, button):
    old = make_service(clock=clock)
    old.every(60, id="fan")(lambda run: run.call("parts", [Task("absent", queue="parts", payload=n) for n in (1, 2)]))
    old.tick(), clock.advance(60), old.tick(), old.shutdown()
    service.handler("other")(lambda run: None)
    service.tick()
    question = client.post(f"/actions/{action}")
    assert "This also cancels 2 child jobs: 2 in the queue 'parts'." in text_of(question)
    assert "2 child jobs" in text_of(submit(client, question, button))
    assert service.counts()["parts"]["cancelled"] == 2


@pytest.fixture
def wrong_payload(service):
    service.handler("divide")(lambda run: 6 // run.task.payload["by"])
    task = Task("divide", id="job", payload={"by": 0}, retry=Retry(0), priority=7, unique_key="k")
    service.enqueue_many([task, Task("divide", id="next", payload={"by": 1}, after=[task])]).run()
    service.tick()


def test_a_failed_job_is_corrected_and_keeps_its_options(service, client, wrong_payload):
    form = submit(client, client.get("/task?id=job"), "Edit and run again")
    assert '{ "by": 0 }' in text_of(form)
    mistake = submit(client, form, "Run it again", payload="{by: 2}")
    assert mistake.status_code == 400 and "is not JSON" in text_of(mistake) and "{by: 2}</textarea>" in mistake.text
    assert "the new payload" in text_of(submit(client, mistake, "Run it again", payload='{"by": 2}'))
    assert service.enqueue(Task("divide", unique_key="k")).run() is None
    assert service.tick() == 2 and (service.get("job").result, service.get("job").task.priority) == (3, 7)


@sqlite
def test_a_correction_does_not_overwrite_a_later_one(service, client, wrong_payload):
    form = client.post("/actions/correct?id=job")
    submit(client, form, "Run it again", payload='{"by": "x"}')
    service.tick()
    assert "since this form was opened" in text_of(submit(client, form, "Run it again", payload='{"by": 2}'))
    assert service.get("job").task.payload == {"by": "x"}


@sqlite
def test_new_task_replaces_a_failed_job(service, client, wrong_payload):
    question = client.post("/new", data={"handler": "divide", "id": "job", "payload": '{"by": 3}'})
    assert "It has failed, and starts afresh" in text_of(question)
    submit(client, question, "Replace it")
    assert service.tick() == 2 and service.get("job").result == 2


@sqlite
def test_read_only_does_not_offer_to_create_a_task(viewer, client, graph):
    graph.add("sums", 60, after=["typo"])
    assert "Create it" in client.get("/task?id=sums").text
    assert "Create it" not in client_for(create_app(viewer, read_only=True)).get("/task?id=sums").text


@sqlite
def test_the_graph_does_not_call_a_task_with_skipped_slices_up_to_date(service, client, graph, skipped):
    assert "low: skipped slices" in client.get("/task?id=mail").text
    assert "low 6 skipped" in text_of(client.get("/task?id=low"))
    service.backfill("low", at("13:00"), at("15:00"))
    graph.tick()
    assert "low: up to date" in client.get("/task?id=mail").text


@sqlite
@pytest.mark.parametrize(("action", "label"), [("retry-all", "Retry all"), ("retry-jobs", "Retry them")])
def test_retrying_many_says_what_a_pause_holds(service, client, graph, invoice, action, label):
    service.handler("bad")(lambda run: 1 / 0)
    service.enqueue_many([Task("bad", queue=queue, retry=Retry(0)) for queue in ("mail", "mail", "default")]).run()
    service.tick()
    service.pause_queue("mail")
    service.pause_queue("idle")
    service.pause("usage")
    notice = text_of(submit(client, client.post(f"/actions/{action}"), label))
    assert "2 tasks will wait until the queue 'mail' is resumed." in notice
    assert ("1 paused task will wait until resumed." in notice) == (action == "retry-all")


@sqlite
def test_retrying_a_child_is_not_offered_as_a_cure_for_its_caller(service, client):
    service.handler("bad")(lambda run: 1 / 0)
    service.handler("nap")(lambda run: run.sleep("nap", 600))
    service.handler("top")(lambda run: run.call("both", [Task("bad", retry=Retry(0)), Task("nap")]))
    service.enqueue(Task("top", id="top")).run()
    service.tick()
    [child] = service.jobs(status="failed")
    callers, own = client.get("/task?id=top"), client.get(f"/task?id={child.id}")
    assert "ZeroDivisionError" in callers.text and "See its caller" in own.text
    assert "Retry it" not in callers.text + own.text
    assert "Its caller 'top' has been given the failure already" in text_of(submit(client, own, "Retry failed"))
    service.tick()
    service.enqueue(Task("nap", id="later", after=[child.id])).run()
    assert "Retry it" in client.get("/task?id=later").text


@sqlite
def test_cancelling_a_task_tells_of_its_run_in_progress(service, clock, client, graph):
    graph.add("t", 20)
    assert "told to stop" not in client.post("/actions/cancel?id=t").text
    graph.go_to("13:20")
    lease_to_dead_node(service, clock, "t")
    assert "Its run in progress is told to stop" in client.post("/actions/cancel?id=t").text
