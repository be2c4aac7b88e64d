"""What the passes of work with steps add to a node's counters."""

from prometheus_client import generate_latest

from taskservice import Retry, Task
from taskservice.metrics import Collector
from tests.metrics.support import metric
from tests.service.steps.support import DAY, run_for, start
from tests.support import START, on

pytestmark = on("sqlite")


def test_a_planned_wait_is_neither_a_failure_nor_lateness(service, clock):
    start(service, lambda run: (run.sleep("nap", DAY), run.receive("go")))
    service.schedule_task(START, Task("nap", id="task", cron="0 14 1 * *")).run()
    service.handler("nap")(lambda run: run.sleep("nap", DAY))
    run_for(service, clock, 3 * DAY)
    service.send("job", "go")
    service.tick()
    text = generate_latest(Collector(service)).decode()
    assert [metric(text, "runs_total", outcome=name) for name in ("succeeded", "snoozed", "failed")] == [2, 3, 0]
    assert metric(text, "lateness_seconds_sum") < 60


def test_a_step_that_will_be_tried_again_counts_as_a_failed_run(service):
    start(service, lambda run: run.step("bad", int, "x", retry=Retry(1, wait=DAY)))
    assert metric(generate_latest(Collector(service)).decode(), "runs_total", outcome="failed") == 1
