"""Takes the README's picture: `python -m tests.dashboard.screenshot [FILE]`. The default is docs/dashboard.png."""

import logging
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from taskservice import Task, TaskService
from taskservice.dashboard import create_app
from taskservice.testing import ManualClock
from tests.dashboard.support import served
from tests.servers.programs import CHROMIUM
from tests.support import at

_PICTURE = Path(__file__).parents[2] / "docs" / "dashboard.png"
_TENANTS = [f"usage/{name}" for name in ("acme", "globex", "initech", "umbrella")]
_START, _END = at("09:59"), at("13:42") + timedelta(seconds=20)


def fill(service: TaskService, clock: ManualClock) -> None:
    """A morning of billing, in which one tenant's import fails for good and holds what is after it."""
    chance = random.Random(1)

    @service.handler("work")
    def work(run):
        id, slice = run.task.id, run.time_slice
        if id == "usage/globex" and slice == at("13:25"):
            raise TimeoutError("the metering API did not answer in 30 s")
        if id == "exchange-rates" and at("13:16") <= slice <= at("13:19") and clock.now() < at("13:21"):
            raise ConnectionError("the rates service refused the connection")
        if run.attempt == 1 and chance.random() < 0.02:
            raise ConnectionResetError("connection reset by peer")

    for task in (
        *(Task("work", id=id, interval=300, max_attempts=3) for id in _TENANTS),
        Task("work", id="billing/rollup", interval=300, after=_TENANTS),
        Task("work", id="billing/invoices", cron="*/30 * * * *", after=["billing/rollup"]),
        Task("work", id="exchange-rates", interval=60),
        Task("work", id="search-index", interval=120),
        Task("work", id="expire-sessions", interval=600),
    ):
        service.schedule_task(_START, task).run()
    while clock.now() < _END:
        is_plotted = clock.now() > _END - timedelta(minutes=11)
        if is_plotted:
            service.enqueue_many([Task("work", queue="mail")] * chance.randint(4, 16)).run()
        late = chance.uniform(0.01, 0.06)
        clock.advance(late)
        service.tick()
        clock.advance((5 if is_plotted else 60) - late)
    service.tick()


@contextmanager
def dashboard() -> Iterator[str]:
    """The address of a dashboard on that store."""
    clock = ManualClock(_START)
    with TemporaryDirectory() as folder, TaskService(f"sqlite:///{folder}/tasks.db", clock=clock) as service:
        fill(service, clock)
        with served(create_app(service)) as address:
            yield address


def main(picture: Path) -> None:
    logging.disable(logging.ERROR)
    with dashboard() as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM.path())
        page = browser.new_page(viewport={"width": 1312, "height": 600})
        page.goto(address)
        page.locator(".verdict ul").wait_for()
        page.screenshot(path=picture, full_page=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else _PICTURE)
