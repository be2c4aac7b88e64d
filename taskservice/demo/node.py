"""One node of the demo. It reads its orders from standard input, and stops when that closes."""

import logging
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from .. import Event, LeaseLost, Run, TaskService
from .messages import FATAL_STEP, HANDLER, LEASE, ORDER_HANDLER, SIGNAL, Orders, Sighting

_WORK_SECONDS = 0.3
_printing = threading.Lock()


def serve(orders: Orders) -> None:
    service = TaskService(orders.url, workers=1, lease=LEASE)

    def report(kind: Any, *about: Any) -> None:
        line = msgspec.json.encode(Sighting(kind, service.node, datetime.now(UTC), *about))
        with _printing:
            print(line.decode(), flush=True)

    @service.handler(HANDLER)
    def work(run: Run) -> None:
        about = run.task.id, run.time_slice, run.attempt, run.token
        report("ran", *about)
        mishap = run.task.payload.get(run.time_slice.isoformat())
        if mishap and _is_first(Path(orders.folder, mishap)):
            if mishap == "fail":
                raise ConnectionError("the payment gateway is down")
            report("hung", *about)
            threading.Event().wait()
        time.sleep(_WORK_SECONDS)

    @service.handler(ORDER_HANDLER)
    def fulfil(run: Run) -> None:
        about = run.task.id, run.time_slice, run.attempt, run.token
        report("ran", *about)

        def perform(step: str) -> None:
            report("stepped", *about, step)
            if step == FATAL_STEP and _is_first(Path(orders.folder, step)):
                report("hung", *about)
                threading.Event().wait()

        for step in ("reserve", "charge", FATAL_STEP):
            run.step(step, perform, step)
        run.receive(SIGNAL)
        run.step("notify", perform, "notify")

    def on_event(event: Event) -> None:
        if event.kind in ("succeeded", "failed", "snoozed"):
            kind = "lost" if isinstance(event.error, LeaseLost) else event.kind
            report(kind, event.task_id, event.time_slice, event.attempt, event.token)

    service.events.subscribe(on_event)
    service.start(queues=[orders.queue])
    report("ready")
    sys.stdin.read()
    service.shutdown(timeout=1)


def _is_first(marker: Path) -> bool:
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


if __name__ == "__main__":
    logging.disable()
    serve(msgspec.json.decode(sys.stdin.readline(), type=Orders))
