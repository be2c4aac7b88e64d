"""A login in front of the dashboard ends while a page is open."""

import pytest
from fastapi import FastAPI
from fastapi.responses import HTMLResponse, RedirectResponse
from playwright.sync_api import expect

from taskservice.dashboard import create_app
from tests.dashboard.browsing import browser, page
from tests.dashboard.support import served
from tests.support import on

pytestmark = on("sqlite")
__all__ = ["browser", "page"]
LOGIN = "<h1>Log in</h1>"


@pytest.fixture
def refusals():
    return []


@pytest.fixture
def site(viewer, refusals):
    site = FastAPI()
    site.mount("/ops", create_app(viewer))
    site.get("/login")(lambda: HTMLResponse(LOGIN))

    @site.middleware("http")
    async def guard(request, answer):
        return refusals[0]() if refusals and request.url.path != "/login" else await answer(request)

    with served(site) as address:
        yield address


def test_a_login_page_is_not_taken_for_an_update(page, refusals):
    page.goto("/ops/")
    refusals.append(lambda: HTMLResponse(LOGIN))
    expect(page.get_by_role("alert")).to_contain_text("Something else answers in place of the dashboard")
    refusals[0] = lambda: RedirectResponse("/login")
    expect(page.locator("h1")).to_have_text("Log in")
