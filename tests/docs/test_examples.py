import json
import runpy
import uuid
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from functools import partial
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from fastapi.testclient import TestClient

import taskservice
from taskservice.testing import ManualClock
from tests.docs.pages import ROOT, run_python
from tests.support import at, on, wait_until


@pytest.fixture
def load_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TASKSERVICE_URL", raising=False)
    monkeypatch.delenv("DASHBOARD_TOKEN", raising=False)
    return lambda name: SimpleNamespace(**runpy.run_path(ROOT / "examples" / name))


def test_every_example_is_tested():
    assert [file.parent.name for file in ROOT.glob("examples/*/manage.py")] == ["django_site"]  # by tests/django_tasks
    assert sorted(file.name for file in ROOT.glob("examples/*.py")) == ["imports.py", "rollup.py", "web.py"]


def test_the_rollup_reports_each_date_and_repairs_it(tmp_path):
    output = run_python(ROOT / "examples/rollup.py", folder=tmp_path)
    amounts = [int(line.split()[2]) for line in output.splitlines() if " used " in line]
    assert amounts == [101, 201, 102, 202, 103, *(151, 201, 102, 202, 302, 103, 303)]


def test_the_rollups_report_agrees_with_a_direct_query_as_tenants_come_and_go(load_example, monkeypatch, caplog):
    first = date(2031, 3, 8)  # clocks in Los Angeles change on the 9th
    days = [first + timedelta(days=number) for number in range(3)]
    clock = ManualClock(datetime(2031, 3, 7, tzinfo=UTC))
    monkeypatch.setattr(taskservice, "TaskService", partial(taskservice.TaskService, "memory://", clock=clock))
    example = load_example("rollup.py")
    zones = {"east": "Pacific/Kiritimati", "west": "Pacific/Pago_Pago", "la": "America/Los_Angeles"}
    tenants = {name: example.Tenant(name, zone, first) for name, zone in zones.items()}
    zones["joins"], direct = "Asia/Kolkata", Counter()
    for name, zone in zones.items():
        for number in range(1, 25):
            time = clock.now() + number * timedelta(hours=4, minutes=50)
            example.record(name, time, number)
            direct[time.astimezone(ZoneInfo(zone)).date(), name] += number

    def report_after(day):
        clock.advance(example.midnight(day + example.DAY, example.LAST_ZONE) - clock.now())
        example.service.tick()
        with example.database() as db:
            return dict(db.execute("SELECT tenant, amount FROM report WHERE date = ?", [day.isoformat()]))

    with example.service as service:
        example.set_tenants(list(tenants.values()))
        assert report_after(days[0]) == {name: direct[days[0], name] for name in ("east", "west", "la")}
        tenants["joins"] = example.Tenant("joins", zones["joins"], days[1])
        tenants["la"] = tenants["la"]._replace(last=days[1])
        example.set_tenants(list(tenants.values()))
        assert report_after(days[1]) == {name: direct[days[1], name] for name in zones}
        assert service.cancel("west/day") and service.cancel("west/hour")
        assert report_after(days[2]) == {name: direct[days[2], name] for name in ("east", "joins")}
    assert "do not add up" not in caplog.text


def test_the_rollup_is_idempotent_and_refuses_a_stale_run(load_example):
    example = load_example("rollup.py")

    def roll_up(token):
        task = SimpleNamespace(payload={"tenant": "acme", "level": "hour"})
        example.rollup(SimpleNamespace(task=task, window=(at("13:00"), at("14:00")), token=token))
        with example.database() as db:
            return db.execute("SELECT amount, token FROM totals").fetchall()

    example.record("acme", at("13:00"), 1)
    example.record("acme", at("14:00"), 50)
    example.record("globex", at("13:00"), 50)
    assert roll_up(20) == roll_up(20) == [(1, 20)]
    example.record("acme", at("13:00:30"), 2)
    assert roll_up(10) == [(1, 20)]
    assert roll_up(30) == [(3, 30)]


def test_the_import_merges_the_good_files_and_names_the_bad(tmp_path):
    for _ in range(2):
        lines = run_python(ROOT / "examples/imports.py", folder=tmp_path).splitlines()
        assert json.loads((tmp_path / "totals.json").read_text()) == {"apples": 1 + 2 + 4 + 5 + 7 + 8, "pears": 60}
        assert [line.split(":")[0] for line in lines] == [
            "Merged 6 files",
            "Left out sales/day-3.csv",
            "Left out sales/day-6.csv",
        ]
        assert "'many'" in lines[1]


def test_the_import_takes_the_files_that_it_finds_when_it_first_runs(load_example, tmp_path):
    example = load_example("imports.py")
    with example.service as service:

        @service.around
        def add_a_file_after_each_run(run):
            try:
                yield
            finally:
                (tmp_path / "a-late.csv").write_text("plums,1")

        example.import_folder.options(id="job").enqueue(".", "out.json").run()
        (tmp_path / "early.csv").write_text("figs,2")
        while service.tick():
            pass
        assert service.get("job").result == {"merged": 1, "bad": {}}
    assert json.loads((tmp_path / "out.json").read_text()) == {"figs": 2}


@pytest.fixture
def carrier_seconds():
    return 3600


@pytest.fixture
def web(load_example, url, monkeypatch, carrier_seconds):
    monkeypatch.setenv("CARRIER_SECONDS", str(carrier_seconds))
    monkeypatch.setenv("DATABASE_URL", url)
    example = load_example("web.py")
    with TestClient(example.app, base_url="http://127.0.0.1", client=("127.0.0.1", 50000)) as example.client:
        yield example


def order(web, total, **headers):
    return web.client.post("/orders", json={"email": "ada@example.com", "total": total}, headers=headers)


def ship(web, id, tracking="X1"):
    return web.client.post(f"/orders/{id}/shipped", json={"tracking": tracking}).status_code


def status(web, id):
    return web.client.get(f"/orders/{id}").json()


def ended(web, id):
    wait_until(lambda: status(web, id)["status"] in ("completed", "failed"))
    return status(web, id)


def rows(web):
    with web.engine.connect() as connection:
        return [sorted(row[1] for row in connection.execute(it.select())) for it in (web.reservations, web.charges)]


@on("sqlite", "postgresql")
def test_the_shop_charges_an_order_once_and_waits_for_the_carrier(web, tmp_path, caplog):
    id = str(uuid.uuid4())
    for _ in range(2):
        response = order(web, "19.9", **{"Idempotency-Key": id})
        assert (response.status_code, response.json()) == (202, {"id": id})
        wait_until(lambda: status(web, id)["steps"].get("shipped") == "waiting")
    assert ship(web, id) == 204
    steps = dict.fromkeys(["reserve", "charge", "receipt", "shipped"], "succeeded")
    assert ended(web, id) == {"cents_paid": 1990, "status": "completed", "tracking": "X1", "steps": steps}
    assert (ship(web, id), ship(web, id, "X2")) == (204, 409)
    assert rows(web) == [[1], [1990]]
    assert (tmp_path / "outbox.txt").read_text() == f"To ada@example.com: you paid 19.90 for {id}\n"
    assert "orders" in web.client.get("/dashboard/queues").text
    assert [record for record in caplog.records if record.name == "shop"] == []


@on("sqlite")
def test_a_webhook_that_comes_early_is_kept(web):
    web.service.pause_queue("orders")
    id = order(web, 5).json()["id"]
    assert ship(web, id) == 204
    web.service.resume_queue("orders")
    assert ended(web, id)["tracking"] == "X1"


@on("sqlite", "postgresql")
@pytest.mark.parametrize("carrier_seconds", [0.2])
def test_an_order_that_is_never_shipped_is_refunded(web):
    id = order(web, 5).json()["id"]
    found = ended(web, id)
    assert (found["status"], found["cents_paid"], found["steps"]["refund"]) == ("failed", 0, "succeeded")
    assert rows(web) == [[-1, 1], [-500, 500]]
    assert ship(web, id) == 409


@on("sqlite")
def test_a_declined_order_is_released_and_gets_no_receipt(web, tmp_path, caplog):
    id = order(web, 5000).json()["id"]
    assert ended(web, id)["steps"] == {"reserve": "succeeded", "charge": "failed", "release": "succeeded"}
    assert rows(web) == [[-1, 1], []]
    [message] = [record.message for record in caplog.records if record.name == "shop"]
    assert message.startswith(f"order-{id} failed at attempt 1") and message.endswith("the card was declined")
    assert (tmp_path / "outbox.txt").read_text() == ""


@on("sqlite")
def test_the_shop_refuses_what_it_cannot_serve(web):
    assert web.client.get(f"/orders/{uuid.uuid4()}").status_code == 404
    assert (ship(web, uuid.uuid4()), ship(web, uuid.uuid4(), "")) == (404, 422)
    assert [order(web, total).status_code for total in ("0", "1.001", "many")] == [422] * 3
