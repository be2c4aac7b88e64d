import re

import pytest

from taskservice import Task
from tests.dashboard.support import cells, lease_to_dead_node, links, next_page, row_ids, submit, text_of, turns
from tests.support import START, at, on

sqlite = on("sqlite")


@pytest.fixture
def pipeline(service, clock):
    """The minute 13:03 is on the failed list, so 13:05 of "sums" is held, and late."""
    broken = {at("13:03")}
    service.handler("work")(lambda run: run.time_slice in broken and 1 / 0)
    service.schedule_task(START, Task("work", id="minutes", interval=60, max_attempts=1)).run()
    service.schedule_task(START, Task("work", id="sums", interval=300, after=["minutes"], deadline=60)).run()
    turns(service, clock, 5)
    broken.clear()


def boxes(page):
    return re.findall(r'aria-label="([^"]*)" transform', page.text)


def test_a_held_slice_leads_to_its_cause_and_the_button_that_mends_it(service, client, pipeline):
    assert "1 slice past the deadline" in text_of(client.get("/"))
    assert row_ids(client.get("/tasks?which=late")) == ["sums"]
    task = client.get("/task?id=sums")
    assert cells(task) == {"13:05:00": "held, late"} and boxes(task) == ["minutes: failed", "sums: late"]
    held = client.get("/slice?id=sums&at=2031-05-01T13:05Z")
    assert "waits for 1 slice of 'minutes'" in text_of(held) and "ZeroDivisionError" in text_of(held)
    assert "Inputs minutes ✕ failed 2031-05-01 13:03:00" in text_of(held)
    assert links(held, "/slice?id=minutes&at=2031-05-01T13:03:00Z")
    submit(client, held, "Retry it")
    service.tick()
    assert cells(client.get("/task?id=sums")) == {"13:05:00": "succeeded"}


@sqlite
def test_a_held_slice_can_run_without_its_inputs(service, client, pipeline):
    submit(client, submit(client, client.get("/task?id=sums"), "Run it without them"), "Run it")
    service.tick()
    assert service.slices("sums", at("13:00"), at("13:05")).complete and service.get("minutes").failed


@sqlite
def test_a_backfill_says_what_will_run_and_can_be_taken_back(service, client, pipeline):
    service.retry("minutes"), service.tick(), service.pause("minutes")
    typed = {"start": "13:02", "end": "13:04"}
    question = client.post("/actions/backfill?id=minutes", data=typed)
    assert "Run 4 slices of 2 tasks later? minutes : 3 slices" in text_of(question)
    assert "sums : 1 slice" in text_of(question)
    assert "waits until it is resumed" in text_of(submit(client, question, "Backfill"))
    question = client.post("/actions/give-up?id=minutes", data=typed)
    assert "Give up 3 slices?" in text_of(question) and service.get("minutes").owed
    submit(client, question, "Give up")
    assert not service.get("minutes").owed


@sqlite
def test_a_job_shows_its_parents_and_children(service, client):
    service.handler("work")(lambda run: None)
    parents = [Task("work", id="done"), Task("absent", id="stuck")]
    service.enqueue_many(
        [*parents, Task("work", id="sum", after=parents), Task("work", id="mail", after=["sum"])]
    ).run()
    service.tick()
    page = client.get("/task?id=sum")
    assert boxes(page) == ["stuck: waiting", "done: completed", "sum: held", "mail: held"]
    assert "has the handler 'absent'" in text_of(page) and 'href="/jobs" aria-current' in page.text


@sqlite
def test_a_wide_graph_shows_the_trouble_and_lists_the_rest(service, client):
    ids = [f"tenant-{n:03}" for n in range(150)]
    for stored in [service.schedule_task(START, Task("work", id=id, interval=60)) for id in ids]:
        stored.run()
    service.schedule_task(START, Task("work", id="all", interval=60, after=[*ids, "typo"])).run()
    service.pause("tenant-120")
    page = client.get("/task?id=all")
    assert boxes(page)[:2] == ["typo: missing", "tenant-120: paused"]
    assert boxes(page)[6:] == ["145 more: 145 waiting", "all: waiting"]
    first = client.get(links(page, "/related")[0])
    assert sorted(row_ids(first) + row_ids(client.get(next_page(first)))) == [*ids, "typo"]


@sqlite
def test_the_slice_of_a_dead_node_is_lost_and_owed(service, clock, client):
    service.schedule_task(START, Task("work", id="t", interval=60)).run()
    clock.advance(40)
    lease_to_dead_node(service, clock, "t")
    clock.advance(15)
    page = client.get("/slice?id=t&at=2031-05-01T13:02Z")
    assert "! owed" in text_of(page) and "Attempt 1 ✕ lost" in text_of(page) and "running" not in text_of(page)
    submit(client, submit(client, page, "Give up"), "Give up")
    after = text_of(client.get(page.url))
    assert "was given up" in after and "✕ lost" in after and "Took" not in after
