"""Writes the dumps beside this file: `python -m tests.stores.version_1.make`.

They stand for databases that users already have. If a change to the code breaks their test,
the code must go on reading them; making them again would only hide the break.
"""

import re
import sqlite3
import tempfile
import uuid
from contextlib import closing
from pathlib import Path
from unittest import mock

from cassandra.cluster import Cluster
from cassandra.encoder import Encoder

from taskservice import Fail, Retry, Snooze, Task, TaskService
from taskservice.service import components
from taskservice.stores.cassandra.config import parse_config
from taskservice.stores.cassandra.schema import TABLES
from taskservice.testing import ManualClock
from tests.engine.support import take_slot
from tests.servers.cassandra import cassandra_for_tests
from tests.stores.conformance.records import claim
from tests.stores.support import schema_statements
from tests.support import START, at

HERE = Path(__file__).parent
KEYSPACE = "version_1"


def behave(run):
    match run.task.payload:
        case "raise":
            raise OSError("down")
        case "fail":
            raise Fail("for good")
        case "snooze":
            raise Snooze(360)
    return {"sum": 3}


def fill(url, corrupt, **options):
    """Five minutes of work. It ends at 13:06:22, with a node that has just died."""
    clock = ManualClock(START)
    # Tracebacks and host names would tie the dumps to one machine.
    with (
        TaskService(url, clock=clock, **options) as service,
        mock.patch("taskservice.engine.running.outcomes.describe", repr),
    ):
        components(service).context.node = "node-1"
        service.handler("work")(behave)
        service.every(300, id="declared")(behave)
        schedules = {
            "interval": {"interval": 20, "lookback": 60, "timeout": 30, "version": 2},
            "anchored": {"interval": 180, "anchor": "start", "jitter": 5, "catch_up": "latest"},
            "cron": {"cron": "8 15 * * THU", "tz": "Europe/Paris"},
            "owing": {"interval": 120, "payload": "raise"},
            "ordered": {"interval": 120, "payload": "raise", "ordered": True},
            "failed slices": {"interval": 300, "payload": "raise", "max_attempts": 1},
            "paused": {"interval": 60},
            "ended": {"interval": 60, "until": at("13:03:00")},
            "cancelled schedule": {"interval": 60},
            "backfilled": {"interval": 3600},
            "triggered": {"interval": 3600},
            "leased schedule": {"interval": 3600},
        }
        for id, definition in schedules.items():
            service.schedule_task(START, Task("work", id=id, **definition)).run()
        service.enqueue_many(
            [
                Task("work", id="completed 🙂", payload={"terms": [1, 2]}),
                Task("work", id="failed", payload="fail"),
                Task("work", id="retrying", payload="raise", retry=Retry(3, wait=360, backoff=1.5, jitter=0.1)),
                Task("work", id="snoozed", payload="snooze"),
                Task("rare", id="unhandled"),
                Task("work", id="corrupt"),
            ]
        ).run()
        service.enqueue(Task("work", id="cancelled job"), 60).run()
        service.enqueue(Task("work", id="paused job"), 60).run()
        service.enqueue(Task("work", queue="mail", unique_key="key", payload="generated id"), 360).run()
        corrupt("corrupt")
        for id in ("paused", "paused job"):
            service.pause(id)
        for id in ("cancelled schedule", "cancelled job"):
            service.cancel(id)
        for _ in range(5):
            service.tick()
            clock.advance(60)
        service.tick()
        service.enqueue(Task("work", id="leased job", queue="limited")).run()
        service.trigger("leased schedule")
        take_slot(service, "limited")
        claim(components(service).store, ["leased job", "leased schedule"], clock.micros(), "node-1")
        service.backfill("backfilled", at("11:00:00"), at("12:00:00"))
        service.trigger("triggered")


def sql_dumps():
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/db", isolation_level=None)) as db:
        fill(
            f"sqlite:///{folder}/db",
            lambda id: db.execute("UPDATE taskservice_tasks SET record = X'c1' WHERE id = ?", [id.encode()]),
        )
        rows = [line.removesuffix(";") for line in db.iterdump() if line.startswith("INSERT")]
    # The last statement of a schema stamps its version, which is among the rows.
    yield "sqlite.sql", schema_statements("sqlite://", {})[:-1] + rows
    rows = [re.sub(r"X'(\w*)'", r"'\\x\1'", row) for row in rows]
    yield "postgresql.sql", schema_statements("postgresql://", {})[:-1] + rows


def cassandra_dump():
    keyspace, literal = f"dump_{uuid.uuid4().hex[:12]}", Encoder().cql_encode_all_types
    with cassandra_for_tests() as server:
        config = parse_config(server.url(keyspace).removeprefix("cassandra://"), {})
        with Cluster(config.contact_points, config.port) as cluster:
            cql = cluster.connect()

            def corrupt(id):
                [row] = [row for row in cql.execute(f"SELECT * FROM {keyspace}.tasks") if row.id == id.encode()]
                update = f"UPDATE {keyspace}.tasks SET record = 0xc1 WHERE bucket = %s AND shard = %s AND id = %s"
                cql.execute(f"{update} IF EXISTS", [row.bucket, row.shard, row.id])

            try:
                fill(server.url(keyspace), corrupt)
                ddl = [text for text in schema_statements(server.url(KEYSPACE), {}) if text.startswith("CREATE TABLE")]
                # Without their fixed ids, the tables can be made in any keyspace.
                statements = [re.sub(r" WITH ID = '\S+'$|ID = '\S+' AND ", "", text) for text in ddl]
                for table in TABLES:
                    for row in cql.execute(f"SELECT * FROM {keyspace}.{table}"):
                        # In these tables a row's timestamp is part of its meaning.
                        stamp = {"shelves": "rev", "marks": "value"}.get(table)
                        statements.append(
                            f'INSERT INTO "{KEYSPACE}".{table} ({", ".join(row._fields)}) '
                            f"VALUES ({', '.join(map(literal, row))})"
                            + (f" USING TIMESTAMP {getattr(row, stamp)}" if stamp else "")
                        )
            finally:
                cql.execute(f"DROP KEYSPACE IF EXISTS {keyspace}", timeout=60)
    return "cassandra.cql", statements


if __name__ == "__main__":
    for name, statements in [*sql_dumps(), cassandra_dump()]:
        (HERE / name).write_text("".join(f"{' '.join(text.split())};\n" for text in statements), encoding="utf-8")
