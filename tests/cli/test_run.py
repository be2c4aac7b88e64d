import json
import re
import signal
import socket
import sys
from datetime import UTC, datetime
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from taskservice import Task
from tests.support import on, wait_until

APP = """
import pathlib, threading, time
from taskservice import TaskService

service = TaskService()
service.queue("mail")

@service.handler("gated")
def gated(run):
    threading.Thread(target=wait, daemon=False).start()
    print("inside the handler", flush=True)
    wait()

def wait():
    while not pathlib.Path("gate").exists():
        time.sleep(0.02)

@service.handler("quick")
def quick(run):
    if run.task.payload:
        raise RuntimeError(run.task.payload)
"""


@pytest.fixture
def node(spawn, url):
    Path("app.py").write_text(APP)
    return lambda *args: spawn("run", "app:service", "--url", url, *args)


@pytest.fixture
def client(make_service):
    return make_service()


@pytest.mark.parametrize(("url", "stop"), [("sqlite", signal.SIGINT), ("cassandra", signal.SIGTERM)], indirect=["url"])
def test_a_signal_drains(node, client, url, stop):
    client.enqueue(Task("gated", id="first")).run()
    process = node()
    process.wait_for("inside the handler")
    process.popen.send_signal(stop)
    process.wait_for("draining")
    client.enqueue(Task("quick", id="second")).run()
    Path("gate").touch()
    assert process.finish() == 0
    assert (client.get("first").status, client.get("second").status) == ("completed", "waiting")
    assert client.status().nodes == ()
    assert f"started on {client.status().store}" in process.output


@on("sqlite")
@pytest.mark.parametrize(("args", "cause"), [((), "a second signal"), (("--drain-timeout", "200ms"), "drain timeout")])
def test_a_hung_handler_cannot_hold_a_forced_stop(node, client, args, cause):
    client.enqueue(Task("gated", id="hung")).run()
    process = node(*args)
    process.wait_for("inside the handler")
    process.popen.terminate()
    process.wait_for("draining")
    if not args:
        process.popen.terminate()
    assert process.finish() == 1
    assert cause in process.output
    assert client.get("hung").status in ("active", "waiting")


@on("sqlite")
def test_queues_logs_and_metrics(node, client):
    client.enqueue(Task("quick", id="other")).run()
    task = Task("quick", id="a\x1b[2Jb", queue="mail", payload="\x1b]0;title\x07\nforged")
    client.schedule_task(datetime(2020, 1, 1, tzinfo=UTC), task).run()
    process = node("--queue", "mail", "--metrics-port", 0, "--drain-timeout", 0)
    process.wait_for("RuntimeError")
    address = re.search(r"http://127\.0\.0\.1:\d+/metrics", process.output)[0]
    wait_until(lambda: b'outcome="failed"' in build_opener(ProxyHandler({})).open(address).read())
    name = client.status().nodes[0].name
    process.popen.terminate()
    assert process.finish() == 0
    assert rf"ERROR [node={name} task='a\x1b[2Jb' slice=2020-01-01T00:00:00Z]" in process.output
    assert "\x1b" not in process.output and "\nforged" not in process.output
    assert "for one machine only" in process.output
    assert client.get("other").status == "waiting"


@on("sqlite")
def test_json_logs_and_a_number_of_workers(node, client):
    client.enqueue(Task("quick", id="j", payload="two\nlines")).run()
    process = node("--log-format", "JSON", "--workers", 3)
    process.wait_for("RuntimeError")
    assert wait_until(lambda: client.status().nodes)[0].workers == 3
    process.popen.terminate()
    assert process.finish() == 0
    (failure,) = (line for line in map(json.loads, process.output.splitlines()) if line["level"] == "ERROR")
    assert [failure[name] for name in ("task", "handler", "queue", "attempt")] == ["j", "quick", "default", 1]
    assert failure["exception"].endswith("RuntimeError: two\nlines") and failure["time_slice"].endswith("Z")


@on("sqlite")
def test_reload_starts_the_node_again_even_after_a_syntax_error(node, client):
    process = node("--reload")
    wait_until(lambda: client.status().nodes)
    Path("app.py").write_text("def broken(")
    process.wait_for("SyntaxError")
    Path("app.py").write_text(APP + "\nservice.handler('added')(print)\n")
    wait_until(lambda: any("added" in each.handlers for each in client.status().nodes))
    process.popen.terminate()
    assert process.finish() == 0 and not client.status().nodes


@on("sqlite")
def test_a_taken_metrics_port_is_named(node):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        process = node("--metrics-port", port)
        assert process.finish() == 2
    assert str(port) in process.output and "Traceback" not in process.output


def test_the_node_ends_when_the_application_shuts_it_down(spawn):
    Path("jobs").mkdir()
    Path("jobs/once.py").write_text(
        "from taskservice import Task, TaskService\n"
        "service = TaskService('memory://')\n"
        "service.handler('stop')(lambda run: service.shutdown())\n"
        "service.enqueue(Task('stop')).run()\n"
    )
    assert spawn("run", "jobs/once.py").finish() == 0


SERVICE = "from taskservice import TaskService\ntasks = TaskService('memory://')\nnumber = 1\n"


@pytest.mark.parametrize(
    ("source", "args", "message"),
    [
        ("", ["nowhere.at_all:service"], "there is no module 'nowhere.at_all'"),
        ("", [":service"], "name a module"),
        ("", ["../up.py"], "name a module"),
        ("", ["mistaken"], "it defines no TaskService"),
        (SERVICE, ["mistaken:service"], "try mistaken:tasks"),
        (SERVICE, ["mistaken:number"], "not a TaskService"),
        ("def make(): pass", ["mistaken:make"], "make() returned a NoneType"),
        ("def make(url): pass", ["mistaken:make"], "calling make() raised TypeError"),
        (SERVICE, ["mistaken:tasks", "--url", "sqlite:///other.db"], "--url cannot apply"),
        (SERVICE, ["mistaken:tasks", "--drain-timeout", "soon"], "not a duration"),
        ("\nimport not_installed", ["mistaken"], "mistaken.py:2"),
        ("def broken(:", ["mistaken"], "SyntaxError"),
        ("import taskservice\ntaskservice.TaskService('cassandra://u:hunter2@/9')", ["mistaken"], "keyspace"),
    ],
)
def test_mistakes_in_the_target(cli, monkeypatch, source, args, message):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setenv("TASKSERVICE_URL", "memory://")
    Path("mistaken.py").write_text(source)
    try:
        error = cli("run", *args, code=2).err
    finally:
        sys.modules.pop("mistaken", None)
    assert message in error and "hunter2" not in error
