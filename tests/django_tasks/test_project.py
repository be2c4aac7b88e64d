"""examples/django_site, with the app `probe` added. Django's settings are global, so each test starts processes."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

import pytest
import sqlalchemy

from taskservice import TaskService
from tests.support import on, wait_until

ROOT = Path(__file__).resolve().parents[2]
HAS_TASKS = sys.version_info >= (3, 12) and int(version("django").partition(".")[0]) >= 6
needs_django_6 = pytest.mark.skipif(not HAS_TASKS, reason="Django 6 needs Python 3.12: run `make test-newest`")


class Project:
    def __init__(self, folder, url):
        self.folder = folder
        parts = sqlalchemy.make_url(url)
        self.database = {"NAME": parts.database, "TEST": {"NAME": str(folder / "test.db")}}
        if parts.get_backend_name() == "postgresql":
            self.database = {
                "ENGINE": "django.db.backends.postgresql",
                "OPTIONS": {"isolation_level": 2, "application_name": "a b&c", "server_side_binding": False},
                **{"NAME": parts.database, "USER": parts.username, "PASSWORD": parts.password or "p@ss/w:rd?"},
                **{"HOST": parts.host, "PORT": parts.port},
            }
        self.options = {}

    def start(self, *arguments):
        environment = os.environ | {
            "PYTHONPATH": str(ROOT),
            "DJANGO_SETTINGS_MODULE": "tests.django_tasks.probe.settings",
            "PROBE_DATABASE": json.dumps(self.database),
            "PROBE_OPTIONS": json.dumps(self.options),
            "TASKSERVICE_URL": "not the store",
        }
        command = [sys.executable, ROOT / "examples/django_site/manage.py", *arguments]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=environment, **output)

    def manage(self, *arguments, code=0):
        with self.start(*arguments) as process:
            try:
                output = process.communicate(timeout=120)[0]
            finally:
                process.kill()
        assert process.returncode == code, output
        return output

    @contextmanager
    def node(self, *options):
        with self.start("taskservice", "run", *options) as process:
            try:
                yield process
            finally:
                process.kill()


@needs_django_6
@on("sqlite", "postgresql")
def test_the_contract_holds_under_djangos_test_runner(url, tmp_path):
    output = Project(tmp_path, url).manage("test", "--noinput", "tests.django_tasks.probe.cases")
    assert "\nOK\n" in output
    with TaskService(url) as real:
        assert (real.jobs(status="completed").items, real.tasks().items) == ([], [])


@needs_django_6
@pytest.mark.parametrize("store", ["in memory", "elsewhere"])
def test_with_another_store_tasks_are_enqueued_on_commit(store, sqlite_url, tmp_path):
    project = Project(tmp_path, sqlite_url)
    if store == "in memory":
        project.database["TEST"] = {}
    else:
        project.options = {"url": f"sqlite:///{tmp_path / 'other.db'}", "Timeout": 20}
    assert "\nOK (skipped=" in project.manage("test", "tests.django_tasks.probe.cases.Transactions")
    assert (tmp_path / "other.db").exists() == (store == "elsewhere")


@needs_django_6
def test_jobs_in_a_store_that_may_be_real_outlast_a_test(sqlite_url, tmp_path):
    project = Project(tmp_path, sqlite_url)
    project.options = {"url": f"sqlite:///{tmp_path / 'other.db'}"}
    project.manage("test", "--noinput", "tests.django_tasks.probe.cases.LeavesAJobInTheDatabase.test_two")
    with TaskService(project.options["url"]) as other:
        assert len(other.jobs()) == 1


SUBSCRIBE = """
from django.core.management import call_command
from django.test import Client
from tests.django_tasks.probe.tasks import in_process, sleep_in_process

call_command("migrate")
client = Client(HTTP_HOST="localhost")
welcome = client.post("/subscribe/", {"email": " Ada@Example.com"}).json()["id"]
assert client.post("/subscribe/", {"email": "ada@example.com"}).status_code == 400
assert client.get(f"/welcome/{welcome}/").json() == {"status": "READY", "attempts": 0}
assert client.get("/welcome/nothing/").status_code == 404
print(welcome, in_process.enqueue().id, sleep_in_process.enqueue().id)
"""


@needs_django_6
@on("sqlite", "postgresql")
def test_the_example_runs_with_a_node(url, tmp_path):
    project = Project(tmp_path, url)
    welcome, apart, sleeper = project.manage("shell", "-v0", "-c", SUBSCRIBE).split()[-3:]
    with TaskService(url) as service, project.node("--workers", "2", "--backend=default") as node:

        def has_ended(id):
            assert node.poll() is None, node.stdout.read()
            return service.get(id).status not in ("waiting", "active")

        wait_until(lambda: all(map(has_ended, (welcome, apart, sleeper))))
        assert service.get(sleeper).result == "AFTER"
        assert service.get(welcome).result == "ada@example.com"
        pid, subscribers, attempt = service.get(apart).result
        assert (pid != node.pid, subscribers, attempt) == (True, 1, 1)
        service.trigger("newsletter.tasks.publish")
        wait_until(lambda: len(service.jobs("mail", "completed")) >= 2)
        node.terminate()
        output = node.communicate(timeout=60)[0]
    assert node.returncode == 0, output
    assert "To ada@example.com: welcome!" in output
    assert "To ada@example.com: this week's issue" in output


@needs_django_6
def test_a_node_refuses_bad_settings(sqlite_url, tmp_path):
    project = Project(tmp_path, sqlite_url)
    project.options = {"workers": 0}
    assert "taskservice.E001" in project.manage("taskservice", "run", code=1)


@pytest.mark.skipif(HAS_TASKS, reason="this is about older versions of Django")
def test_an_older_django_is_told_what_is_needed():
    with pytest.raises(ModuleNotFoundError, match="needs Django 6"):
        import taskservice.django  # noqa: F401
