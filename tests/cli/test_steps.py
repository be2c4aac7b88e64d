"""`steps`, `send` and `retry --from-step`."""

import pytest

from taskservice import Retry, Task
from tests.service.steps.support import DAY, start, statuses
from tests.support import on

pytestmark = on("sqlite")


def order(run):
    run.step("reserve", str, "\x1b[31m\u202e" + "x" * 1000)
    run.receive("shipped")
    run.sleep("settle", DAY)
    run.step("mail", int, "seven", retry=Retry(0))


@pytest.fixture
def node(operator, make_service):
    node = make_service()
    start(node, order)
    return node


def finish(node):
    node.send("job", "shipped")
    node.tick()
    node.trigger("job")
    node.tick()


def test_a_waiting_job_is_listed_and_is_no_trouble(operator, node):
    operator("send", "job", "other")
    table = operator("steps", "job").out
    assert "for the signal 'shipped'" in table and "1 unread signal: 1 of 'other'" in table
    assert table.replace("\n", "").isprintable() and len(table) < 800
    first = operator("steps", "job", "--json", "--limit", 1).json
    [second] = operator("steps", "job", "--json", "--page", first["next"]).json["items"]
    assert (len(first["items"][0]["result"]), second["signal"], second["due"]) == (1006, "shipped", None)
    shown = operator("show", "job", "--json").json
    assert (shown["due"], shown["waits_for"]) == (None, "signal")
    assert "waits for a signal  -" in operator("list", "waiting").out
    assert "All is well" in operator("status").out
    assert "does not end its wait for a signal" in operator("trigger", "job").out


def test_send_says_what_became_of_the_signal(operator, node):
    assert "was waiting for it" in operator("send", "job", "shipped", '{"n": 1}', "--key", "k").out
    assert "already been sent" in operator("send", "job", "shipped", "2", "--key", "k").out
    node.tick()
    assert node.steps("job").items[1].result == {"n": 1}
    assert "kept until it is read" in operator("send", "job", "shipped").out
    assert "Woke 'job'." in operator("trigger", "job").out
    node.tick()
    assert "has ended" in operator("send", "job", "shipped", code=1).err
    assert "ValueError: invalid literal" in operator("steps", "job", "--errors").out


def test_retry_from_a_step_asks_first(operator, node):
    assert "only one that has ended" in operator("retry", "job", "--from-step", "reserve", "-y", code=1).err
    finish(node)
    assert "forget 2 steps: 'settle', 'mail'?" in operator("retry", "job", "--from-step", "settle", code=2).err
    assert "'settle'" in operator("retry", "job", "--from-step", "setle", "-y", code=2).err
    assert len(statuses(node)) == 4
    assert "Forgot 2 steps" in operator("retry", "job", "--from-step", "settle", "-y").out
    assert list(statuses(node)) == ["reserve", "shipped"]


def test_a_job_that_runs_again_while_the_question_is_open_is_left(operator, node, monkeypatch):
    finish(node)
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("typer.confirm", lambda *_, **__: node.retry("job") and node.tick())
    assert "left alone" in operator("retry", "job", "--from-step", "reserve", code=1).err
    assert len(statuses(node)) == 4


def test_a_slice_has_its_own_steps(operator, node):
    node.handler("nap")(lambda run: run.sleep("nap", DAY))
    operator("schedule", "nap", "--id", "task", "--cron", "0 0 29 2 *")
    slice = node.trigger("task").isoformat()
    node.tick()
    assert "until" in operator("steps", "task", "--slice", slice).out
    assert "No steps" in operator("steps", "task", "--slice", "2020-01-01").err
    assert "All is well" in operator("status").out
    assert "only a job" in operator("send", "task", "go", code=2).err
    assert "use backfill" in operator("retry", "task", "--from-step", "nap", code=2).err


def test_cancelling_a_caller_counts_its_children(operator, node):
    start(node, lambda run: run.call("all", [Task("absent")] * 2), "caller")
    assert "also cancels 2 child jobs" in operator("cancel", "caller", code=2).err


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (("steps", "nobody"), 3, "nobody"),
        (("send", "nobody", "go"), 3, "nobody"),
        (("retry", "nobody", "--from-step", "a"), 3, "nobody"),
        (("steps", "job", "--slice", "now"), 2, "is a job"),
        (("send", "job", "go", "{"), 2, "VALUE is not JSON"),
        (("send", "job", ""), 2, "signal"),
        (("retry", "--all", "--from-step", "a"), 2, "for one job"),
        (("retry", "job", "--from-step", ""), 2, "--from-step"),
    ],
)
def test_bad_input(operator, node, args, code, message):
    assert message in operator(*args, code=code).err
