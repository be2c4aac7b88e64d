"""A job's steps in headless Chromium."""

import pytest
from playwright.sync_api import expect

from taskservice import Retry, Task
from tests.dashboard.browsing import browser, page, press, site
from tests.service.steps.support import DAY, run_for, start
from tests.support import on

pytestmark = on("sqlite")
__all__ = ["browser", "page", "site"]


def order(run):
    run.step("reserve", dict, {"note": "<script>alert(1)</script>" * 50})
    run.sleep("cool-off", DAY)
    run.call("pack", [Task("pack", payload=number, retry=Retry(0)) for number in range(5)], return_exceptions=True)
    run.receive("shipped", timeout=3 * DAY)


@pytest.mark.parametrize("width", [1280, 375])
def test_steps_fit_the_screen_and_a_signal_ends_the_wait(service, clock, page, width):
    service.handler("pack")(lambda run: 1 / run.task.payload)
    start(service, order)
    run_for(service, clock, 2 * DAY)
    page.set_viewport_size({"width": width, "height": 900})
    page.goto("/ops/task?id=job")
    page.get_by_label("Value").fill('"X1"')
    service.send("job", "other", {"early": True})
    expect(page.locator("#steps")).to_contain_text("Unread signals")
    assert page.locator("#steps .card").first.evaluate("card => card.scrollWidth <= card.clientWidth")
    press(page, "Send")
    expect(page.get_by_role("status")).to_contain_text("which was waiting for it")
    service.tick()
    page.mouse.move(0, 0)
    expect(page.locator("#steps")).to_contain_text('"X1"')
    expect(page.locator("#signal")).to_be_hidden()
    page.get_by_role("link", name="1 failed").click()
    expect(page.locator("#children")).to_contain_text("ZeroDivisionError")
