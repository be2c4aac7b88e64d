"""The overview says that everything ran only when it did, and shows the newest trouble."""

from datetime import timedelta

from taskservice import Retry, Task
from tests.dashboard.support import links, row_ids, submit, text_of, turns
from tests.support import START, frozen, on

pytestmark = on("sqlite")
ALL_WELL = "Everything that should have run did"


def test_slices_that_catch_up_skipped_count_until_they_are_backfilled(service, clock, client):
    service.handler("work")(lambda run: None)
    service.schedule_task(START, Task("work", id="t", cron="0 * * * *")).run()
    clock.advance(timedelta(hours=13))
    service.tick()
    overview = client.get("/")
    assert "Some work was skipped 12 slices skipped and not backfilled" in text_of(overview)
    assert row_ids(client.get(links(overview, "which=skipped")[0])) == ["t"]
    for _ in range(26):
        clock.advance(3600)
        service.tick()
    later = text_of(client.get("/"))
    assert "12 slices skipped more than a day ago" in later and ALL_WELL not in later
    question = submit(client, client.get("/slice?id=t&at=2031-05-01T15:00Z"), "Backfill what was skipped")
    submit(client, question, "Backfill")
    service.tick()
    assert ALL_WELL in text_of(client.get("/"))


def test_a_slice_in_its_third_attempt_is_not_well(service, clock, client):
    seen = []

    @service.handler("work")
    def work(run):
        assert run.attempt == 3
        with frozen(service):
            seen.append(text_of(client.get("/")))

    service.schedule_task(START, Task("work", id="t", cron="0 14 * * *", retry=Retry(5, wait=900))).run()
    for _ in range(8):
        clock.advance(900)
        service.tick()
    assert "Some work has yet to run Task 't' is running late" in seen[0]
    assert ALL_WELL in text_of(client.get("/"))


def test_jobs_that_wait_to_retry_or_have_expired_are_not_well(service, clock, client):
    service.handler("work")(lambda run: 1 / (run.attempt - 1))
    service.enqueue(Task("work")).run()
    service.tick()
    assert "Some work has yet to run 1 job being retried" in text_of(client.get("/"))
    service.enqueue(Task("work", expires=5)).run()
    turns(service, clock, 1)
    assert "Some work was skipped 1 job expired" in text_of(client.get("/"))


def test_tasks_that_no_node_runs_are_counted_and_listed(service, clock, client):
    for n in range(30):
        service.schedule_task(START, Task("work", id=f"t{n:02}", interval=10)).run()
    clock.advance(71)
    overview = client.get("/")
    assert "210 slices owed" in text_of(overview)
    assert len(row_ids(client.get(links(overview, "which=owing")[0]))) == 20


def test_the_newest_trouble_comes_first_and_stays_a_while(service, clock, client):
    broken = {f"old-{n}" for n in range(22)}
    service.handler("work")(lambda run: run.task.id in broken and 1 / 0)
    for id in broken:
        service.schedule_task(START, Task("work", id=id, cron="2 13 * * *", max_attempts=1)).run()
    service.schedule_task(START, Task("work", id="z", interval=60)).run()
    turns(service, clock, 2)
    broken.add("z")
    turns(service, clock, 1)
    assert row_ids(client.get("/"))[0] == "z"
    broken.clear()
    turns(service, clock, 12)
    assert not service.get("z").owed and row_ids(client.get("/"))[0] == "z"
    turns(service, clock, 5)
    assert "z" not in row_ids(client.get("/"))
