"""Green means that everything ran, on the overview and in `status` alike."""

import json
import re
from datetime import timedelta

import pytest

from taskservice import Task
from taskservice.api.run import PayloadMisfit
from taskservice.cli import main
from taskservice.service.operations import Operations
from tests.dashboard.support import cells, row_ids, text_of, turns
from tests.support import START, at, on

pytestmark = on("sqlite")
ALL_RAN = "Everything that should have run did"


@pytest.fixture
def status(url, clock, capsys, monkeypatch):
    """Runs the command at the time of the test's clock."""
    monkeypatch.setattr("taskservice.timing.clock.Clock.micros", lambda _: clock.micros())

    def run(*options):
        capsys.readouterr()
        with pytest.raises(SystemExit, match="0"):
            main(["status", "--url", url, *options])
        return capsys.readouterr().out

    return run


@pytest.fixture
def verdict(client, status):
    """The colour and the sentences, on which the overview and the command must agree."""

    def read():
        page, printed = client.get("/"), json.loads(status("--json"))["verdict"]
        sentences = [printed["headline"], *(finding["text"] for finding in printed["findings"])]
        assert re.search(r'class="verdict (\w+)', page.text)[1] == printed["style"]
        assert " ".join(sentences) in text_of(page)
        return printed["style"], *sentences

    return read


def schedule(service, id="t", **options):
    service.schedule_task(START, Task("work", id=id, **options)).run()


@pytest.fixture(autouse=True)
def handler(service):
    service.handler("work")(lambda run: None)


def test_a_task_that_completes_with_skipped_slices_is_not_green(service, clock, client, verdict, status, url, capsys):
    schedule(service, "other", cron="0 0 1 1 *")
    schedule(service, interval=60, until=at("13:06"), catch_up="latest")
    clock.advance(timedelta(days=3))
    service.tick()
    assert service.get("t").status == "completed"
    assert verdict() == ("owed", "Some work was skipped", "4 slices skipped and not backfilled")
    assert row_ids(client.get("/")) == ["t", "other"] and "All is well" not in status()
    assert [state.id for state in service.tasks("skipped")] == row_ids(client.get("/tasks?which=skipped")) == ["t"]
    with pytest.raises(SystemExit, match="0"):
        main(["list", "skipped", "--json", "--url", url])
    assert [item["id"] for item in json.loads(capsys.readouterr().out)["items"]] == ["t"]
    service.backfill("t", at("13:02"), at("13:05"))
    service.tick()
    assert verdict() == ("succeeded", ALL_RAN) and "All is well" in status()
    assert not service.tasks("skipped")


def test_a_pause_is_amber_from_its_first_skipped_slice_for_as_long_as_it_lasts(service, clock, client, verdict):
    for id in "ab":
        schedule(service, id, interval=10)
        service.pause(id)
    service.tick()
    assert verdict() == ("succeeded", "No work is out of attempts or behind", "2 tasks paused")
    for seconds, skipped in ((35, "6"), (30 * 86400, "518,406")):
        clock.advance(seconds)
        service.tick()
        found = f"{skipped} slices skipped and not backfilled"
        assert verdict() == ("owed", "Some work was skipped", found, "2 tasks paused")
        assert [state.id for state in service.tasks("skipped")] == ["a", "b"]
        assert row_ids(client.get("/tasks?which=skipped")) == ["a", "b"]
    for id in "ab":
        service.cancel(id)
    assert verdict() == ("succeeded", ALL_RAN)


def test_green_after_a_day_says_what_it_leaves_out(service, clock, verdict, status):
    schedule(service, cron="0 * * * *")
    clock.advance(timedelta(hours=13))
    for _ in range(27):
        service.tick()
        clock.advance(3600)
    service.tick()
    headline = "Everything that should have run in the last day did"
    assert verdict() == ("succeeded", headline, "12 slices skipped more than a day ago")
    assert status().startswith(f"{headline}.\nNote: 12 slices skipped more than a day ago")


def test_one_slice_in_six_for_13_hours_is_133_everywhere(service, clock, client, verdict, status):
    schedule(service, interval=60, catch_up="latest")
    for _ in range(133):  # 13 hours and 18 minutes
        clock.advance(60)
        turns(service, clock, 5)
    assert verdict() == ("owed", "Some work was skipped", "133 slices skipped and not backfilled")
    overview = client.get("/")
    assert "Skipped slices 133 " in text_of(overview)
    assert "133 slices skipped" in status() and json.loads(status("--json"))["skipped_slices"] == 133
    assert "133 skipped" in text_of(overview) and "133 skipped" in text_of(client.get("/tasks?which=skipped"))
    report = service.slices("t", START, START + timedelta(minutes=797))
    assert sum(span.count for span in report.ranges["skipped"]) == 133
    assert list(cells(overview).values())[-12:] == (["skipped"] + ["succeeded"] * 5) * 2


def test_a_number_that_was_not_counted_to_its_end_says_so(service, clock, client, verdict):
    schedule(service, cron="* * * * *")
    service.pause("t")
    clock.advance(timedelta(days=2))
    assert verdict()[2] == "2,000 slices or more skipped and not backfilled"
    assert "Skipped slices 2,000+" in text_of(client.get("/"))


def test_a_job_that_no_node_can_take_is_not_green(service, verdict):
    @service.handler("picky")
    def picky(run):
        raise PayloadMisfit("no such field")

    schedule(service, interval=3600)
    service.enqueue(Task("picky", id="job")).run()
    service.tick()
    assert verdict() == ("owed", "Some work has yet to run", "1 job being retried")
    service.cancel("job")
    service.enqueue(Task("elsewhere", queue="mail"), delay=3600).run()
    assert verdict() == ("owed", "Some work has no node", "Queue 'mail' has work waiting, and no node")


def test_a_task_that_ends_between_two_reads_counts_once(service, clock, client, monkeypatch):
    schedule(service, interval=60, until=at("13:03"))
    service.pause("t")
    clock.advance(600)
    read = Operations.records_in
    monkeypatch.setattr(Operations, "records_in", lambda ops, listing: service.resume("t") and read(ops, listing))
    assert "Skipped slices 2 " in text_of(client.get("/")) and service.get("t").status == "completed"


def test_a_node_that_dies_leaves_a_trace_and_one_that_shuts_down_leaves_none(make_service, clock, client, status):
    killed, stopped = make_service(clock=clock), make_service(clock=clock)
    killed.tick(), stopped.tick()
    stopped.shutdown()
    clock.advance(3600)
    live, _, silent = text_of(client.get("/nodes")).partition("Silent nodes")
    assert "No node is running" in live and killed.node in silent and stopped.node not in silent
    assert killed.node in status().partition("SILENT NODE")[2] and not killed.status().nodes
    clock.advance(timedelta(days=1))
    assert "Silent nodes" not in text_of(client.get("/nodes"))
