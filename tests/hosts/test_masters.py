"""`start()` at import in a server that forks either works, or stops the server at boot and says what to do."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest

from tests.hosts.support import python
from tests.support import on, wait_until

pytestmark = on("sqlite")

PATCH = "from gevent import monkey; monkey.patch_all()\n"
APP = """
import os
from taskservice import Task, TaskService

service = TaskService()
service.handler("work")(lambda run: os.getpid())

def start():
    service.start()
    os.write(1, b"node in %d.\\n" % os.getpid())

def app(environ, start_response):
    job = service.enqueue(Task("work")).run()
    body = b"%d" % service.outcome(job.id).run().result
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]

"""
AT_IMPORT = APP + "start()"
AFTER_FORK = APP + "import uwsgidecorators; uwsgidecorators.postfork(start)"


@contextmanager
def serving(folder, url, source, command):
    (folder / "web.py").write_text(source)
    server, *options = command.split()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"fd://{listener.fileno()}"
        if server == "uwsgi":
            args = ["-c", "import pyuwsgi; pyuwsgi.run()", "--http-socket", address, "--module", "web:app"]
        else:
            args = ["-m", "gunicorn", "--no-control-socket", "-b", address, "web:app"]
        with python(folder, url, *args, *options, pass_fds=[listener.fileno()]) as process:
            yield process, listener.getsockname()


@pytest.mark.parametrize(
    ("source", "command", "advice"),
    [
        (AT_IMPORT, "uwsgi --master", "lazy-apps = true"),
        (AT_IMPORT, "uwsgi --processes 2", "lazy-apps = true"),
        (PATCH + AT_IMPORT, "gunicorn --preload -k gevent", "post_worker_init"),
    ],
    ids=["uwsgi's master", "uwsgi without a master", "gunicorn and gevent"],
)
def test_a_server_that_would_fork_a_node_stops_at_boot(tmp_path, url, source, command, advice):
    with serving(tmp_path, url, source, command) as (server, _):
        assert server.wait(60) == 1
    output = (tmp_path / "output").read_text()
    assert advice in output and "node in" not in output


@pytest.mark.parametrize(
    ("source", "command", "nodes"),
    [
        (AT_IMPORT, "uwsgi --master --processes 2 --lazy-apps", 2),
        (AFTER_FORK, "uwsgi --master --processes 2", 2),
        (AT_IMPORT, "uwsgi", 1),
        (PATCH + AT_IMPORT, "gunicorn -k gevent -w 2", 2),
    ],
    ids=["lazy-apps", "postfork", "uwsgi in one process", "gunicorn without preload"],
)
def test_each_worker_is_a_node_if_it_starts_after_the_fork(tmp_path, url, source, command, nodes):
    with serving(tmp_path, url, source, command) as (server, address):

        def ask(_):
            connection = HTTPConnection(*address, timeout=60)
            connection.request("GET", "/")
            return int(connection.getresponse().read())

        wait_until(lambda: (tmp_path / "output").read_text().count("node in") == nodes or server.poll())
        assert server.poll() is None
        with ThreadPoolExecutor(4) as clients:
            runners = set(clients.map(ask, range(8)))
        output = (tmp_path / "output").read_text()
    assert all(f"node in {pid}." in output for pid in runners) and "Traceback" not in output
