"""The commands for pipelines, queues, and many tasks at once."""

from datetime import UTC, datetime, timedelta

import pytest

from taskservice import Retry, Task
from taskservice.cli.wording import moment
from taskservice.model import edits
from tests.support import on, wait_until

sqlite = on("sqlite")
HOUR = timedelta(hours=1)
NOON = datetime(2020, 5, 5, 12, tzinfo=UTC)
ONE, TWO = moment(NOON + HOUR), moment(NOON + 2 * HOUR)


@pytest.fixture
def node(make_service):
    """Two tenants whose thirds of an hour, and hours, have run from noon to two. One third of "b" has failed."""
    node = make_service()
    node.handler("work")(lambda run: 1 / ((run.task.id, run.time_slice) != ("b-thirds", NOON + HOUR)))
    for tenant in "ab":
        options = {"group": tenant, "until": NOON + 2 * HOUR, "max_attempts": 1}
        node.schedule_task(NOON, Task("work", id=f"{tenant}-thirds", interval=1200, **options))
        node.schedule_task(
            NOON, Task("work", id=f"{tenant}-hours", interval=HOUR, after=[f"{tenant}-thirds"], **options)
        )
    node.tick()
    return node


def test_explain_and_slices(operator, node):
    lines = operator("explain", "b-hours").out.splitlines()
    assert "waits for 1 slice of 'b-thirds'" in lines[0] and "ZeroDivisionError" in lines[-1]
    assert operator("explain", "b-hours", "--slice", TWO, "--json").json["reasons"][0]["kind"] == "ended"
    assert "is complete" in operator("slices", "a-hours", moment(NOON), TWO).out
    report = operator(
        "slices", "b-hours", "2020-05-05 14:00", "2020-05-05 16:00", "--tz", "Europe/Oslo", "--json", code=1
    )
    assert {name: parts[0]["first"] for name, parts in report.json["ranges"].items()} == {"held": ONE, "succeeded": TWO}
    assert "1 held slice" in operator("status").out and "held" in operator("show", "b-hours").out
    operator("trigger", "b-hours", "--slice", ONE)
    assert node.tick() == 1


@sqlite
def test_a_backfill_says_what_will_run_and_can_be_taken_back(operator, node):
    period = moment(NOON + HOUR / 3), TWO
    assert operator("backfill", "a-thirds", *period, "--dry-run", "--json").json == {"a-thirds": 6, "a-hours": 2}
    assert "8 slices of 2 tasks would run" in operator("backfill", "a-thirds", *period, "--dry-run").out
    assert node.tick() == 0
    assert "8 slices of 2 tasks will run" in operator("backfill", "a-thirds", *period).out
    operator("give-up", "a-thirds", ONE, TWO, "--yes")
    assert node.tick() == 3
    operator("give-up", "a-thirds", ONE, TWO, "--yes", code=1)


@sqlite
def test_a_backfill_of_many_tasks_includes_completed_ones_and_starts_upstream(operator, node, monkeypatch):
    order, backfill = [], edits.backfill
    monkeypatch.setattr(edits, "backfill", lambda record, *rest: order.append(record.id) or backfill(record, *rest))
    period = moment(NOON + HOUR / 2), moment(NOON + HOUR * 1.1)
    assert "5 slices of 2 tasks will run" in operator("backfill", "--group", "b", *period).out
    assert order[-2:] == ["b-thirds", "b-hours"]
    assert node.tick() == 4  # the failed third fails again, and its hour stays held


@sqlite
def test_many_tasks_at_once(operator, make_service):
    node = make_service()
    node.handler("work")(lambda run: None)
    for id, group in {"x-1": "one", "x-2": "two", "y-1": "one"}.items():
        node.schedule_task(datetime.now(UTC), Task("work", id=id, interval=HOUR, group=group))
    node.enqueue(Task("work", id="job", group="one"), delay=HOUR).run()
    assert "Paused 2 recurring tasks and 1 waiting job" in operator("pause", "--group", "one").out
    assert "Resumed 1 recurring task" in operator("resume", "--prefix", "x-").out
    assert [node.get(id).paused for id in ("x-1", "x-2", "y-1", "job")] == [False, False, True, True]
    assert "4 slices of 2 tasks will run" in operator("backfill", "--prefix", "x-", ONE, TWO).out
    assert node.tick() == 4
    assert "Cancel 1 recurring task" in operator("cancel", "--group", "one", "--prefix", "y", code=2).err
    operator("cancel", "--group", "one", "--yes")
    assert [state.id for state in node.tasks()] == ["x-2"] and not node.jobs()
    assert "matches" in operator("pause", "--group", "one", code=1).err
    for mistake in (["--prefix", ""], ["x-2", "--group", "two"], []):
        operator("cancel", *mistake, "--yes", code=2)


@sqlite
def test_jobs_are_listed_retried_and_cleared_by_filter(operator, make_service):
    node = make_service()
    node.handler("work")(lambda run: {}["key"] if run.task.payload else 1 / 0)
    node.enqueue_many(Task("work", id=f"j{n}", payload=n, group=f"g{n}", retry=Retry(0)) for n in range(3))
    node.tick()
    assert [item["id"] for item in operator("list", "failed", "--error", "KeyError", "--json").json["items"]] == [
        "j1",
        "j2",
    ]
    assert "1 failed job" in operator("forget", "--all", "--group", "g2", code=2).err
    assert "2 tasks" in operator("retry", "--all", "--error", "KeyError", "--handler", "work").out
    assert "Cancelled 1 waiting job" in operator("clear", "--all", "--group", "g1", "--yes").out


@sqlite
def test_a_queue_is_paused_and_resumed(operator):
    operator("enqueue", "work", "--queue", "mail")
    assert "did you mean 'mail'" in operator("pause-queue", "mial", code=2).err.lower()
    assert "Paused the queue 'mail' until" in operator("pause-queue", "mail", "--until", "in 1h").out
    assert "queue 'mail' is paused until" in operator("status").out
    assert "Resumed" in operator("resume-queue", "mail").out and "not paused" in operator("resume-queue", "mail").out


@sqlite
def test_the_new_options_of_schedule_and_enqueue(operator):
    common = "--priority", 5, "--group", "g", "--json"
    options = "--partial", "--no-refresh", "--delay", "5m", "--deadline", "1h", "--on-late", "page", "--retries", 2
    result = operator(
        "schedule", "work", "--id", "t", "--every", "1h", "--after", "a", "--after", "b", *options, *common
    )
    wanted = {"after": ["a", "b"], "partial": True, "refresh": False, "delay": 300, "deadline": 3600, "on_late": "page"}
    assert result.json["task"].items() >= (wanted | {"priority": 5, "group": "g"}).items()
    assert "No recurring task has the id 'a'" in result.err and "is after 'a'" in operator("status").out
    assert all(word in operator("show", "t").out for word in ("deadline", "on late", "priority", "a, b"))
    operator("enqueue", "work", "--id", "parent")
    assert operator("enqueue", "work", "--after", "parent", "--expires", "1m", *common).json["task"]["expires"] == 60
    assert operator("enqueue", "work", "--unique-key", "k", "--debounce", "5s", "--json").json["task"]["debounce"] == 5
    operator("cancel", "parent", "--yes")
    assert "--replace" in operator("enqueue", "work", "--id", "parent", code=2).err
    assert operator("enqueue", "work", "--id", "parent", "--replace", "--json").json["status"] == "waiting"


@sqlite
def test_a_running_job_shows_its_progress_and_is_cancelled_only_on_request(operator, make_service):
    node, seen = make_service(), []

    @node.handler("work")
    def work(run):
        run.progress(1, 4, "reading")
        seen.append(wait_until(lambda: "1 of 4: reading" in operator("show", "j").out))
        seen.append("--running" in operator("cancel", "j", "--yes", code=1).err)
        operator("cancel", "j", "--running", "--yes")

    node.enqueue(Task("work", id="j"))
    node.tick()
    assert seen == [True, True] and node.get("j").status == "cancelled"


@sqlite
def test_one_slice_is_retried(operator, node):
    assert "is not a failed slice" in operator("retry", "b-thirds", "--slice", TWO, code=1).err
    operator("retry", "--all", "--slice", ONE, code=2)
    assert f"Retrying the slice {ONE}" in operator("retry", "b-thirds", "--slice", ONE).out
    assert node.tick() == 1


@sqlite
def test_forgetting_and_backfilling_name_what_follows_downstream(operator, node):
    question = operator("forget", "b-thirds", code=2).err
    assert "Downstream, 'b-hours': 1 slice, 2020-05-05 13:00:00 UTC; releases 1 held slice." in question
    assert "without waiting for the input" in operator("forget", "b-thirds", "--yes").out and node.tick() == 1
    node.pause_queue("default")
    assert "will wait until its queue is resumed" in operator("backfill", "a-thirds", ONE, ONE, "--dry-run").out


@sqlite
def test_a_trigger_of_held_work_exits_with_1(operator):
    operator("enqueue", "work", "--id", "parent", "--in", "1h")
    operator("enqueue", "work", "--id", "child", "--after", "parent")
    assert "waits for job 'parent'" in operator("trigger", "child", code=1).err
    assert "no live node" in operator("trigger", "parent").err
    operator("pause-queue", "default")
    assert "'default' is paused" in operator("trigger", "parent", code=1).err


@sqlite
def test_a_failed_job_is_retried_with_another_payload(operator, make_service):
    node = make_service()
    node.handler("divide")(lambda run: 6 // run.task.payload)
    node.enqueue(Task("divide", id="job", payload=0, retry=Retry(0))).run()
    node.tick()
    assert "--yes" in operator("retry", "job", "--payload", 2, code=2).err
    operator("retry", "job", "--payload", 2, "--yes")
    assert node.tick() == 1 and node.get("job").result == 3
    assert "not a failed job" in operator("retry", "job", "--payload", 3, "--yes", code=1).err


@sqlite
def test_pausing_a_running_job_says_that_it_goes_on(operator, make_service):
    node = make_service()
    node.handler("work")(lambda run: operator("pause", "job").out)
    node.enqueue(Task("work", id="job")).run()
    node.tick()
    assert "Its run in progress goes on" in node.get("job").result
