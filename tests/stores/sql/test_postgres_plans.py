"""PostgreSQL keeps the plan of a prepared statement, so one that is made for a small table must suit a large one."""

import json
from contextlib import closing, contextmanager

import psycopg
import pytest
from sqlalchemy import make_url

from taskservice.stores.sql.due_index import WakeRange
from taskservice.stores.sql.tables import COMING, PLAIN, READY
from tests.stores.conformance.records import NOW, add, due_ids, job
from tests.stores.sql.support import touch, use_everything
from tests.stores.support import run_sql
from tests.support import poll

ROWS = 20_000
HANDLERS = ["work", "Work too"]
# A third of the rows each: a handler that the node lacks, one deep group, and many shallow groups.
FILL = """
INSERT INTO taskservice_tasks
    (id, rev, queue, handler, wake, tiebreak, shelf, place, stage, priority, group_key, since, record)
SELECT int4send(n), 1, 'default', CASE n % 3 WHEN 0 THEN 'lacking' ELSE 'work' END, n, n, 'filler', n, n / 3 % 3, 0,
    CASE n % 3 WHEN 2 THEN left(md5(n::text), 16) ELSE '0000000000000000' END, n, ''
FROM generate_series(1, {}) n"""
EXPLAINING = {
    "log_min_duration": 0,
    "log_analyze": "on",
    "log_buffers": "on",
    "log_format": "json",
    "log_level": "info",
}

QUERIES = {
    "heads": ("taskservice_wakes", lambda index: index.heads(["default", "empty"])),
    "oldest": ("taskservice_wakes", lambda index: index.oldest(WakeRange("default", PLAIN, HANDLERS, 0, NOW), 2)),
    "promote": ("taskservice_wakes", lambda index: index.promote(WakeRange("default", COMING, HANDLERS, 0, NOW), 2)),
    "priorities": ("taskservice_turns", lambda index: index.priorities("default", HANDLERS)),
    "groups": ("taskservice_turns", lambda index: index.groups("default", HANDLERS, 0, "", 2)),
    "in groups": (
        "taskservice_turns",
        lambda index: index.oldest_in_groups("default", HANDLERS, 0, ["0" * 16], NOW, 2),
    ),
}
every_small_table = pytest.mark.parametrize("rows_then", [None, 0, 1, 20], ids="statistics of {} rows".format)


@pytest.fixture(params=["default", "en-US"])
def url(request, postgresql_url):
    if request.param == "default":
        yield postgresql_url
        return
    name = f"{make_url(postgresql_url).database}_icu"
    with psycopg.connect(postgresql_url.replace("+psycopg", ""), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} LOCALE_PROVIDER icu ICU_LOCALE '{request.param}' TEMPLATE template0")
        yield make_url(postgresql_url).set(database=name).render_as_string(hide_password=False)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def analyse_small_table(store, url, rows):
    store.connect()
    run_sql(url, "ALTER TABLE taskservice_tasks SET (autovacuum_enabled = off)")
    if rows is not None:
        run_sql(url, FILL.format(rows))
        store._access.query("VACUUM ANALYZE taskservice_tasks")
        run_sql(url, "DELETE FROM taskservice_tasks")


@contextmanager
def explained(store):
    """Yields a list, which collects the plan of each statement that the store's one connection runs."""
    plans = []

    def collect(notice):
        plans.append(json.loads(notice.message_primary.partition("plan:")[2])["Plan"])

    with store._database.transaction(write=False) as lent:
        connection = lent.connection.dbapi_connection
        connection.execute("LOAD 'auto_explain'")
        for name, value in EXPLAINING.items():
            connection.execute(f"SET auto_explain.{name} = '{value}'")
    connection.add_notice_handler(collect)
    yield plans
    connection.remove_notice_handler(collect)


def scans(plan):
    if plan.get("Relation Name") == "taskservice_tasks" and "Scan" in plan["Node Type"]:
        yield plan
    for child in plan.get("Plans", ()):
        yield from scans(child)


@every_small_table
def test_a_search_for_due_work_reads_only_what_it_returns(opened, url, rows_then):
    with closing(opened(url)) as store:
        analyse_small_table(store, url, rows_then)
        for _, query in QUERIES.values():
            query(store.index)
        run_sql(url, FILL.format(ROWS))
        for name, (index, query) in QUERIES.items():
            with explained(store) as plans:
                query(store.index)
            [plan] = plans
            searches = [scan for scan in scans(plan) if scan["Node Type"] != "Tid Scan"]
            assert {scan.get("Index Name") for scan in searches} == {index}, name
            assert all(scan["Actual Rows"] + scan.get("Rows Removed by Filter", 0) <= 2 for scan in searches), name
            # Entries that an index scan passes over are not counted as rows, but their pages are.
            assert all(scan["Shared Hit Blocks"] <= 8 * scan["Actual Loops"] for scan in searches), name
        assert {head.stage for head in store.index.heads(["default"])} == {PLAIN, COMING, READY}


@every_small_table
def test_reads_and_writes_by_id_or_listing_read_few_rows(opened, postgresql_url, rows_then):
    def use(name):
        use_everything(store, f"{name} 1", 1)
        use_everything(store, f"{name} 2", 2)
        add(store, job(name, payload=b"1" * 2000))
        store.change([name], touch)

    store = opened(postgresql_url)
    analyse_small_table(store, postgresql_url, rows_then)
    use("small")
    run_sql(postgresql_url, FILL.format(ROWS))
    with explained(store) as plans:
        use("large")
    found = [scan for plan in plans for scan in scans(plan)]
    assert len(found) > 15
    for scan in found:
        assert scan["Actual Rows"] + scan.get("Rows Removed by Filter", 0) <= 2, scan
        assert scan.get("Index Name") != "taskservice_shelves" or "shelf" in scan["Index Cond"], scan


def test_a_poll_of_many_queues_takes_one_statement_and_one_for_each_with_due_work(opened, postgresql_url):
    store = opened(postgresql_url)
    add(store, *(job(f"{number}", NOW - number, f"q{number % 3}") for number in range(3000)))
    run_sql(postgresql_url, "ANALYZE")
    with explained(store) as plans:
        poll(store, {f"q{number}": 5 for number in range(1000)}, ["work"], NOW)
        assert len(plans) == 1 + 3
        store.occupied([f"waiting:q{number}" for number in range(1000)])
        store.earliest("q1", ["work"])
    assert len(plans) == 4 + 1 + 2
    for plan in plans:
        [scan] = scans(plan)
        assert "Index Cond" in scan
        assert scan["Actual Rows"] + scan.get("Rows Removed by Filter", 0) <= 5


def test_a_poll_steps_only_once_over_the_rows_that_an_open_transaction_keeps(opened, postgresql_url):
    store = opened(postgresql_url)
    add(store, job("due"))
    run_sql(postgresql_url, FILL.format(ROWS))
    with psycopg.connect(postgresql_url.replace("+psycopg", "")) as report:
        report.execute("SELECT pg_current_xact_id()")
        run_sql(postgresql_url, "DELETE FROM taskservice_tasks WHERE shelf = 'filler'")
        with explained(store) as plans:
            poll(store, {"default": 5}, ["work"], NOW)
        heads, oldest = (plan["Shared Hit Blocks"] + plan["Shared Read Blocks"] for plan in plans)
        assert oldest <= 8 < heads

        add(store, job("among the dead rows", 5000))
        assert due_ids(store, NOW) == ["among the dead rows", "due"]
