import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from taskservice import HistoryEntry, Task, TaskService
from taskservice.demo import order, show
from taskservice.demo.audit import audit
from taskservice.demo.messages import Sighting
from taskservice.testing import ManualClock
from tests.support import at

ROOT = Path(__file__).parents[2]


def node_pids(output):
    pids = [int(pid) for pid in re.findall(r"pid (\d+)", output)]
    assert len(set(pids)) == 3
    return pids


def assert_passed(process):
    assert process.finish() == 0, process.output
    assert re.search(r"FAILED.*REPLAY", process.output, re.DOTALL)
    assert re.search(r"KILLED node (\w).*TAKEOVER from node \1", process.output, re.DOTALL)
    assert re.search(r"ran and succeeded +15  expected 15", process.output)
    killed, resumed = re.search(r"KILLED node (\w) [^\n]*'pack'.*RESUMED on node (\w)", process.output, re.S).groups()
    assert killed != resumed
    assert re.findall(r"node (\w) runs the step 'charge'", process.output) == [killed]
    assert re.search(r"WAITING.*reserve 1, charge 1, pack 2, notify 1.*charged once", process.output, re.DOTALL)
    assert re.search(r"HELD: 59 of.*failed list.*RELEASED.*found 60 of 60", process.output, re.DOTALL)
    assert not any(map(psutil.pid_exists, node_pids(process.output)))


def everything_in(service):
    listings = [service.tasks(which).items for which in ("live", "ended")]
    return [[state.id for state in states] for states in listings], service.counts(), service.status().nodes


def test_demos_pass_and_leave_their_stores_as_they_were(spawn, sqlite_url, postgresql_url, cassandra_url, tmp_path):
    """All at once, because a demo spends its time waiting. One runs from a wheel, with no --url."""
    subprocess.run(
        [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--no-index",
            "--no-build-isolation",
            "--target",
            "installed",
            ROOT,
        ],
        check=True,
    )
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = os.environ | {"TMPDIR": str(scratch), "PYTHONPATH": str(tmp_path / "installed")}
    where = [sys.executable, "-c", "import taskservice.demo; print(taskservice.demo.__file__)"]
    assert subprocess.check_output(where, env=environment, text=True).startswith(str(tmp_path))
    clock = ManualClock(datetime.now(UTC) - timedelta(days=30))
    with TaskService(sqlite_url, clock=clock, retention=timedelta(days=60)) as month_ago:
        month_ago.handler("demo")(lambda run: None)
        month_ago.enqueue(Task("demo", id="finished long ago")).run()
        assert month_ago.tick() == 1
    urls = sqlite_url, postgresql_url, cassandra_url
    with ExitStack() as stack:
        services = [stack.enter_context(TaskService(url)) for url in urls]
        for service in services:
            service.enqueue(Task("demo", id="due")).run()
        before = [everything_in(service) for service in services]
        demos = []
        for args in ([], *(["--url", url] for url in urls)):
            demos.append(spawn("demo", *args, env=environment))
            demos[-1].wait_for("Tasks:")
        for demo in demos:
            assert_passed(demo)
        assert [everything_in(service) for service in services] == before
    assert list(scratch.iterdir()) == []


def test_an_interrupted_demo_cleans_up(spawn, sqlite_url):
    demo = spawn("demo", "--url", sqlite_url)
    demo.wait_for("Tasks:")
    demo.popen.terminate()
    assert demo.finish() == 130
    assert not any(map(psutil.pid_exists, node_pids(demo.output)))
    with TaskService(sqlite_url) as service:
        assert everything_in(service) == ([[], []], {}, ())


def test_a_wrong_tally_fails_the_demo(cli, monkeypatch):
    monkeypatch.setattr(show, "_LETTERS", "")
    monkeypatch.setattr(show._Show, "narrate", lambda self, due: None)
    result = cli("demo", code=1)
    assert "0  expected 15  WRONG" in result.out and "the tally is wrong" in result.err


def test_a_store_in_memory_is_refused(cli):
    assert "cannot share" in cli("demo", "--url", "memory://", code=2).err


@pytest.mark.parametrize(
    ("steps", "end", "passes"),
    [
        ("reserve charge pack pack notify", "succeeded", True),
        ("reserve charge pack charge pack notify", "succeeded", False),
        ("reserve charge pack pack notify", "failed", False),
    ],
)
def test_an_order_passes_only_if_it_ends_and_was_charged_once(steps, end, passes):
    seen = [Sighting("stepped", "A", ONE, "order", step=step) for step in steps.split()]
    reports = iter([*seen, Sighting(end, "A", ONE, "order")])
    nodes = SimpleNamespace(next_sighting=lambda deadline: next(reports, None))
    with TaskService("memory://") as service:
        assert order.show_order(service, nodes, "order", "demo", lambda words, style: None) == passes


ONE, TWO = at("13:00:00"), at("13:00:02")
RUNS = [("A", ONE, 1, "failed"), ("B", ONE, 2, "succeeded"), ("A", TWO, 3, "lost"), ("C", TWO, 4, "succeeded")]
SEEN = [Sighting("ran", node, slice, "t", slice, 1, token) for node, slice, token, _ in RUNS]
SEEN.append(Sighting("hung", "A", TWO, "t", TWO, 1, 3))
LEDGER = [HistoryEntry(slice, outcome, slice, token=token) for _, slice, token, outcome in RUNS]


@pytest.mark.parametrize(
    ("seen", "ledger", "wrong"),
    [
        (SEEN, LEDGER, []),
        (SEEN, LEDGER[:3], ["slices that ran", "killed runs", "runs missing"]),
        (SEEN[:1] + SEEN[2:], LEDGER, ["slices that ran", "failed slices"]),
        ([*SEEN, SEEN[1]], LEDGER, ["runs missing"]),
        (SEEN, [*LEDGER, replace(LEDGER[1])], ["slices that succeeded twice"]),
        ([Sighting("ran", "A", at("12:59:59"), "t", ONE, 1, 1), *SEEN[1:]], LEDGER, ["runs that started early"]),
    ],
)
def test_the_audit_notices(seen, ledger, wrong):
    labels = [c.label for c in audit([("t", ONE), ("t", TWO)], seen, {"t": ledger}) if c.found != c.expected]
    assert len(labels) == len(wrong) and all(map(str.startswith, labels, wrong))
