"""A command that asks first acts only on what its question counted."""

import pytest

from taskservice import Retry, Task
from tests.support import on

pytestmark = on("sqlite")


@pytest.fixture
def node(operator, make_service):
    node = make_service()
    node.handler("bad")(lambda run: 1 / 0)
    return node


@pytest.fixture
def answer(monkeypatch):
    """Says yes at the prompt, after calling `meanwhile`. Returns the list that the question is put in."""

    def answer(meanwhile):
        questions = []

        def confirm(question, err):
            questions.append(question)
            meanwhile()
            return True

        monkeypatch.setattr("sys.stdin.isatty", lambda: True)
        monkeypatch.setattr("typer.confirm", confirm)
        return questions

    return answer


@pytest.mark.parametrize(
    ("command", "status", "question"),
    [
        ("forget --all", "failed", "Forget 3 failed jobs in all queues?"),
        ("clear --queue default", "waiting", "Cancel 3 waiting jobs in the queue 'default'?"),
        ("cancel --group g", "waiting", "Cancel 3 waiting jobs?"),
    ],
)
def test_jobs_that_come_while_the_prompt_is_open_are_kept(operator, node, answer, command, status, question):
    def add(count):
        node.enqueue_many(Task("bad", group="g", retry=Retry(0)) for _ in range(count)).run()
        if status == "failed":
            node.tick()

    add(3)
    questions = answer(lambda: add(40))
    assert " 3 " in operator(*command.split()).out
    assert questions == [question] and node.counts()["default"][status] == 40


@pytest.mark.parametrize("command", ["forget", "cancel"])
def test_a_parent_is_ended_only_with_the_dependents_that_were_counted(operator, node, answer, command):
    node.enqueue(Task("bad", id="parent", retry=Retry(0))).run()
    if command == "forget":
        node.tick()
    node.enqueue(Task("bad", id="child", queue="mail", after=["parent"])).run()
    questions = answer(lambda: node.enqueue(Task("bad", id="new", queue="audit", after=["child"])).run())
    assert "left alone" in operator(command, "parent", code=1).err
    assert node.get("child").status == "waiting"
    assert "That also cancelled 2 dependent jobs" in operator(command, "parent").out
    assert [question.partition("? This also cancels ")[2] for question in questions] == [
        "1 dependent job: 1 in the queue 'mail'.",
        "2 dependent jobs: 1 in the queue 'audit', 1 in the queue 'mail'.",
    ]
    assert node.get("new").status == "cancelled"


def test_retry_and_backfill_warn_when_no_node_is_left(operator, node, clock):
    node.enqueue(Task("bad", retry=Retry(0))).run()
    node.schedule_task(clock.now(), Task("bad", id="hourly", interval=3600)).run()
    node.tick()
    node.shutdown()
    clock.advance(7200)
    assert "No live node serves the queue 'default'" in operator("retry", "--all").err
    assert "No live node serves the queue 'default'" in operator("backfill", "hourly", "2000-01-01", "--dry-run").err


def test_retry_and_resume_warn_of_a_paused_queue(operator, node):
    node.enqueue_many([Task("bad", id=id, retry=Retry(0)) for id in "ab"]).run()
    node.tick()
    node.pause_queue("default")
    retried = operator("retry", "--all")
    assert "Retrying 2 tasks." in retried.out
    assert "2 tasks will wait until the queue 'default' is resumed." in retried.err
    node.pause("a")
    assert "the queue 'default' is paused" in operator("resume", "a").err
