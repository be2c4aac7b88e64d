import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from taskservice import Task
from taskservice.cli import main
from taskservice.dashboard import create_app, serve
from taskservice.repository.shared import edit_shared
from taskservice.service import components
from tests.dashboard.support import client_for, submit, text_of
from tests.metrics.support import store_away
from tests.support import START, on, wait_until

pytestmark = on("sqlite")
TOKEN = "correct hörse"
BEARER = {"Authorization": f"Bearer {TOKEN}".encode()}
PAUSE = "/actions/pause?id=secret-task"


@pytest.fixture(autouse=True)
def task(service):
    service.schedule_task(START, Task("work", id="secret-task", interval=60)).run()


@pytest.fixture
def remote(viewer):
    """A visitor from elsewhere. The test client opens no socket."""
    return client_for(create_app(viewer, token=TOKEN), "https://ops.example", client=("192.0.2.7", 1))


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({"Sec-Fetch-Site": "same-origin"}, True),
        ({"Origin": "http://localhost"}, True),
        ({"Sec-Fetch-Site": "cross-site", "Origin": "http://localhost"}, False),
        ({"Sec-Fetch-Site": "same-site"}, False),
        ({"Origin": "http://other.example"}, False),
        ({"Origin": "http://localhost:3000"}, False),
        ({"Origin": "null"}, False),
        ({}, False),
    ],
)
def test_only_the_dashboards_own_pages_may_post(service, client, headers, allowed):
    del client.headers["Origin"]
    assert client.post(PAUSE, headers=headers).status_code == (200 if allowed else 403)
    assert service.get("secret-task").paused == allowed


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:8080", "LOCALHOST", "127.0.0.1:80", "[::1]:8080")),
        *((host, 403) for host in ("other.example", "localhost.other.example", "127.0.0.1.example", "[", "")),
    ],
)
def test_without_a_token_the_host_must_be_loopback(client, host, status):
    assert client.get("/", headers={"Host": host}).status_code == status


def test_without_a_token_the_peer_must_be_loopback(viewer):
    page = client_for(create_app(viewer), client=("192.0.2.7", 1)).get("/")
    assert page.status_code == 403 and "needs a token" in text_of(page)


def test_a_token_guards_everything_but_the_verdict_of_health(service, clock, remote):
    clock.advance(600)
    for path in ("/", "/tasks", "/task?id=x", "/queues", "/jobs", "/nodes", "/new", "/metrics", "/nowhere"):
        page = remote.get(path, headers={"Authorization": "Bearer wrong"})
        assert page.status_code == 401 and "secret-task" not in page.text
    assert remote.post(PAUSE).status_code == 401 and not service.get("secret-task").paused
    assert remote.get("/health").json() == {"ok": False}
    assert "secret-task" in remote.get("/health", headers=BEARER).text
    assert remote.get("/metrics", headers=BEARER).status_code == 200


def test_signing_in_and_out(service, remote):
    assert "That is not the token" in text_of(remote.post("/sign-in", data={"token": "wrong"}))
    page = remote.post("/sign-in", data={"token": f" {TOKEN}\n", "back": "tasks?q=secret"})
    assert page.url.path == "/tasks" and "secret-task" in page.text
    cookie = page.history[0].headers["set-cookie"]
    assert all(flag in cookie for flag in ("HttpOnly", "Secure", "SameSite=lax")) and "correct" not in cookie
    assert remote.post(PAUSE, headers={"Origin": "https://other.example"}).status_code == 403
    assert remote.post(PAUSE).status_code == 200 and service.get("secret-task").paused
    assert remote.post("/sign-out").status_code == 401


def test_a_damaged_list_of_sign_outs_ends_every_session(make_service, clock, viewer, remote):
    remote.post("/sign-in", data={"token": TOKEN})
    cookie = {"Cookie": f"taskservice_session={remote.cookies['taskservice_session']}"}
    remote.post("/sign-out")
    edit_shared(components(viewer).store, "dashboard-signed-out", lambda _: b"\xc1")
    for _ in range(2):  # the process that finds the damage, and one that starts later
        restarted = client_for(create_app(make_service(clock=clock), token=TOKEN), "https://ops.example")
        assert restarted.get("/", headers=cookie).status_code == 401
        restarted.post("/sign-in", data={"token": TOKEN})
        assert restarted.get("/").status_code == 200


def test_signing_out_ends_that_session_in_every_process(make_service, clock, remote):
    elsewhere = client_for(create_app(make_service(clock=clock), token=TOKEN), "https://ops.example")
    assert remote.get("/sign-in").status_code == 401

    def sign_in():
        remote.cookies.clear()
        remote.post("/sign-in", data={"token": TOKEN})
        return {"Cookie": f"taskservice_session={remote.cookies['taskservice_session']}"}

    kept, ended = sign_in(), sign_in()
    assert remote.get("/sign-in").url.path == "/" and elsewhere.get("/", headers=ended).status_code == 200
    remote.post("/sign-out")
    for client in (remote, elsewhere):
        assert [client.get("/", headers=cookie).status_code for cookie in (kept, ended)] == [200, 401]
    clock.advance(7 * 86400)
    assert remote.get("/", headers=kept).status_code == 401


def test_a_sign_out_while_the_store_is_away_outlasts_a_restart(make_service, clock, viewer, remote):
    remote.post("/sign-in", data={"token": TOKEN})
    old = {"Cookie": f"taskservice_session={remote.cookies['taskservice_session']}"}
    restarted = make_service(clock=clock)
    after = client_for(create_app(restarted, token=TOKEN), "https://ops.example")
    with store_away(viewer), store_away(restarted):
        page = remote.post("/sign-out")
        assert "The sign-out is not stored yet" in text_of(page) and "data-reload" in page.text
        assert remote.get("/new", headers=old).status_code == 401
        assert after.get("/new", headers=old).status_code == 503
        viewer.shutdown()
    # This is the open page's next update.
    receipt = {"Cookie": f"taskservice_session={remote.cookies['taskservice_session']}"}
    assert after.get("/", headers=receipt).status_code == 401
    another = client_for(create_app(make_service(clock=clock), token=TOKEN), "https://ops.example")
    assert [client.get("/", headers=old).status_code for client in (after, another)] == [401, 401]


def test_a_sign_out_is_stored_once_the_store_is_back(make_service, clock, viewer, remote):
    remote.post("/sign-in", data={"token": TOKEN})
    old = {"Cookie": f"taskservice_session={remote.cookies['taskservice_session']}"}
    with store_away(viewer):
        remote.post("/sign-out")
    elsewhere = client_for(create_app(make_service(clock=clock), token=TOKEN), "https://ops.example")
    wait_until(lambda: elsewhere.get("/nodes", headers=old).status_code == 401)


def test_wrong_tokens_are_throttled_by_address(clock, remote):
    for n in range(5):
        assert remote.post("/sign-in", data={"token": f"typo {n}"}).status_code == 401
        assert remote.get("/health", headers={"Authorization": f"Bearer old {n}"}).json() == {"ok": True}
    for refused in (remote.post("/sign-in", data={"token": TOKEN}), remote.get("/", headers=BEARER)):
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "60")
    assert client_for(remote.app, client=("192.0.2.8", 1)).get("/", headers=BEARER).status_code == 200
    clock.advance(60)
    assert {remote.get("/", headers={"Authorization": "Bearer old"}).status_code for _ in range(12)} == {401}
    assert remote.get("/", headers=BEARER).status_code == 200


def test_an_action_that_was_confirmed_when_signed_out_asks_again(service, remote):
    page = remote.post("/actions/cancel?id=secret-task", data={"confirmed": "yes"})
    page = submit(remote, page, "Sign in", token=TOKEN)
    assert "Cancel this task?" in text_of(page) and "correct" not in page.text
    assert service.get("secret-task").status == "waiting"


def test_an_empty_token_variable_is_refused(url, monkeypatch, capsys):
    monkeypatch.setattr(socket, "create_server", lambda *args, **kwargs: pytest.fail("it tried to listen"))
    monkeypatch.setattr("taskservice.cli.serving.log_to_stderr", lambda level: None)
    monkeypatch.setenv("TASKSERVICE_DASHBOARD_TOKEN", "")
    with pytest.raises(SystemExit):
        main(["dashboard", "--url", url])
    assert "the token is empty" in capsys.readouterr().err


def test_a_script_acts_with_the_token(service, remote):
    del remote.headers["Origin"]
    remote.post(PAUSE, headers=BEARER)
    assert service.get("secret-task").paused


@pytest.mark.parametrize("back", ["//other.example", "/other.example", "https://other.example", "\\other.example"])
def test_a_form_leads_only_to_the_dashboards_pages(client, back):
    assert client.post(PAUSE, data={"back": back}, follow_redirects=False).headers["location"] == "/"


def test_read_only_offers_and_accepts_no_action(service, viewer):
    client = client_for(create_app(viewer, read_only=True))
    for path in ("/", "/tasks", "/task?id=secret-task"):
        page = client.get(path)
        assert "secret-task" in page.text and 'method="post"' not in page.text
    for response in (client.post(PAUSE), client.post("/new", data={"handler": "work"}), client.get("/new")):
        assert response.status_code == 403 and "This dashboard is read-only" in text_of(response)
    assert not service.get("secret-task").paused and not service.jobs()


def test_pages_cannot_be_framed_or_load_from_elsewhere(client):
    policy = client.get("/").headers["content-security-policy"]
    assert "default-src 'self'" in policy and "frame-ancestors 'none'" in policy


def test_a_huge_form_is_refused(client):
    assert client.post("/new", data={"handler": "work", "payload": "1" * 2**20}).status_code == 413


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "ops.example"])
def test_serving_beyond_loopback_needs_a_token(viewer, host, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *args, **kwargs: pytest.fail("it tried to listen"))
    with pytest.raises(ValueError, match="needs a token"):
        serve(viewer, host=host, port=0)
    with pytest.raises(ValueError, match="the token is empty"):
        serve(viewer, host=host, port=0, token=" ")


def test_a_port_that_is_taken_is_named(viewer):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OSError, match=f"cannot serve the dashboard on 127.0.0.1:{port}"):
            serve(viewer, port=port)


def test_serve_answers_until_it_is_interrupted(url):
    program = (
        "import logging, sys, taskservice.dashboard as d; logging.basicConfig(level='INFO');"
        "import taskservice as t; d.serve(t.TaskService(sys.argv[1]), port=0)"
    )
    with subprocess.Popen([sys.executable, "-c", program, url], stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/", process.stderr.readline())[0]
            assert "secret-task" in httpx.get(address, trust_env=False, timeout=60).text
            process.send_signal(signal.SIGINT)
            assert (process.wait(60), process.stderr.read()) == (0, "")
        finally:
            process.kill()
