"""Lists give errors in one line, totals, and the truth about what a filter found."""

from taskservice import Retry, Task
from taskservice.repository import paging
from tests.dashboard.support import turns
from tests.support import START, at, on

pytestmark = on("sqlite")


def test_failed_jobs_have_a_total_and_their_errors_in_one_line(service, operator):
    @service.handler("work")
    def work(run):
        raise ExceptionGroup("unhandled errors", [OSError("no column\n  ^")])

    service.enqueue_many([Task("work", retry=Retry(0))] * 3).run()
    service.tick()
    assert "3 failed jobs in all." in operator("list", "failed", "-n", 2).err
    assert operator("list", "failed", "--error", "OSError").out.count("OSError: no column (in ExceptionGroup)") == 3
    assert operator("list", "failed", "--error", "KeyError").err == "No failed jobs match.\n"


def test_a_filter_whose_first_page_is_empty_does_not_deny_its_matches(service, operator, monkeypatch):
    monkeypatch.setattr(paging, "_WALK", 2)
    monkeypatch.setattr(paging, "_MOST_SCANS", 1)
    service.enqueue_many(Task("rare" if n == 8 else "work", id=f"job-{n}") for n in range(9)).run()
    assert "No match so far" in operator("list", "waiting", "--handler", "rare").err
    assert "job-8" in operator("list", "waiting", "--handler", "rare", "--all").out


def test_a_prefix_points_to_a_task_that_has_ended(service, operator):
    service.schedule_task(START, Task("work", id="acme-import", interval=60)).run()
    service.cancel("acme-import")
    assert "'acme-import' matches, but has ended" in operator("list", "--prefix", "acme").err
    assert "has ended" not in operator("list", "--prefix", "globex").err


def test_show_has_the_error_of_an_old_failed_slice(service, clock, operator):
    service.handler("work")(lambda run: run.time_slice == at("13:02") and 1 / 0)
    service.schedule_task(START, Task("work", id="t", interval=60, max_attempts=1)).run()
    turns(service, clock, 60)
    assert "ZeroDivisionError" in operator("show", "t").out
