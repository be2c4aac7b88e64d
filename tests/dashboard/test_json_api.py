import asyncio
import hmac
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import quote

import httpx
import jsonschema_rs
import pytest
from fastapi import FastAPI
from starlette.testclient import TestClient

from taskservice import Fail, Retry, Task
from taskservice.cli import main
from taskservice.dashboard import create_app
from taskservice.presenting.documents import to_json
from tests.dashboard.support import (
    ODD_IDS,
    SECRETS,
    TOKENS,
    client_as,
    client_for,
    error_of,
    every_outcome,
    lease_to_dead_node,
)
from tests.metrics.support import store_away
from tests.support import START, on

JOB = {"handler": "ship", "id": "order/7", "payload": {"parcels": 2}}


@pytest.fixture
def app(viewer):
    return create_app(viewer, tokens=TOKENS)


@pytest.fixture
def api(app):
    return client_as(app, "operator", "/api/v1")


@pytest.fixture(autouse=True)
def handlers(service):
    @service.handler("ship")
    def ship(run):
        return [run.task.payload, run.receive("delivered")]

    @service.handler("fail")
    def fail(run):
        raise Fail("no stock")


def test_a_jobs_life(service, api):
    assert api.post("/jobs", json=JOB).status_code == 201
    again = api.post("/jobs", json=JOB)
    assert (again.status_code, again.json()["status"]) == (200, "waiting")
    assert error_of(api.post("/jobs", json=JOB | {"payload": 3})) == (409, "id_taken")
    service.tick()
    assert api.get("/explain/order/7").json()["reasons"][-1]["kind"] == "signal"
    send = "/send/order%2F7?signal=delivered&key=1"
    assert [api.post(send, json={"by": "van"}).json()["delivery"] for _ in range(2)] == ["awaited", "repeated"]
    service.tick()
    assert api.get("/jobs/order/7").json()["result"] == [{"parcels": 2}, {"by": "van"}]
    assert api.post(send).json() == {"delivery": "ended"}
    assert api.post("/jobs", json=JOB).json()["status"] == "completed" and service.tick() == 0
    assert error_of(api.post("/cancel/order/7")) == error_of(api.post("/retry/order/7")) == (409, "wrong_status")

    api.post("/jobs", json={"handler": "fail", "id": "bad"})
    service.tick()
    assert [job["id"] for job in api.get("/jobs?status=%20Failed").json()["items"]] == ["bad"]
    assert api.get("/status").json()["failed_jobs"] == 1
    assert api.post("/retry/bad").json()["status"] == "waiting"
    assert [api.post("/cancel/bad").json()["status"] for _ in range(2)] == ["cancelled"] * 2
    assert api.post("/jobs", json={"handler": "fail", "id": "bad", "replace": True}).json()["status"] == "waiting"


def test_of_racing_posts_one_adds_the_job_and_none_changes_it(service, make_service):
    clients = [client_as(create_app(make_service(), tokens=TOKENS), "producer", "/api/v1") for _ in range(2)]
    with ThreadPoolExecutor(6) as pool:
        posts = pool.map(lambda n: clients[n % 2].post("/jobs", json=JOB | {"payload": n}), range(6))
        statuses = [response.status_code for response in posts]
    assert sorted(statuses) == [201, 409, 409, 409, 409, 409]
    assert service.get(JOB["id"]).task.payload == statuses.index(201)


@on("sqlite")
def test_options(service, clock, api):
    api.post("/jobs", json=JOB)
    options = {"queue": " mail ", "retries": 2, "timeout": "1m", "after": [JOB["id"]], "priority": 5, "group": "g"}
    options |= {"handler": "ship", "id": "all", "expires": 90, "unique_key": "k", "delay": 0.5}
    assert [api.post("/jobs", json=options).json()["id"] for _ in range(2)] == ["all", "all"]
    shared = {"priority": 5, "group": "g", "expires": 90, "unique_key": "k", "after": [JOB["id"]]}
    assert service.get("all").task == Task("ship", id="all", queue="mail", retry=Retry(2), timeout=60, **shared)
    assert (service.get("all").task.time_slice - START).total_seconds() == 0.5

    def due(**options):
        return api.post("/jobs", json={"handler": "ship"} | options).json()["due"]

    assert due(at="2099-01-01T01:00:00+01:00") == "2099-01-01T00:00:00Z"
    assert due(at="1999-01-01T00:00:00Z") == due()
    merged = [
        api.post("/jobs", json={"handler": "ship", "unique_key": "d", "debounce": 5, "payload": n}) for n in (1, 2)
    ]
    assert [response.status_code for response in merged] == [201, 200]
    assert service.get(merged[0].json()["id"]).task.payload == 2
    first = api.get("/jobs?queue=default&limit=3").json()
    rest = api.get("/jobs", params={"queue": "default", "page": first["next"]}).json()
    assert (len(first["items"]), len(rest["items"]), rest["next"]) == (3, 2, None)


@on("sqlite")
def test_a_final_slash_makes_no_difference(api):
    assert api.post("/jobs/", json=JOB, follow_redirects=False).status_code == 201
    assert api.get("/jobs/", follow_redirects=False).json() == api.get("/jobs").json()


@on("sqlite")
def test_a_running_job_is_cancelled_only_when_asked(service, clock, api):
    api.post("/jobs", json=JOB)
    lease_to_dead_node(service, clock, JOB["id"])
    assert "add running=true" in api.post("/cancel/order/7").json()["message"]
    assert api.post("/cancel/order/7?running=true").json()["status"] == "cancelled"


@on("sqlite")
def test_the_fields_are_those_of_the_command_line(service, url, api, capsys):
    def printed(*arguments):
        with suppress(SystemExit):
            main([*arguments, "--json", "--url", url])
        return json.loads(capsys.readouterr().out)

    api.post("/jobs", json={"handler": "fail", "id": "bad", "retries": 1, "timeout": 5})
    service.tick()
    assert api.get("/jobs/bad").json() == printed("show", "bad")
    assert api.get("/jobs?status=failed").json() == printed("list", "failed")
    assert api.get("/explain/bad").json() == printed("explain", "bad")
    assert list(api.get("/status").json()) == list(printed("status"))


@on("sqlite")
def test_the_schemas_fit_what_is_written(service, clock, api):
    every_outcome(service, clock)
    service.enqueue(Task("fail", id="bad", retry=Retry(1, on=KeyError))).run()
    service.enqueue(Task("ship", id="held")).run()
    service.tick()
    service.enqueue(Task("ship", id="running")).run()
    lease_to_dead_node(service, clock, "running")
    components = api.get("/openapi.json").json()["components"]
    state = jsonschema_rs.validator_for({"$ref": "#/components/schemas/TaskState", "components": components})
    for id in ("bill", "bad", "held", "running"):
        state.validate(written := json.loads(to_json(service.get(id))))
        assert list(written) == components["schemas"]["TaskState"]["required"]
    assert not state.is_valid(written | {"task": written["task"] | {"timeout": "PT1S"}})


@on("sqlite")
@pytest.mark.parametrize("prefix", ["", "/ops"])
def test_an_id_may_hold_anything(service, app, prefix):
    site = FastAPI()
    site.mount("/ops", app)
    api = client_as(site if prefix else app, "operator", f"{prefix}/api/v1")
    assert api.get("/openapi.json").json()["servers"] == [{"url": f"{prefix}/api/v1"}]
    for id in [*ODD_IDS, "a", "a\n", "a/", "/a", "-"]:
        assert api.post("/jobs", json={"handler": "ship", "id": id}).status_code == 201
        assert api.get("/jobs/-", params={"job": id}).json()["id"] == id
        # Clients rewrite "..", and the router of the site around the app does not match a line end.
        if id != ".." and not (prefix and "\n" in id):
            assert api.post(f"/cancel/{quote(id, safe='')}").json()["id"] == id


@on("sqlite")
@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/jobs", b"", "Expected `object`"),
        ("/jobs", b"{handler}", "not JSON"),
        ("/jobs", b"\xff\xfe\xfd", "not JSON"),
        ("/jobs", b"[" * 100_000, "nested too deeply"),
        ("/jobs", b'{"handler": "a", "paylod": 1}', "unknown field `paylod`"),
        ("/jobs", b'{"handler": "a", "priority": "high"}', "$.priority"),
        ("/jobs", b'{"handler": "a", "payload": NaN}', "nan"),
        ("/jobs", b'{"handler": "a", "id": "\\ud800"}', "surrogate"),
        ("/jobs", b'{"handler": "a", "delay": "soon"}', "delay"),
        ("/jobs", b'{"handler": "a", "delay": 1e999}', "delay"),
        ("/jobs", b'{"handler": "a", "at": "2040-01-01T00:00:00"}', "timezone"),
        ("/jobs", b'{"handler": "a", "at": "9999-01-01T00:00:00Z"}', "until at"),
        ("/jobs", b'{"handler": "a", "after": ["none"]}', "'none'"),
        ("/jobs", b'{"handler": "a", "payload": "%s"}' % (b"x" * 2**18), "too large"),
        ("/send/a", b"1", "`signal`"),
        ("/send/a?signal=a&signal=b", b"1", "more than once"),
        ("/send/a?signal=a&key_header=X-Id", b"1", "no header 'X-Id'"),
        ("/send/a?signal=a&key_header=Authorization", b"1", "holds a secret"),
        ("/cancel/a?runing=true", b"", "`runing`"),
        ("/cancel/a", b'{"running": true}', "in the query"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_told_its_cause(service, api, path, body, cause):
    response = api.post(path, content=body)
    assert error_of(response) == (400, "invalid_request") and cause in response.json()["message"]
    assert not service.jobs()


@on("sqlite")
def test_the_stores_error_goes_to_the_log_and_not_to_a_producer(viewer, app, caplog):
    producer = client_as(app, "producer", "/api/v1")
    with store_away(viewer):
        for response in producer.post("/jobs", json=JOB), producer.get("/jobs/a"), producer.post("/send/a?signal=s"):
            assert error_of(response) == (503, "store_unavailable") and "connection refused" not in response.text
        assert "connection refused" in client_as(app, "viewer", "/api/v1").get("/jobs/a").text
    assert caplog.text.count("a producer's request has failed: connection refused") == 3


@on("sqlite")
def test_every_error_is_json(viewer, app, api, monkeypatch):
    assert error_of(api.get("/nothing")) == (404, "unknown_path")
    wrong = api.delete("/jobs")
    assert error_of(wrong) == (405, "wrong_method") and wrong.headers["allow"] == "GET, HEAD, POST"
    with store_away(viewer):
        for response in (
            api.post("/jobs", json=JOB),
            api.get("/jobs/a"),
            api.post("/send/a?signal=s"),
            api.get("/jobs"),
        ):
            assert error_of(response) == (503, "store_unavailable") and "connection refused" in response.text
    assert api.post("/jobs", json=JOB).status_code == 201
    monkeypatch.setattr(viewer, "jobs", lambda *args, **options: 1 / 0)
    crashed = TestClient(app, headers=api.headers, raise_server_exceptions=False).get("/api/v1/jobs")
    assert error_of(crashed) == (500, "internal")
    guesses = [api.get("/status", headers={"Authorization": f"Bearer {n}"}) for n in range(11)]
    assert list(map(error_of, guesses)) == [(401, "unauthorized")] * 10 + [(429, "throttled")]
    assert guesses[-1].headers["retry-after"] == "60"


@on("sqlite")
@pytest.mark.parametrize(("headers", "chunks_read"), [({"Content-Length": str(100 * 2**16)}, 0), ({}, 17)])
def test_a_huge_body_is_refused_before_it_is_read(app, api, headers, chunks_read):
    read = []

    async def body():
        for number in range(100):
            read.append(number)
            yield b" " * 2**16

    async def post():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=api.headers) as client:
            return await client.post("http://localhost/api/v1/jobs", content=body(), headers=headers)

    assert (error_of(asyncio.run(post())), len(read)) == ((413, "too_large"), chunks_read)


@on("sqlite")
def test_a_webhook_gives_its_key_in_a_header_and_its_secret_as_a_password(app, api):
    api.post("/jobs", json=JOB)
    carrier, send = client_as(app, None, "/api/v1"), "/send/order/7?signal=delivered&job=theirs&version=2"
    assert carrier.post(send).headers["www-authenticate"].startswith("Basic ")
    carrier.auth = ("carrier", SECRETS["producer"])
    for query, name in (("&key_header=x-event-id", "X-Event-Id"), ("", "Idempotency-Key")):
        sent = [carrier.post(send + query, json={}, headers={name: name}).json()["delivery"] for _ in range(2)]
        assert sent == ["kept", "repeated"]


@on("sqlite")
def test_a_signed_address_sends_one_signal_to_one_job(viewer, app, api):
    def signed(role):
        return hmac.new(SECRETS[role].encode(), b"send\ndelivered\norder/7", "sha256").hexdigest()

    api.post("/jobs", json=JOB)
    carrier, proof = client_as(app, None, "/api/v1"), f"signature={signed('operator')}"
    assert carrier.post(f"/send/order/7?signal=delivered&{proof}").json() == {"delivery": "kept"}
    for path in ("/send/order/8?signal=delivered", "/send/-?job=x&signal=delivered", "/send/order/7?signal=lost"):
        assert carrier.post(f"{path}&{proof}").status_code == 401
    assert carrier.post(f"/cancel/order/7?signal=delivered&{proof}").status_code == 401
    assert carrier.get(f"/jobs/order/7?signal=delivered&{proof}").status_code == 401
    assert carrier.post(f"/send/order/7?signal=delivered&signature={signed('viewer')}").status_code == 403
    with store_away(viewer):
        response = carrier.post(f"/send/order/7?signal=delivered&{proof}")
    assert error_of(response) == (503, "store_unavailable") and "connection refused" not in response.text


@on("sqlite")
@pytest.mark.parametrize("proof", ["cookie", "basic", "loopback"])
def test_another_sites_page_cannot_use_what_a_browser_adds_by_itself(service, viewer, app, proof):
    browser = client_for(create_app(viewer) if proof == "loopback" else app)
    if proof == "cookie":
        browser.post("/sign-in", data={"token": SECRETS["operator"]})
    if proof == "basic":
        browser.auth = ("ann", SECRETS["operator"])
    del browser.headers["Origin"]
    for headers in ({"Origin": "http://other.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert error_of(browser.post("/api/v1/jobs", json=JOB, headers=headers)) == (403, "forbidden")
        assert error_of(browser.get("/api/v1/jobs", headers=headers)) == (403, "forbidden")
    assert not service.jobs()
    assert browser.get("/api/v1/jobs", headers={"Sec-Fetch-Site": "none"}).status_code == 200
    assert browser.post("/api/v1/jobs", json=JOB, headers={"Origin": "http://localhost"}).status_code == 201
    assert browser.post("/api/v1/jobs", json=JOB).status_code == (403 if proof == "cookie" else 200)
