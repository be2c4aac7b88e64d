"""Fixtures for the tests that need Chromium."""

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright

from taskservice.dashboard import create_app
from tests.dashboard.support import served
from tests.servers.programs import CHROMIUM

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = CHROMIUM.path()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def site(viewer):
    site = FastAPI()
    site.mount("/ops", create_app(viewer))
    site.mount("/locked", create_app(viewer, token="sesame"))
    with served(site) as address:
        yield address


@pytest.fixture
def page(browser, site):
    """A tab. Its test fails on a script error, an alert, a breach of the content policy or a foreign request."""
    faults = []
    with browser.new_context(base_url=site) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(site) or faults.append(request.url))
        yield page
    assert faults == []


def press(page, name):
    """The pointer comes from elsewhere, so that two quick presses on one spot are no double click."""
    button = page.get_by_role("button", name=name, exact=True)
    button.wait_for()
    page.wait_for_load_state()
    page.mouse.move(0, 0)
    button.click()
