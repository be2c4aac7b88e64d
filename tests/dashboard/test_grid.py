import random
import re
from datetime import timedelta

import pytest

from taskservice import Task
from taskservice.dashboard.slices import Slices
from tests.dashboard.support import cells, every_outcome, links, next_page, text_of, turns
from tests.support import START, at, frozen, on

sqlite = on("sqlite")


def schedule(service, handler=lambda run: None, interval=60, **options):
    service.handler("work")(handler)
    service.schedule_task(START, Task("work", id="t", interval=interval, **options)).run()


def outcomes(client):
    return list(cells(client.get("/")).values())


def test_each_outcome_has_its_cell_and_each_cell_its_runs(service, clock, client):
    every_outcome(service, clock)
    overview = client.get("/")
    assert cells(overview) == {
        "13:02:00": "succeeded",
        "13:03:00": "replayed",
        "13:04:00": "failed",
        "13:05:00": "skipped",
        "13:06:00": "succeeded",
        "13:07:00": "owed",
    }
    assert cells(client.get("/task?id=bill")) == cells(client.get("/tasks")) == cells(overview)
    pages = [text_of(client.get(link)) for link in links(overview, "/slice")]
    for page, (time, outcome) in zip(pages, cells(overview).items(), strict=True):
        assert outcome in page.partition(f"{time} UTC")[2].split()[:2]
    replayed = pages[1]
    assert replayed.index("Attempt 2") < replayed.index("Attempt 1") < replayed.index("Traceback")
    assert service.node in replayed and "RuntimeError: <b>no rates</b>" in replayed
    assert "moved to the failed list" in pages[2]
    assert "Reason paused" in pages[3]
    assert "is tried again at 2031-05-01 13:08:00" in pages[5]


@sqlite
def test_a_slice_runs_until_its_lease_ends(service, clock, client):
    seen = []

    def look(run):
        if run.attempt == 1:
            seen.extend([outcomes(client), text_of(client.get("/slice?id=t&at=2031-05-01T13:02Z"))])
            with frozen(service):
                clock.advance(11)
                seen.append(outcomes(client))

    schedule(service, look)
    turns(service, clock, 1)
    assert (seen[0], seen[2]) == (["running"], ["owed"])
    assert f"running Node {service.node}" in seen[1]


@sqlite
def test_slices_that_no_node_has_reached_are_owed(service, clock, client):
    schedule(service)
    clock.advance(38)
    assert outcomes(client) == []
    clock.advance(timedelta(days=30, seconds=5))
    assert outcomes(client) == ["owed"] * 40
    assert "43,201 owed" in text_of(client.get("/"))


@sqlite
def test_a_slice_that_waits_out_its_jitter_is_not_owed(service, clock, client):
    schedule(service, interval=3600, jitter=3600)
    due = service.get("t").due
    clock.advance(due - START - timedelta(seconds=1))
    assert outcomes(client) == [] and "1 owed" not in text_of(client.get("/"))
    clock.advance(5)
    assert outcomes(client) == ["owed"] and "1 owed" in text_of(client.get("/"))


@sqlite
def test_an_old_debt_shows_when_its_cell_has_scrolled_away(service, clock, client):
    schedule(service, lambda run: run.time_slice == at("13:02") and 1 / 0)
    turns(service, clock, 45)
    assert outcomes(client) == ["succeeded"] * 40 and "1 owed" in text_of(client.get("/"))


@sqlite
def test_slices_that_pass_in_a_pause_are_skipped(service, clock, client):
    schedule(service)
    service.pause("t")
    clock.advance(180)
    assert outcomes(client) == ["skipped"] * 3
    service.resume("t")
    assert outcomes(client) == ["skipped"] * 3
    assert "Reason paused" in text_of(client.get("/slice?id=t&at=2031-05-01T13:03Z"))


@sqlite
def test_a_cron_task_shows_what_catch_up_skipped(service, clock, client):
    schedule(service, interval=None, cron="0 9,17 * * *", tz="Europe/Paris")
    clock.advance(timedelta(days=2))
    service.tick()
    row = Slices(service).rows([service.get("t")], 40)[0]
    assert [(cell.time, cell.outcome) for cell in row.cells] == [
        (at("15:00"), "skipped"),
        (at("07:00", 2), "skipped"),
        (at("15:00", 2), "skipped"),
        (at("07:00", 3), "succeeded"),
    ]


@sqlite
def test_triggered_backfilled_and_retried_slices_have_cells(service, clock, client):
    every_outcome(service, clock)
    service.handler("fixed")(lambda run: None)
    service.schedule_task(START, Task("fixed", id="bill", interval=60)).run()
    service.trigger("bill"), service.retry("bill"), service.backfill("bill", at("13:01"), at("13:02"))
    turns(service, clock, 2)
    found = cells(client.get("/"))
    assert [found[time] for time in ("13:01:00", "13:02:00", "13:04:00", "13:07:22")] == [
        *("succeeded", "replayed", "replayed", "succeeded")
    ]


@sqlite
def test_slices_beyond_a_long_backfill_keep_their_outcomes(service, clock, client):
    schedule(service)
    turns(service, clock, 3)
    service.backfill("t", at("13:00") - timedelta(minutes=1400), at("13:00"))
    service.tick()
    assert outcomes(client) == ["succeeded"] * 40
    assert "✓ succeeded" in text_of(client.get("/slice?id=t&at=2031-05-01T13:03Z"))


@sqlite
def test_a_slice_in_a_pause_outlives_a_change_of_schedule(service, clock, client):
    schedule(service)
    service.pause("t")
    clock.advance(3600)
    service.resume("t")
    service.schedule_task(START, Task("work", id="t", interval=420)).run()
    page = text_of(client.get("/slice?id=t&at=2031-05-01T13:31Z"))
    assert "Reason paused" in page and "was skipped" in page
    assert outcomes(client) == ["skipped"] * 40


@sqlite
def test_every_row_of_the_history_opens_its_attempt(service, clock, client, monkeypatch):
    monkeypatch.setattr("taskservice.dashboard.slice_search._PATIENCE", 0)
    schedule(service, lambda run: 1 / (run.attempt - 1))
    turns(service, clock, 45)
    page = client.get("/task?id=t")
    while older := next_page(page):
        page = client.get(older)
    oldest = text_of(client.get(links(page, "at=2031-05-01T13:02:00Z&page=")[0]))
    assert "replayed" in oldest and "Attempt 2" in oldest and "ZeroDivisionError" in oldest


@sqlite
def test_a_slice_from_before_a_long_outage_has_its_attempts(service, clock, client, monkeypatch):
    monkeypatch.setattr("taskservice.dashboard.slice_search._PATIENCE", 60)
    schedule(service, lambda run: (run.time_slice > at("13:02") or run.attempt == 1) and 1 / 0)
    turns(service, clock, 300)
    page = text_of(client.get("/slice?id=t&at=2031-05-01T13:02Z"))
    assert "replayed" in page and "Started 2031-05-01 13:02:22" in page and "ZeroDivisionError" in page
    assert "expired" not in page and "being searched" not in page


@sqlite
def test_a_search_that_takes_long_goes_on_with_each_update(service, clock, client, monkeypatch):
    monkeypatch.setattr("taskservice.dashboard.slice_search._PATIENCE", 0)
    schedule(service, lambda run: 1 / (run.attempt - 1))
    turns(service, clock, 6)
    pages = [text_of(client.get("/slice?id=t&at=2031-05-01T13:02Z")) for _ in range(12)]
    assert "being searched" in pages[0] and "Attempt" not in pages[0]
    assert "being searched" not in pages[-1] and pages[-1].count("Attempt ") == 2
    monkeypatch.setattr("taskservice.dashboard.slice_search._PATIENCE", 60)
    service.backfill("t", at("13:02"), at("13:02"))
    turns(service, clock, 3)
    assert text_of(client.get("/slice?id=t&at=2031-05-01T13:02Z")).count("Attempt ") == 4


@sqlite
def test_a_slice_that_counts_from_1_again_says_why(service, clock, client):
    broken = [True]
    schedule(service, lambda run: run.task.id == "t" and broken and 1 / 0, max_attempts=1)
    service.schedule_task(START, Task("work", id="sum", interval=60, after=["t"])).run()
    turns(service, clock, 1)
    broken.clear()
    service.retry("t")
    turns(service, clock, 2)
    service.backfill("t", at("13:02"), at("13:02"))
    turns(service, clock, 2)

    def cards(id):
        return re.findall(r"Attempt 1 . (.*?) Node", text_of(client.get(f"/slice?id={id}&at=2031-05-01T13:02Z")))

    assert cards("t") == ["succeeded backfill", "succeeded retried from the failed list", "failed"]
    assert cards("sum") == ["succeeded refresh, because an input changed", "succeeded"]


@sqlite
def test_go_to_slice_says_when_it_opens_another_time(service, clock, client):
    schedule(service)
    turns(service, clock, 3)
    assert "no slice at 2031-05-01 13:02:10 UTC. This is the next." in text_of(client.get("/go?task=t&time=13:02:10"))
    assert "no slice at 2031-05-01 09:00:00 UTC. This is its first." in text_of(client.get("/go?task=t&time=09:00"))
    assert "no slice" not in text_of(client.get("/go?task=t&time=13:03"))


@sqlite
def test_any_time_leads_to_its_slice(service, clock, client):
    schedule(service)
    turns(service, clock, 3)
    for typed in ("13:02:10", " 1 may 2031 15:03 +02:00"):
        assert "13:03:00 UTC ✓ succeeded" in text_of(client.get("/go", params={"task": "t", "time": typed}))
    assert "is not a time" in text_of(client.get("/go?task=t&time=soonish"))
    between = text_of(client.get("/slice?id=t&at=2031-05-01T13:02:10Z"))
    assert "No slice of this task has this time The next is 2031-05-01 13:03:00" in between
    assert "Run this slice" not in between + text_of(client.get("/slice?id=t&at=2031-05-01T14:00Z"))
    assert "Run this slice" in text_of(client.get("/slice?id=t&at=2031-05-01T13:02Z"))


@sqlite
def test_an_outage_does_not_hide_the_slices_before_it(service, clock, client):
    schedule(service, lambda run: run.time_slice > at("13:03") and 1 / 0)
    turns(service, clock, 40)
    assert outcomes(client) == ["succeeded"] * 2 + ["owed"] * 38


@sqlite
def test_a_changed_schedule_keeps_the_old_slices(service, clock, client):
    schedule(service)
    turns(service, clock, 2)
    service.schedule_task(START, Task("work", id="t", interval=20)).run()
    turns(service, clock, 1)
    assert cells(client.get("/")) == dict.fromkeys(
        ["13:02:00", "13:03:00", "13:03:40", "13:04:00", "13:04:20"], "succeeded"
    )


@sqlite
@pytest.mark.parametrize("failure_rate", [0, 0.1, 0.4, 1])
def test_the_grid_agrees_with_what_the_handler_saw(service, clock, failure_rate):
    dice, attempts = random.Random(7), {}

    def flaky(run):
        failed = dice.random() < failure_rate
        attempts.setdefault(run.time_slice, []).append(failed)
        assert not failed

    schedule(service, flaky)
    slices = Slices(service)
    for _ in range(12):
        turns(service, clock, 5)
        expected = [
            (time, "owed" if tries[-1] else "replayed" if len(tries) > 1 else "succeeded")
            for time, tries in sorted(attempts.items())
        ]
        row = slices.rows([service.get("t")], 20)[0]
        assert [(cell.time, cell.outcome) for cell in row.cells] == expected[-20:]
