"""examples/billing, used as its files say."""

import os
import subprocess
import sys

from taskservice import Task, TaskService
from tests.docs.pages import ROOT, run_python

PROJECT = ROOT / "examples/billing"


def test_its_own_tests_pass():
    assert "4 passed" in run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", ".", folder=PROJECT)


def test_the_command_line_runs_its_factory_with_settings_from_the_environment(sqlite_url):
    settings = {"BILLING_DATABASE_URL": sqlite_url, "BILLING_KEEP_INVOICES_DAYS": "7"}
    command = [sys.executable, "-m", "taskservice", "run", "billing.app:create_service"]
    with subprocess.Popen(command, cwd=PROJECT, env=os.environ | settings) as node, TaskService(sqlite_url) as service:
        try:
            mail = Task("billing.mail.send_invoice", queue="mail", payload={"address": "a@b", "month": "2031-05"})
            assert service.outcome(service.enqueue(mail).run().id).run().status == "completed"
            assert service.get("purge").task.payload == {"days": 7}
        finally:
            node.terminate()
    assert node.returncode == 0
