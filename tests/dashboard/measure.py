"""Fill an empty store and time the pages: python -m tests.dashboard.measure URL TASKS"""

import logging
import statistics
import sys
import time
from datetime import timedelta

from taskservice import Task, TaskService
from taskservice.dashboard import create_app
from taskservice.testing import ManualClock
from tests.dashboard.support import client_for
from tests.support import START

PAGES = ["/", "/tasks", "/tasks?q=t0005", "/tasks?q=T0005", "/task?id=busy-1", "/queues", "/jobs", "/nodes", "/metrics"]


def fill(service, clock, count):
    """`count` recurring tasks and as many waiting jobs. Twenty tasks have a long history, with failures."""
    service.handler("work")(lambda run: run.attempt == 1 and run.time_slice.minute % 20 == 7 and 1 / 0)
    for n in range(20):
        service.schedule_task(START, Task("work", id=f"busy-{n}", interval=60)).run()
    clock.advance(timedelta(hours=2))
    service.tick()
    later = START + timedelta(days=1)
    stored = [service.schedule_task(later, Task("work", id=f"t{n:06}", interval=3600)) for n in range(count - 20)]
    service.enqueue_many((Task("work") for _ in range(count)), delay=timedelta(days=1)).run()
    for task in stored:
        task.run()


def milliseconds(client, path):
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


def main(url, count):
    logging.disable(logging.ERROR)
    clock = ManualClock(START)
    with TaskService(url, clock=clock) as service:
        if service.tasks() or service.counts():
            sys.exit("the store must be empty")
        fill(service, clock, int(count))
    with TaskService(url, clock=clock) as viewer, client_for(create_app(viewer)) as client:
        viewer.ping()
        for path in PAGES:
            first, *rest = (milliseconds(client, path) for _ in range(10))
            print(f"{path:20} first {first:6.0f} ms, then a median of {statistics.median(rest):5.0f} ms")


if __name__ == "__main__":
    main(*sys.argv[1:])
