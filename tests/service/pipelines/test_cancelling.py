"""A cancelled task can be neither backfilled nor retried, so nothing waits for what it will never run."""

import pytest

from taskservice import Retry
from taskservice.model import edits
from taskservice.service import components
from tests.support import at, on


def test_a_cancel_releases_the_held_slice_at_once(graph, service, caplog):
    graph.thirds_and_hours()
    graph.tick("13:20")
    service.pause("m")
    assert graph.tick("14:00") == ""
    service.cancel("m")
    assert graph.tick() == "h@14:00" and graph.missing("h") == {"m": [("13:40", "14:00")]}
    assert graph.tick("15:00") == "h@15:00" and graph.last("h").inputs == {}
    assert caplog.text.count("'m', which is cancelled") == 1


@on("sqlite")
@pytest.mark.parametrize("options", [{}, {"retry": Retry(0), "max_attempts": 1}], ids=["owed", "on the failed list"])
def test_a_slice_that_failed_before_the_cancel_holds_nothing(graph, service, options):
    graph.thirds_and_hours(m=options)
    graph.failures["m@14:00"] = 1
    assert graph.tick("14:00", of="h") == ""
    service.cancel("m")
    assert graph.tick() == "h@14:00" and graph.missing("h") == {"m": [("14:00", "14:00")]}


@on("sqlite")
def test_a_run_in_progress_at_the_cancel_is_waited_for(graph, service):
    graph.thirds_and_hours()
    seen = []
    graph.during["m@14:00"] = lambda run: seen.append((service.cancel("m"), graph.why("h", "14:00")[-1]))
    assert graph.tick("14:00", of="h") == "h@14:00"
    assert seen == [(True, ("running", "m", "14:00"))] and graph.missing("h") == {}


@on("sqlite")
def test_a_slice_that_went_without_is_refreshed_if_the_task_comes_back_and_catches_up(graph, service):
    graph.thirds_and_hours()
    graph.tick("13:20")
    service.cancel("m")
    assert graph.tick("14:00") == "h@14:00"
    graph.add("m", 20, start="13:20")
    assert graph.tick().startswith("m@13:40")
    assert graph.last("h").reason == "refresh" and graph.missing("h") == {}


@on("sqlite")
def test_the_failed_backfill_of_a_cancelled_task_does_not_hold_a_task_that_runs_once(graph, service):
    graph.thirds_and_hours(m={"max_attempts": 1})
    graph.add("mail", 60, after=["h"], refresh=False, delay=600)
    graph.tick("14:00")
    graph.failures["m@13:20"] = 1
    service.backfill("m", at("13:20"), at("13:20"))
    assert graph.tick("14:10") == "m@13:20!"
    service.cancel("m")
    assert graph.tick() == "mail@14:00"


@on("sqlite")
def test_a_slice_that_went_without_is_refreshed_if_the_cancel_is_undone(graph, service, clock):
    graph.thirds_and_hours()
    graph.tick("13:40")
    store = components(service).store
    before, cancelled = store.change(["m"], lambda _, record: edits.cancel(record, clock.micros()))["m"]
    assert graph.tick("14:00") == "h@14:00"
    store.change(["m"], lambda _, record: edits.undo_cancel(record, before, cancelled, clock.micros()))
    assert graph.tick() == "m@14:00 h@14:00" and graph.last("h").reason == "refresh"
