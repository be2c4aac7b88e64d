"""Mistakes in `after` and its kin get a clear error, and nothing is stored."""

import logging

import pytest

from taskservice import Task
from tests.support import on

pytestmark = on("sqlite")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after": "minutes"}, r"write after=\['minutes'\]"),
        ({"after": 7}, "must be a list"),
        ({"after": [7]}, "ids and stored tasks, not int"),
        ({"after": [""]}, "an id in after must be 1 to"),
        ({"after": [Task("work")]}, "has no id"),
        ({"id": "t", "after": ["t"]}, "after itself"),
        ({"interval": 60, "after": map(str, range(1001))}, "at most 1,000"),
        ({"after": map(str, range(10**9))}, "at most 10,000"),
        ({"interval": 60, "partial": True}, "partial applies only"),
        ({"after": ["a"], "refresh": False}, "refresh applies only"),
        ({"interval": 60, "after": ["a"], "refresh": "no"}, "True or False"),
        ({"delay": 5}, r"enqueue\(task, delay\)"),
        ({"deadline": 5}, "deadline applies only"),
        ({"interval": 60, "on_late": "page"}, "needs a deadline"),
        ({"interval": 60, "delay": 60, "deadline": 30}, "longer than delay"),
    ],
)
def test_a_task_refuses(options, message, url):
    with pytest.raises((TypeError, ValueError), match=message):
        Task("work", **options)


def test_a_cycle_is_refused_with_its_path(graph, service):
    graph.add("a", 60, after=["c"])
    graph.add("b", 60, after=["a"])
    with pytest.raises(ValueError, match=r"cycle.*('c' after 'b' after 'a' after 'c'|'b' after 'a' after 'c')"):
        graph.add("c", 60, after=["b"])
    assert service.get("c") is None


def test_declared_schedules_are_checked_together(service, make_service, clock):
    service.every(60, id="a", after=["b"])(lambda run: None)
    with pytest.raises(ValueError, match="cycle"):
        service.every(60, id="b", after=["a"])(lambda run: None)
    service.every(60, id="b")(print)
    service.tick()
    deployed = make_service(clock=clock)
    deployed.every(60, id="b", after=["a"])(lambda run: None)
    deployed.every(60, id="a")(lambda run: None)
    deployed.tick()
    assert (service.get("a").task.after, service.get("b").task.after) == ((), ("a",))


@pytest.mark.parametrize(
    ("after", "message"),
    [(["nobody"], "'nobody', which is unknown"), (["m"], "which is a recurring task"), (["second"], "cycle")],
)
def test_a_bad_job_keeps_its_whole_call_from_being_stored(graph, service, after, message):
    graph.add("m", 20)
    tasks = [Task("work", id="fine"), Task("work", id="first", after=after), Task("work", id="second", after=["first"])]
    with pytest.raises(ValueError, match=message):
        service.enqueue_many(tasks)
    assert service.get("fine") is None


def test_a_waiting_job_cannot_be_put_after_its_own_child(service):
    service.enqueue_many([Task("work", id="a"), Task("work", id="b", after=["a"]), Task("work", id="c", after=["b"])])
    with pytest.raises(ValueError, match="cycle"):
        service.enqueue(Task("work", id="a", after=["c"]))


def test_a_recurring_task_cannot_be_after_a_job(graph, service):
    service.enqueue(Task("work", id="job"))
    with pytest.raises(ValueError, match="which is a job"):
        graph.add("h", 60, after=["job"])


@pytest.mark.parametrize(
    ("upstream", "own", "warns"),
    [
        ({"minutes": 60}, {"cron": "0 0 * * *", "tz": "Asia/Kolkata"}, True),
        ({"minutes": 45}, {"minutes": 60}, True),
        ({"cron": "0 0 * * *", "tz": "America/Los_Angeles"}, {"cron": "0 0 * * *"}, True),
        ({"cron": "0 0 * * *", "tz": "Asia/Tokyo"}, {"minutes": 24 * 60}, True),
        ({"cron": "0 0 * * *", "tz": "Asia/Tokyo"}, {"cron": "0 12 * * *", "lookback": 27 * 3600}, False),
        ({"cron": "0 0 * * *", "tz": "Asia/Tokyo"}, {"cron": "0 15 * * *"}, False),
        ({"cron": "0 0 * * *", "tz": "Asia/Tokyo"}, {"minutes": 60}, False),
        ({"cron": "0 2 * * *", "tz": "Europe/Paris"}, {"cron": "0 9 * * *", "tz": "Europe/Berlin"}, False),
        ({"minutes": 60}, {"cron": "0 0 * * *", "tz": "Europe/Berlin"}, False),
        ({"cron": "0 2 * * *"}, {"cron": "0 9 * * *"}, False),
        ({"cron": "0 2 * * *"}, {"minutes": 60}, False),
    ],
)
@pytest.mark.parametrize("order", [("up", "down"), ("down", "up")], ids=" then ".join)
def test_windows_that_do_not_add_up_get_a_warning(graph, caplog, upstream, own, warns, order):
    options = {"up": upstream, "down": {"after": ["up"], **own}}
    with caplog.at_level(logging.WARNING):
        for id in order:
            graph.add(id, **options[id])
    assert caplog.text.count("do not add up") == warns
