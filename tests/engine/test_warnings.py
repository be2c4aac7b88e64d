"""What a node cannot do, or does without end, is said in the log and harms no one else."""

import logging

import pytest

from taskservice import StoreError, Task
from taskservice.model import schedule
from taskservice.repository.shared import edit_shared
from taskservice.service import components
from taskservice.timing.zones import UnknownZone
from tests.service.schedules.support import DAY
from tests.support import on


@pytest.fixture(autouse=True)
def warnings_are_captured(caplog):
    caplog.set_level(logging.WARNING)


def test_a_node_that_lacks_a_zone_leaves_the_task_to_others(service, make_service, clock, monkeypatch, caplog):
    def lacks_zone(*_):
        raise UnknownZone("unknown time zone 'Asia/Tokyo'")

    healthy, ran = make_service(clock=clock), []
    for node in (service, healthy):
        node.handler("work")(lambda run: ran.append(run.task.id))
    service.schedule_task(clock.now(), Task("work", id="t", cron="0 9 * * *", tz="Asia/Tokyo")).run()
    service.enqueue(Task("work", id="job"), delay=DAY).run()
    clock.advance(DAY)
    with monkeypatch.context() as patch:
        patch.setattr(schedule, "_search", lacks_zone)
        service.tick()
    assert ran == ["job"] and "cannot run task 't', and leaves it to others" in caplog.text and "Tokyo" in caplog.text
    assert healthy.tick() == 1 and healthy.get("t").status == "waiting"


@on("sqlite")
def test_work_that_no_live_node_can_run_gets_a_warning(service, make_service, clock, caplog):
    service.handler("mail")(print)
    service.tick()
    make_service(clock=clock).enqueue(Task("mial", id="j")).run()
    assert "no live node serves the queue 'default' with the handler 'mial', so task 'j' waits" in caplog.text
    clock.advance(DAY * 8)
    service.tick()
    assert "task 'j' has been due for" in caplog.text


@on("sqlite")
@pytest.mark.parametrize("max_attempts", [None, 50])
def test_a_slice_that_is_replayed_without_end_gets_one_warning(service, clock, caplog, max_attempts):
    service.handler("work")(lambda run: 1 / 0)
    service.schedule_task(clock.now(), Task("work", interval=60, max_attempts=max_attempts)).run()
    for _ in range(12):
        clock.advance(60)
        service.tick()
    assert caplog.text.count("set max_attempts") == (max_attempts is None)


@on("sqlite")
@pytest.mark.parametrize("what", ["shared value", "unique key"])
def test_a_write_that_always_loses_gives_up(service, monkeypatch, what):
    store = components(service).store
    service.enqueue(Task("work")).run()
    monkeypatch.setattr(store, "swap_shared", lambda writes: set())
    with pytest.raises(StoreError, match="lost to other writers"):
        if what == "unique key":
            service.enqueue(Task("work", unique_key="k")).run()
        else:
            edit_shared(store, "key", lambda value: b"new")


@on("sqlite")
def test_the_warning_names_the_stored_job_that_a_call_was_debounced_into(service, make_service, clock, caplog):
    service.handler("mail")(print)
    service.tick()
    task = Task("mial", unique_key="key", debounce=60)
    [id] = {make_service(clock=clock).enqueue(task).run().id for _ in range(2)}
    assert caplog.text.count(f"so task {id!r} waits") == 2
