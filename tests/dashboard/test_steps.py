"""The steps of jobs and slices: their timeline, their buttons, and what their waits mean for the verdict."""

from datetime import timedelta

import pytest

from taskservice import Fail, Retry, Task
from taskservice.dashboard import create_app, step_views
from taskservice.repository import journals
from tests.dashboard.support import cells, client_for, confirm, links, next_page, row_ids, submit, text_of
from tests.metrics.support import metric
from tests.service.steps.support import DAY, run_for, start, statuses
from tests.support import START, frozen, on

pytestmark = on("sqlite")
ALL_WELL = "Everything that should have run did"
JOB, SLICE = "/task?id=job", "/slice?id=task&at=2031-05-01T14:00Z"
MARKUP = "<img src=x onerror=alert(1)>"
HOUR = timedelta(hours=1)
WAITS = {
    "sleep": lambda run: run.sleep("nap", 2 * DAY),
    "signal": lambda run: run.receive("go"),
    "children": lambda run: run.call("all", [Task("child"), Task("child")]),
}


@pytest.fixture(autouse=True)
def child(service):
    service.handler("child")(lambda run: run.receive("go"))


def daily(service, clock, handler, **options):
    service.handler("task")(handler)
    service.schedule_task(START, Task("task", id="task", cron="0 14 * * *", **options)).run()
    run_for(service, clock, 2 * HOUR)
    service.tick()  # without a fresh heartbeat, the verdict is that no node is running


def order(run):
    run.step("reserve", str, MARKUP)
    run.receive("shipped")
    run.sleep("settle", DAY)
    run.step("mail", int, "7")


def test_a_flow_is_followed_signalled_woken_and_run_again(service, client):
    start(service, order)
    page = client.get(JOB)
    assert MARKUP in text_of(page) and MARKUP not in page.text
    assert "Waits for the signal shipped" in text_of(page)
    assert not any(label in page.text for label in ("Wake now", "Run now", "Run again"))
    kept = submit(client, page, "Send", signal="other", value='"early"')
    assert "kept until it is read" in text_of(kept) and "Unread signals" in kept.text and '"early"' in text_of(kept)
    assert "which was waiting for it" in text_of(submit(client, page, "Send", signal="shipped", value='{"n": 1}'))
    service.tick()
    assert "Woke the job “job”." in text_of(submit(client, client.get(JOB), "Wake now"))
    service.tick()
    ended = client.get(JOB)
    assert row_ids(ended) == ["reserve", "shipped", "settle", "mail", "other"] and "Send a signal" not in ended.text
    assert "has ended, so it takes no signal" in text_of(submit(client, page, "Send", signal="shipped"))
    question = submit(client, client.get(links(ended, "name=shipped")[0]), "Run again from this step")
    assert "forget 3 steps? shipped settle mail" in text_of(question) and "gets back 1 signal" in text_of(question)
    assert len(statuses(service)) == 4
    assert "Forgot 3 steps." in text_of(submit(client, question, "Run again"))
    assert list(statuses(service)) == ["reserve"]
    assert "Nothing changed: job 'job' is waiting" in text_of(submit(client, question, "Run again"))


def test_a_job_that_ran_again_since_the_question_is_asked_about_anew(service, client):
    start(service, lambda run: run.step("one", int))
    question = submit(client, client.get(JOB), "Run again from this step")
    service.retry("job", from_step="one")
    service.tick()
    assert "Nothing has been done yet" in text_of(submit(client, question, "Run again"))
    assert service.get("job").status == "completed"


@pytest.mark.parametrize("fields", [{"signal": " "}, {"signal": "go", "value": "{"}])
def test_a_bad_signal_is_not_sent(service, client, fields):
    start(service, WAITS["signal"])
    answer = submit(client, client.get(JOB), "Send", **fields)
    assert "Nothing changed" in answer.text and "Unread signals" not in answer.text


def test_triggering_does_not_claim_to_end_a_wait_for_a_signal(service, client):
    start(service, WAITS["signal"])
    assert "Run now" not in client.get("/jobs").text
    assert "does not end its wait for a signal" in text_of(client.post("/actions/trigger?id=job"))


def test_read_only_offers_no_button(service, viewer):
    start(service, WAITS["sleep"])
    start(service, lambda run: run.step("one", int), "ended")
    client = client_for(create_app(viewer, read_only=True))
    for path in (JOB, "/task?id=ended", "/step?id=ended&name=one"):
        page = client.get(path)
        assert page.status_code == 200 and 'method="post"' not in page.text
    assert client.post("/actions/send?id=job", data={"signal": "go"}).status_code == 403


def test_many_steps_and_large_values_are_cut_and_can_be_reached(service, client):
    def handler(run):
        for number in range(120):
            run.step(f"s{number}", lambda: "x" * 20_000)
        run.receive("go")

    start(service, handler)
    for number in range(60):
        service.send("job", f"n{number}", "y" * 20_000)
    page = client.get(JOB)
    assert "72 to 121 of 121 steps" in text_of(page) and len(page.text) < 100_000
    names, address = [], JOB + "&steps=1"
    while address:
        part = client.get(address)
        names, address = names + row_ids(part)[:-5], next_page(part)
    assert names == list(statuses(service))
    assert "x" * 20_000 in client.get(links(page, "name=s119")[0]).text
    signals = client.get(next_page(client.get("/signals?id=job")))
    assert len(row_ids(signals)) == 10 and "y" * 20_000 in client.get(links(signals, "number=")[-1]).text
    assert row_ids(client.get(JOB + "&steps=-3")) == row_ids(page)
    assert client.get("/step?id=job&name=none").status_code == 404


def test_children_are_paged_filtered_and_link_back(service, client, monkeypatch):
    monkeypatch.setattr(step_views, "_CHILDREN_A_PAGE", 4)
    service.handler("divide")(lambda run: 1 / run.task.payload)
    start(service, lambda run: run.call("all", [Task("divide", payload=5 - n, retry=Retry(0)) for n in range(6)]))
    ids, page = list(service.steps("job").items[0].children), client.get(JOB)
    assert "5 succeeded , 1 failed" in text_of(page)
    first = client.get("/step?id=job&name=all")
    assert row_ids(first) + row_ids(client.get(next_page(first))) == ids
    failed = client.get(links(page, "which=failed")[0])
    assert row_ids(failed) == ids[5:] and "ZeroDivisionError" in failed.text
    assert "Called by job" in text_of(client.get(links(failed, ids[5])[0]))


def test_unreadable_steps_leave_the_page_usable(service, client, monkeypatch):
    start(service, lambda run: [*(run.step(f"s{n}", int) for n in range(20)), run.receive("go")])
    monkeypatch.setattr(journals, "read_rows", lambda *_: ())
    page = client.get(JOB)
    assert "Its steps cannot be read" in page.text and "Cancel job" in page.text
    assert "missing or damaged" in client.get("/step?id=job&name=s0").text


def test_a_slice_shows_its_steps_before_and_after_it_succeeds(service, clock, client):
    seen = []

    def handler(run):
        run.sleep("nap", DAY / 2)
        with frozen(service):
            seen.append(text_of(client.get("/")))

    daily(service, clock, handler)
    assert "Sleeps until 2031-05-02 02:00:00" in text_of(client.get(SLICE))
    assert "Woke the slice" in text_of(submit(client, client.get(SLICE), "Wake now"))
    service.tick()
    page = client.get(SLICE)
    assert row_ids(page) == ["nap"] and "Wake now" not in page.text and "Run again" not in page.text
    assert "nap ✓ succeeded" in text_of(client.get(links(page, "name=nap")[0]))
    assert ALL_WELL in seen[0]


@pytest.mark.parametrize("wait", WAITS)
def test_planned_waits_are_no_trouble(service, clock, client, wait):
    start(service, lambda run: None, "first")
    start(service, WAITS[wait], after=["first"])
    daily(service, clock, WAITS["sleep" if wait == "signal" else wait])
    overview, status = client.get("/"), service.status()
    assert ALL_WELL in overview.text and cells(overview) == {"14:00:00": "waiting"}
    assert (status.owed_slices, status.owing_tasks, status.tasks, service.tasks("owing").items) == (0, 0, 1, [])
    assert service.health() and service.get("job").waits_for == wait
    metrics = client.get("/metrics").text
    assert (metric(metrics, "owed_slices"), metric(metrics, "queue_lag_seconds")) == (0, 0)
    for path in (JOB, SLICE, "/task?id=task", "/jobs", "/tasks", "/queues", "/queue?name=default"):
        page = client.get(path)
        assert page.status_code == 200 and "9576-" not in page.text and "badge owed" not in page.text


def test_slices_behind_a_sleeper_and_a_sleeper_that_no_node_wakes_are_owed(service, clock):
    daily(service, clock, WAITS["sleep"])
    run_for(service, clock, DAY)
    assert service.status().owed_slices == 1
    clock.advance(DAY)
    assert service.status().owed_slices == 3


def test_a_step_that_is_being_retried_is_trouble(service, clock, client):
    def handler(run):
        run.step("bad", int, "x", retry=Retry(3, wait=DAY))

    start(service, handler)
    daily(service, clock, handler)
    overview = client.get("/")
    assert "1 slice owed 1 job being retried" in text_of(overview) and cells(overview) == {"14:00:00": "owed"}
    page = client.get(JOB)
    assert "retrying" in text_of(page) and "ValueError: invalid literal" in page.text
    submit(client, page, "Wake now")
    assert "1 job being retried" in text_of(client.get("/"))


def test_the_question_before_a_cancel_counts_children_and_what_is_after_them(service, clock, client):
    start(service, WAITS["children"])
    service.enqueue(Task("child", after=service.steps("job").items[0].children[:1])).run()
    question = submit(client, client.get(JOB), "Cancel job")
    assert "also cancels 2 child jobs and 1 dependent job: 3 in" in text_of(question)
    assert "also cancelled 2 child jobs and 1 dependent job" in text_of(submit(client, question, "Cancel the job"))
    daily(service, clock, WAITS["children"])
    assert "also cancels 2 child jobs" in text_of(client.post("/actions/cancel?id=task"))


def test_a_caller_that_gains_children_while_the_question_is_open_is_left(service, client):
    start(service, lambda run: (run.receive("go"), WAITS["children"](run)))
    question = submit(client, client.get(JOB), "Cancel job")
    service.send("job", "go")
    service.tick()
    assert "Nothing has been done yet" in text_of(submit(client, question, "Cancel the job"))
    assert service.counts()["default"]["waiting"] == 3


def test_clearing_and_forgetting_count_children_in_other_queues(service, client):
    deployed = []

    def handler(run):
        if deployed:
            raise Fail("a bad deploy")
        run.call("all", Task("child", queue="other"))

    start(service, handler)
    assert "1 child job: 1 in the queue 'other'" in text_of(client.post("/actions/clear?queue=default"))
    deployed.append(True)
    service.trigger("job")
    service.tick()
    assert "also cancelled 1 child job" in text_of(confirm(client, "forget?id=job"))
