"""Errors, the graph, totals and searches say what is so."""

import re

import pytest

from taskservice import Rate, Retry, Task
from taskservice.dashboard.labels import labels
from tests.dashboard.support import lease_to_dead_node, links, row_ids, text_of
from tests.support import START, on

sqlite = on("sqlite")


def boxes(page):
    return re.findall(r'<a class="([^"]*)" aria-label="([^"]*)" transform', page.text)


@sqlite
def test_a_group_is_shown_logged_and_filtered_by_its_member(service, client, caplog):
    @service.handler("work")
    def work(run):
        raise ExceptionGroup("unhandled errors", [OSError("no column\nSELECT x\n       ^")])

    service.enqueue(Task("work", id="job", retry=Retry(0))).run()
    service.tick()
    line = "OSError: no column (in ExceptionGroup)"
    assert caplog.records[-1].getMessage().endswith(line)
    assert f"It failed with {line}." in text_of(client.get("/task?id=job"))
    for name in ("OSError", "ExceptionGroup"):
        page = client.get(f"/jobs?status=failed&error={name}")
        assert row_ids(page) == ["job"] and line in text_of(page)


@sqlite
@pytest.mark.parametrize("options", [{"interval": 60}, {"retry": Retry(3, wait=600)}])
def test_the_graph_shows_the_one_failing_tenant_of_many(service, clock, client, options):
    service.handler("work")(lambda run: 1 / 0)
    ids = [f"t{n}" for n in range(9)]
    tasks = [Task("work", id=id, **options) for id in ids]
    tasks += [Task("work", id=f"sum-{id}", after=[id], **options) for id in ids]
    for task in [*tasks, Task("work", id="all", after=[f"sum-{id}" for id in ids], **options)]:
        service.schedule_task(START, task).run()
    clock.advance(60)
    for id in ids[:-1]:
        lease_to_dead_node(service, clock, id)
    service.tick()
    drawn = boxes(client.get("/task?id=all"))
    assert [box for box in drawn if "broken" in box[0]] == [("failed broken", "t8: failing")] == drawn[:1]


@pytest.mark.parametrize(
    "parts", [["acme", "globex", "initech"], ["0001", "0002", "0010"], ["x" * 50 + "a", "x" * 50 + "b"]]
)
def test_a_label_keeps_what_differs(parts):
    ids = [f"metrics/tenant-{part}/{stage}-hourly-rollup" for part in parts for stage in ("cpu", "disk")]
    found = labels(ids, 24)
    assert len(set(found.values())) == len(ids) and max(map(len, found.values())) <= 24
    assert all(part[-7:] in found[f"metrics/tenant-{part}/cpu-hourly-rollup"] for part in parts)


@sqlite
def test_the_jobs_list_has_totals(service, client):
    service.enqueue_many([Task("work")] * 60 + [Task("work", id="mail-1", queue="mail")], delay=60).run()
    assert "Waiting 61 Active 0" in (text := text_of(client.get("/jobs"))) and "50 of 61 jobs" in text
    assert "Waiting 1 Active 0" in text_of(client.get("/jobs?queue=mail"))
    assert "1 matching job " in text_of(client.get("/jobs?q=mail"))
    assert "50 matching jobs on this page" in text_of(client.get("/jobs?handler=work"))
    assert "A job that is waiting has this id: mail-1" in text_of(client.get("/jobs?status=failed&q=mail-1"))
    assert "No task has been in this queue" in text_of(client.get("/jobs?queue=mial"))


@sqlite
def test_a_search_points_to_matches_under_another_tab(service, client):
    for id in ("acme-import", "acme-export", "globex-sync"):
        service.schedule_task(START, Task("work", id=id, interval=60)).run()
    service.cancel("acme-import")
    for text in ("import", "acme"):
        page = client.get(f"/tasks?q={text}")
        assert "Under Ended , this matches acme-import" in text_of(page) and links(page, "/task?id=acme-import")
    assert "Under Live , this matches globex-sync" in text_of(client.get("/tasks?which=ended&q=globex"))
    assert "Under" not in text_of(client.get("/tasks?q=globex"))


def test_a_queue_shows_the_slices_that_its_group_limit_holds(service, clock, client):
    service.queue("api", group_rate=Rate(1, per=3600))
    service.handler("work")(lambda run: None)
    for id in ("a", "b", "c", "paused"):
        service.schedule_task(START, Task("work", id=id, queue="api", group="acme", interval=60)).run()
    service.pause("paused")
    clock.advance(60)
    assert service.tick() == 1
    page = client.get("/queue?name=api")
    assert "acme 2 slices due 1 of 1 starts" in text_of(page)
    assert len({*row_ids(client.get(links(page, "q=acme")[0]))} - {"paused"}) == 2
