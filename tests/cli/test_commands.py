import io
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from taskservice import Fail, Retry, Task, TaskService
from taskservice.testing import ManualClock
from tests.support import on, wait_until

NOON = datetime(2020, 3, 2, 12, tzinfo=UTC)


@pytest.fixture
def clock():
    """In the past, because the commands go by the real clock."""
    return ManualClock(NOON)


@pytest.fixture
def troubled(service, clock):
    """Two failed jobs, a failed slice of "strict" and an owed slice of "hourly"."""

    @service.handler("work")
    def work(run):
        if run.task.queue == "mail" or run.task.id == "dead":
            raise Fail("no such customer")
        if run.time_slice.hour == 14:
            raise ValueError("bad input\nsecond line")

    until = NOON + timedelta(hours=2)
    service.schedule_task(NOON, Task("work", id="hourly", interval=3600, until=until)).run()
    service.schedule_task(NOON, Task("work", id="strict", interval=3600, until=until, max_attempts=1)).run()
    service.enqueue_many([Task("work", id="dead"), Task("work", id="letter", queue="mail")]).run()
    clock.advance(timedelta(hours=2))
    service.tick()
    return service


def ids(result):
    return [item["id"] for item in result.json["items"]]


def test_finding_and_repairing_trouble(troubled, operator):
    text = operator("status").out
    assert all(part in text for part in ("1 owed slice", "1 failed slice", "2 failed jobs", "Unhealthy"))
    status = operator("status", "--json").json
    assert (status["owed_slices"], status["jobs"]["mail"]["failed"], status["health"]["ok"]) == (1, 1, False)
    assert "no node serves it" in operator("health", code=1).out
    assert ids(operator("list", "OWING", "--json")) == ["hourly", "strict"]
    assert "Fail: no such customer" in operator("list", "failed", "-q", "mail").out
    shown = operator("show", "hourly").out
    assert "2020-03-02T14:00:00Z, after 1 attempt" in shown and "Traceback" in shown
    assert "ValueError: bad input" in operator("history", "hourly").out
    assert "second line" in operator("history", "hourly", "--errors").out
    lines = operator("history", "hourly", "--json").json["items"]
    assert [(line["outcome"], line["lateness"]) for line in lines] == [("failed", 0), ("succeeded", 3600)]
    assert operator("history", "hourly", "--slice", "2020-03-02T13:00Z", "--json").json["items"] == lines[1:]

    assert "oldest owed is 2020-03-02T14:00:00Z" in operator("give-up", "hourly", "2020-03-02T13:00Z", code=1).err
    assert "replay by themselves" in operator("retry", "hourly", code=1).err
    operator("give-up", "hourly", "2020-03-02T14:00:00Z", "--yes")
    operator("forget", "strict", "-y")
    assert "1 task" in operator("forget", "--all", "--queue", "mail", "--yes").out
    assert "1 task" in operator("retry", "--all").out
    assert (troubled.get("letter"), troubled.get("dead").status) == (None, "waiting")
    assert "1 waiting job" in operator("clear", "--all", "--yes").out
    assert "All is well" in operator("status").out
    assert operator("health", "--json").json == {"ok": True, "problems": []}


@pytest.mark.parametrize(
    "command", ["enqueue", "enqueue --json", "enqueue --id j --replace", "schedule --id t --every 1h"]
)
def test_a_handler_that_the_running_node_lacks_gets_one_warning(operator, make_service, command):
    node = make_service()
    node.handler("mail")(lambda run: None)
    node.start()
    wait_until(lambda: node.status().nodes)

    [warning] = operator(*command.split(), "mial").err.splitlines()
    assert "no live node serves the queue 'default' with the handler 'mial'" in warning
    assert operator("enqueue", "mail").err == ""


def test_the_life_of_a_schedule(operator, make_service):
    service = make_service()
    options = "--id", "cpu", "--every", "1h30m", "--payload", '{"metric": "cpu"}', "--catch-up", "3"
    options += "--jitter", "10s", "--timeout", "PT1M", "--lookback", "1 day", "--max-attempts", 4, "--ordered"
    result = operator("schedule", "rollup", *options, "--start", "2100-01-01T00:01Z")
    assert "next slice 2100-01-01T01:30:00Z" in result.out and "No node has the handler 'rollup'" in result.err
    assert service.get("cpu").task == Task(
        "rollup",
        id="cpu",
        interval=5400,
        payload={"metric": "cpu"},
        catch_up=3,
        jitter=10,
        timeout=60,
        lookback=86400,
        max_attempts=4,
        ordered=True,
    )
    operator("schedule", "rollup", *options)
    assert "every 1h30m" in operator("list").out
    assert "no node is running" in operator("status").out
    assert "Paused" in operator("pause", "cpu").out
    assert "already" in operator("pause", "cpu").out
    assert operator("show", "cpu", "--json").json["paused"]
    assert "Resumed" in operator("resume", "cpu").out
    assert "not paused" in operator("resume", "cpu").out
    operator("backfill", "cpu", "2020-01-01T00:00Z", "2020-01-01T03:00Z")
    assert "Nothing to add" in operator("backfill", "cpu", "2020-01-01T00:00Z", "2020-01-01T03:00Z").out
    slice = operator("trigger", "cpu").out.split()[-1].rstrip(".")
    owed = service.get("cpu").owed
    # With a day's lookback, the windows of 18 slices touch those three hours.
    assert [span.count for span in owed] == [18, 1] and owed[1].first == datetime.fromisoformat(slice)
    operator("cancel", "cpu", "--yes")
    assert "already" in operator("cancel", "cpu").out
    for command in ("pause", "resume", "trigger"):
        assert "is cancelled" in operator(command, "cpu", code=1).err
    assert ids(operator("list", "ended", "--json")) == ["cpu"]


@on("sqlite")
def test_replacing_a_schedule(operator):
    cron = "schedule", "report", "--id", "r", "--cron", "0 9 * * *", "--tz", "asia/tokyo"
    state = operator(*cron, "--start", "2100-01-01 08:00", "--version", 2, "--json").json
    assert (state["task"]["tz"], state["next_slice"]) == ("Asia/Tokyo", "2100-01-01T00:00:00Z")
    hourly = "schedule", "report", "--id", "r", "--every", "1h"
    assert "--version 2" in operator(*hourly, code=2).err
    assert "Replace" in operator(*hourly, "--version", 2, code=2).err
    assert operator(*hourly, "--version", 2, "--yes", "--json").json["task"]["interval"] == 3600
    assert "belongs to a recurring task" in operator("enqueue", "report", "--id", "r", code=2).err


@on("sqlite")
def test_enqueue(operator, service, monkeypatch):
    Path("payload.json").write_text('{\r\n"to": "Zoë"}', encoding="utf-8-sig")
    options = "--payload", "@payload.json", "--unique-key", "k", "--retries", 1, "-q", "mail"
    state = operator("enqueue", "send", *options, "--at", "2100-01-01T09:00+01:00", "--json").json
    task = service.get(state["id"]).task
    assert (task.payload, task.retry, state["due"]) == ({"to": "Zoë"}, Retry(1), "2100-01-01T08:00:00Z")
    assert state["task"]["retry"]["times"] == 1
    assert "1 time; the wait starts at 10s" in operator("show", state["id"]).out
    assert "'mail' has work waiting, and no node" in operator("status").out
    assert "Nothing added" in operator("enqueue", "send", *options).out
    assert operator("enqueue", "send", *options, "--json").json is None

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"[1]")))
    before = datetime.now(UTC)
    operator("enqueue", "send", "--id", "j", "--in", "2h", "--payload", "@-")
    job = service.get("j")
    assert job.task.payload == [1] and before <= job.due - timedelta(hours=2) <= datetime.now(UTC)
    operator("cancel", "j", "-y")
    assert "until that is purged" in operator("enqueue", "send", "--id", "j", code=2).err


@on("sqlite", "postgresql", "mysql")
def test_paging(operator, service):
    service.enqueue_many(Task("work", id=f"{number:04}") for number in range(1003)).run()
    first = operator("list", "waiting", "-n", 2)
    token = first.err.split()[-1]
    assert ids(operator("list", "waiting", "-n", 2, "--page", token, "--json")) == ["0002", "0003"]
    expected = [f"{number:04}" for number in range(1003)]
    assert ids(operator("list", "waiting", "--all", "--json")) == expected
    assert [line.split()[0] for line in operator("list", "waiting", "--all").out.splitlines()] == ["ID", *expected]


@on("sqlite", "postgresql", "mysql")
def test_prune(operator, url):
    with TaskService(url) as old_code:
        old_code.every(3600, id="removed")(lambda run: None)
        old_code.tick()
    with TaskService(url, lease=600) as new_code:
        new_code.every(3600, id="kept")(lambda run: None)
        new_code.tick()
        assert "orphaned" in operator("list").out
        assert operator("prune", "--dry-run", "--json").json == ["removed"]
        assert "'removed'" in operator("prune", code=2).err
        assert "Pruned 'removed'" in operator("prune", "--yes").out
        assert ids(operator("list", "--json")) == ["kept"]
        assert new_code.node in operator("status").out


@on("sqlite")
@pytest.mark.parametrize(
    "command", ["cancel hourly", "give-up hourly 2020-03-02T14:00Z", "forget dead", "forget --all", "clear -q default"]
)
def test_what_destroys_asks_first(troubled, operator, monkeypatch, command):
    def answer(text, terminal):
        stream = io.StringIO(text)
        stream.isatty = lambda: terminal
        monkeypatch.setattr("sys.stdin", stream)

    def snapshot():
        return [troubled.get(id) for id in ("hourly", "strict", "dead", "waits")]

    troubled.enqueue(Task("work", id="waits")).run()
    before = snapshot()
    answer("y\n", terminal=False)
    assert "--yes" in operator(*command.split(), code=2).err
    for refusal in ("n\n", "\n", ""):
        answer(refusal, terminal=True)
        operator(*command.split(), code=1)
    assert snapshot() == before
    answer("Y\n", terminal=True)
    operator(*command.split())
    assert snapshot() != before


def test_cron_preview(cli):
    args = "cron", "30 2 * * *", "--tz", "europe/paris", "--after", "2031-03-29 00:00", "-n", 3
    preview = cli(*args, "--json").json
    assert preview["next"] == ["2031-03-29T02:30:00+01:00", "2031-03-30T03:30:00+02:00", "2031-03-31T02:30:00+02:00"]
    text = cli(*args).out
    assert "02:30" in preview["description"] and f"{preview['description']} (Europe/Paris)" in text
    assert "Sun 2031-03-30 03:30:00+02:00  2031-03-30T01:30:00Z" in text
    assert "never matches after" in cli("cron", "0 0 0 1 1 * 2001").out
    assert "in quotes" in cli("cron", "0", "9", "a.txt", "b.txt", code=2).err


def test_cron_from_another_scheduler(cli):
    converted = cli("cron", "--from", "Quartz", "0 10 10 ? * 2-6")
    assert converted.out.startswith("Write it as: 10 10 * * mon-fri\nAt 10:10 on Monday through Friday")
    assert converted.err == ""
    assert cli("cron", "--from", "aws", "cron(0 8 1 * ? *)", "--json").json["expression"] == "0 8 1 * *"
    assert cli("cron", "0 10 10 ? * 2-6").err.count("In Quartz") == 1
    assert cli("schedule", "h", "--cron", "7 7 7 ? * 2", "--url", "sqlite:///cron.db").err.count("In Quartz") == 1
