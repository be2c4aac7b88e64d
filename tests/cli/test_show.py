"""`show` tells of the slices that did not succeed, however old they are."""

from datetime import UTC, datetime, timedelta

from taskservice import Task
from taskservice.testing import ManualClock
from tests.support import on

pytestmark = on("sqlite")


def test_a_failed_slice_keeps_its_cause_without_its_history_and_in_an_export(operator, make_service, tmp_path):
    then = datetime.now(UTC) - timedelta(days=30)
    node = make_service(clock=ManualClock(then))
    node.handler("bad")(lambda run: 1 / 0 if run.task.payload is None else None)
    node.schedule_task(then - timedelta(hours=1), Task("bad", id="t", interval=60, max_attempts=1)).run()
    node.tick()
    node.schedule_task(then, Task("bad", id="t", interval=60, max_attempts=1, payload="mended")).run()
    node.backfill("t", then - timedelta(hours=3), then - timedelta(hours=2))
    node.tick()
    operator("export", "tasks.jsonl", "--live")
    moved = f"sqlite:///{tmp_path}/moved.db"
    operator("import", "tasks.jsonl", "--url", moved)
    shown = operator("show", "t", "--url", moved).out
    assert "ZeroDivisionError: division by zero" in shown and "Traceback" not in shown


def test_show_names_skipped_slices(operator, make_service):
    clock = ManualClock(datetime(2020, 1, 1, tzinfo=UTC))
    node = make_service(clock=clock)
    node.schedule_task(clock.now(), Task("work", id="t", interval=60)).run()
    node.pause("t")
    clock.advance(150)
    node.resume("t")
    assert "skipped 2020-01-01T00:01:00Z to 2020-01-01T00:02:00Z (2 slices)" in " ".join(
        operator("show", "t").out.split()
    )
