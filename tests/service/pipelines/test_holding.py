"""A slice never starts before its inputs are settled."""

import logging
import threading
from datetime import timedelta

import pytest

from taskservice import Task
from taskservice.service import components
from tests.service.schedules.support import ALWAYS, DAY, hhmm, ranges
from tests.support import at, on, wait_until


def test_one_tick_runs_a_whole_chain_in_order(graph):
    graph.add("a-last", 120, after=["h"])
    graph.thirds_and_hours()
    assert graph.tick("14:00") == "m@13:20 m@13:40 m@14:00 h@14:00 a-last@14:00"
    assert graph.missing("h") == {} and graph.last("h").reason == "scheduled"


def test_a_failed_input_holds_only_its_own_window_at_no_cost_in_attempts(graph, service):
    graph.thirds_and_hours(m={"max_attempts": 1})
    graph.failures["m@13:40"] = 1
    assert graph.tick("15:00", of="h") == "h@15:00"
    assert ranges(service.get("h").held) == ranges(service.get("h").owed) == [("14:00", "14:00")]
    assert service.status().held_slices == 1 and [state.id for state in service.tasks("owing")] == ["h", "m"]
    assert service.health(stalled_after=1)
    service.retry("m")
    assert graph.tick() == "m@13:40 h@14:00"
    assert graph.last("h").attempt == 1 and not service.get("h").held


@on("sqlite")
def test_an_ordered_task_holds_later_slices_too(graph, service):
    graph.thirds_and_hours(ordered=True, m={"max_attempts": 1})
    graph.failures["m@13:40"] = 1
    assert graph.tick("16:00", of="h") == ""
    assert graph.why("h", "15:00")[:2] == [("busy", "h", "15:00"), ("upstream", "h", "14:00")]
    service.retry("m")
    assert graph.tick(of="h") == "h@14:00 h@15:00 h@16:00"


@on("sqlite")
def test_giving_up_the_held_slice_of_an_ordered_task_frees_the_later_ones(graph, service):
    graph.thirds_and_hours(ordered=True, m={"max_attempts": 1})
    graph.failures["m@13:40"] = 1
    graph.tick("15:00")
    assert service.give_up("h", at("14:00"))
    assert graph.tick() == "h@15:00"


@on("sqlite")
def test_catch_up_never_drops_a_held_slice(graph, service):
    graph.add("m", 20, max_attempts=1)
    graph.failures["m@13:40"] = 1
    graph.tick("16:00")
    graph.add("h", 60, after=["m"], catch_up="latest")
    assert graph.tick() == "h@16:00"
    service.retry("m")
    assert graph.tick() == "m@13:40 h@14:00"
    assert ranges(service.slices("h", at("13:00"), at("16:00")).ranges["skipped"]) == [("15:00", "15:00")]
    assert Task("work", cron="0 * * * *", after=["m"]).catch_up == "all"


@on("sqlite")
def test_an_empty_window_waits_for_the_newest_slice_before_it(graph, service):
    graph.add("load", cron="0 14 * * *", max_attempts=1)
    graph.add("h", 60, after=["load"], start="14:00")
    graph.failures["load@14:00"] = 1
    assert graph.tick("16:00") == "load@14:00!"
    service.retry("load")
    assert graph.tick() == "load@14:00 h@15:00 h@16:00"


@on("sqlite")
def test_lookback_widens_the_inputs(graph):
    graph.thirds_and_hours(lookback=timedelta(minutes=90), m={"max_attempts": 1})
    graph.failures["m@13:40"] = 1
    assert graph.tick("16:00", of="h") == "h@16:00"


@pytest.mark.parametrize("how", ["give_up", "forget"])
def test_an_input_that_is_written_off_is_missing(graph, service, how):
    graph.thirds_and_hours(m={"max_attempts": 1} if how == "forget" else {})
    graph.failures["m@13:40"] = ALWAYS
    assert graph.tick("14:00", of="h") == ""
    assert service.forget("m") if how == "forget" else service.give_up("m", at("13:40"))
    assert graph.tick() == "h@14:00"
    assert graph.missing("h") == {"m": [("13:40", "13:40")]}


@on("sqlite")
def test_slices_outside_the_upstream_task_are_missing(graph):
    graph.add("m", 20, start="13:30", until=at("14:30"))
    graph.add("h", 60, after=["m"])
    graph.tick("14:00")
    assert graph.missing("h") == {"m": [("13:20", "13:20")]}
    graph.tick("15:00")
    assert graph.missing("h") == {"m": [("14:40", "15:00")]}


@on("sqlite")
@pytest.mark.parametrize("partial", [False, True])
def test_a_pause_holds_and_what_it_skipped_holds_unless_partial(graph, service, partial):
    graph.thirds_and_hours(partial=partial)
    graph.tick("13:20")
    service.pause("m")
    assert graph.tick("14:10") == ""
    assert graph.why("h") == [("upstream", "h", "14:00"), ("paused", "m", "13:40")]
    service.resume("m")
    if partial:
        assert graph.tick() == "h@14:00" and graph.missing("h") == {"m": [("13:40", "14:00")]}
    else:
        assert graph.tick() == "" and graph.why("h")[-1] == ("ended", "m", "13:40")
    service.backfill("m", at("13:40"), at("14:00"))
    assert graph.tick() == "m@13:40 m@14:00 h@14:00"
    assert graph.last("h").reason == ("refresh" if partial else "scheduled") and graph.missing("h") == {}


@on("sqlite")
def test_a_cancelled_upstream_task_is_kept_past_its_retention_and_so_never_becomes_unknown(graph, service):
    graph.thirds_and_hours(catch_up="latest")
    graph.tick("14:20")
    service.cancel("m")
    assert graph.tick("15:00") == "h@15:00" and graph.missing("h") == {"m": [("14:40", "15:00")]}
    graph.tick("15:00", day=20)
    assert graph.tick("16:00", day=20) == "h@16:00" and service.get("m").status == "cancelled"
    service.cancel("h")
    graph.tick("15:00", day=30)
    assert service.get("m") is None


def test_a_mistyped_upstream_id_shows_until_the_task_exists(graph, service, caplog):
    graph.add("h", 60, after=["m"])
    assert graph.why("h")[-1] == ("unknown_task", "m", None)
    assert service.status().unknown_upstreams == (("h", "m"),)
    with caplog.at_level(logging.WARNING):
        assert graph.tick("14:00") == ""
    assert "task 'h' is held: it is after 'm'" in caplog.text
    graph.add("m", 20)
    assert graph.tick() == "m@13:20 m@13:40 m@14:00 h@14:00"
    assert service.status().unknown_upstreams == ()


@on("sqlite")
def test_a_monthly_window_is_right_whatever_the_retention(make_service, clock):
    service, seen = make_service(clock=clock, retention=3600), []
    service.handler("day")(lambda run: 1 / (run.time_slice.day != 3))
    service.handler("month")(lambda run: seen.append(run.missing))
    service.schedule_task(at("00:00") - DAY, Task("day", id="day", interval=DAY, max_attempts=1)).run()
    service.schedule_task(clock.now(), Task("month", cron="0 0 1 * *", after=["day"])).run()
    for _ in range(33):
        clock.advance(DAY)
        service.tick()
    assert seen == []
    service.forget("day")
    service.tick()
    assert [[(part.first, part.count) for part in missing["day"]] for missing in seen] == [[(at("00:00", 3), 1)]]


@on("sqlite")
def test_a_deploy_changes_what_a_held_slice_waits_for(graph, service):
    graph.thirds_and_hours(m={"max_attempts": 1})
    graph.add("other", 60)
    graph.failures["m@13:40"] = 1
    assert graph.tick("14:00", of="h") == ""
    graph.add("h", 60, after=["other"])
    assert graph.tick() == "h@14:00"
    service.retry("m")
    assert graph.tick() == "m@13:40"


@on("sqlite")
def test_an_upstream_task_changes_its_schedule_in_mid_window(graph, service):
    graph.thirds_and_hours(m={"max_attempts": 1})
    graph.failures["m@13:20"] = 1
    graph.tick("13:25")
    graph.add("m", 30, start="13:25", max_attempts=1)
    assert graph.tick("14:00") == "m@13:30 m@14:00"
    service.retry("m")
    assert graph.tick() == "m@13:20 h@14:00" and graph.missing("h") == {}
    service.backfill("m", at("13:01"), at("13:30"))
    assert graph.tick() == "m@13:20 m@13:30 h@14:00"


@on("sqlite")
def test_a_held_slice_can_be_triggered_and_runs_again_when_its_input_comes(graph, service):
    graph.thirds_and_hours(m={"max_attempts": 1})
    graph.failures["m@13:40"] = 1
    graph.tick("14:00")
    assert service.trigger("h", time_slice=at("14:00")) == at("14:00")
    assert graph.tick() == "h@14:00"
    assert (graph.last("h").reason, graph.missing("h")) == ("triggered", {"m": [("13:40", "13:40")]})
    service.retry("m")
    assert graph.tick() == "m@13:40 h@14:00"
    with pytest.raises(ValueError, match="no owed, failed or held slice"):
        service.trigger("h", time_slice=at("14:00"))


@on("sqlite")
def test_a_release_outlives_the_node_that_should_have_delivered_it(graph, service, monkeypatch):
    graph.thirds_and_hours(m={"max_attempts": 1})
    graph.failures["m@13:40"] = 1
    graph.tick("14:00")
    service.retry("m")
    with monkeypatch.context() as patch:
        patch.setattr("taskservice.engine.claiming.claimer.deliver", lambda *_, **__: [])
        assert graph.tick() == "m@13:40"
    assert graph.tick("14:00:03") == "h@14:00"


def test_started_nodes_hand_a_chain_from_one_to_the_other(make_service):
    first, second, ran, done = make_service(), make_service(), [], threading.Event()
    first.handler("up")(lambda run: ran.append(("up", run.time_slice)))

    @second.handler("down")
    def down(run):
        ran.append(("down", run.time_slice))
        if sum(name == "down" for name, _ in ran) == 2:
            done.set()

    now = components(first).clock.now()
    first.schedule_task(now, Task("up", id="up", interval=1)).run()
    first.schedule_task(now, Task("down", interval=1, after=["up"])).run()
    second.start()
    wait_until(lambda: first.status().held_slices)
    first.start()
    assert done.wait(60)
    assert all(("up", slice) in ran[:index] for index, (name, slice) in enumerate(ran) if name == "down")


@on("sqlite")
def test_one_tick_on_the_real_clock_runs_every_level(make_service):
    service, ran = make_service(), []
    service.handler("work")(lambda run: ran.append((run.task.id, hhmm(run.time_slice))))
    start = components(service).clock.now() - timedelta(hours=3)
    for id, after in {"c": ["b"], "b": ["d"], "d": []}.items():
        service.schedule_task(
            start, Task("work", id=id, interval=3600, after=after, anchor=start - timedelta(minutes=30))
        ).run()
    assert service.tick() == 9 and ran[-1][0] == "c"
