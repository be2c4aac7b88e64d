"""Roll usage up by hour and day in each tenant's own zone, and make one report for each calendar date.

`python examples/rollup.py` makes up three days of usage in usage.db, while tenants join and leave, and reports on them.
`taskservice run examples.rollup:service` is a node that goes on each hour.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from taskservice import Run, Task, TaskService

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
# Each level, with its schedule in the tenant's zone and the level that it adds up.
LEVELS = {"hour": ("0 * * * *", None), "day": ("0 0 * * *", "hour")}
# A date ends last at UTC-12, and first at UTC+14, which is 26 hours earlier. The report's window takes in both.
LAST_ZONE, LOOKBACK = "Etc/GMT+12", 27 * HOUR

SCHEMA = """
CREATE TABLE IF NOT EXISTS usage (tenant TEXT, time REAL, amount INTEGER, PRIMARY KEY (tenant, time));
CREATE TABLE IF NOT EXISTS totals (
    tenant TEXT, level TEXT, start REAL, amount INTEGER, token INTEGER, PRIMARY KEY (tenant, level, start)
);
CREATE TABLE IF NOT EXISTS report (date TEXT, tenant TEXT, amount INTEGER, token INTEGER, PRIMARY KEY (date, tenant));
"""
FROM_USAGE = "FROM usage WHERE tenant = :tenant AND time >= :start AND time < :end"
FROM_TOTALS = "FROM totals WHERE tenant = :tenant AND level = :source AND start >= :start AND start < :end"

# Idempotent: the key is the tenant, level and window, so a repeat or a refresh replaces its own row.
# Fenced: a run that lost its lease has a lower token than its successor, so its late write is ignored.
ROLL_UP = """
INSERT INTO totals SELECT :tenant, :level, :start, coalesce(sum(amount), 0), :token {rows}
ON CONFLICT (tenant, level, start) DO UPDATE SET amount = excluded.amount, token = excluded.token
WHERE excluded.token >= totals.token
"""
REPORT = """
INSERT INTO report SELECT :date, tenant, amount, :token FROM totals
WHERE tenant = :tenant AND level = 'day' AND start = :start
ON CONFLICT (date, tenant) DO UPDATE SET amount = excluded.amount, token = excluded.token
WHERE excluded.token >= report.token
"""

service = TaskService()


class Tenant(NamedTuple):
    name: str
    zone: str
    first: date
    last: date | None = None  # set when it leaves


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("usage.db", timeout=30)) as connection, connection:
        connection.executescript(SCHEMA)
        yield connection


def midnight(day: date, zone: str) -> datetime:
    """When that date starts in that zone."""
    return datetime.combine(day, time(), ZoneInfo(zone)).astimezone(UTC)


@service.handler("rollup")
def rollup(run: Run) -> None:
    # The window comes from the slice, not the clock, so a late run or a replay reads the same rows.
    start, end = run.window
    source = LEVELS[run.task.payload["level"]][1]
    values = {"source": source, "start": start.timestamp(), "end": end.timestamp(), "token": run.token}
    with database() as db:
        db.execute(ROLL_UP.format(rows=FROM_TOTALS if source else FROM_USAGE), run.task.payload | values)


@service.handler("report")
def report(run: Run) -> None:
    day = run.time_slice.astimezone(ZoneInfo(LAST_ZONE)).date() - DAY
    with database() as db:
        for tenant, zone in run.task.payload.items():
            # The window may hold two of a tenant's days, or none if it has left or has yet to join.
            days = run.inputs.get(f"{tenant}/day")
            if days and days.first <= midnight(day + DAY, zone) <= days.last:
                start = midnight(day, zone).timestamp()
                db.execute(REPORT, {"date": day.isoformat(), "tenant": tenant, "start": start, "token": run.token})


def set_tenants(tenants: list[Tenant]) -> None:
    """Call this with the whole list whenever a tenant joins or gets a last day. Unchanged tasks stay as they are."""
    for name, zone, first, last in tenants:
        for level, (cron, source) in LEVELS.items():
            task = Task(
                "rollup",
                id=f"{name}/{level}",
                cron=cron,
                tz=zone,
                after=[f"{name}/{source}"] if source else [],
                catch_up="all",
                until=last and midnight(last + DAY, zone),
                payload={"tenant": name, "level": level},
            )
            service.schedule_task(midnight(first, zone), task).run()
    task = Task(
        "report",
        id="report",
        cron="0 0 * * *",
        tz=LAST_ZONE,
        lookback=LOOKBACK,
        after=[f"{tenant.name}/day" for tenant in tenants],
        payload={tenant.name: tenant.zone for tenant in tenants},
    )
    service.schedule_task(midnight(min(tenant.first for tenant in tenants), LAST_ZONE), task).run()


def record(tenant: str, when: datetime, amount: int) -> None:
    with database() as db:
        db.execute("INSERT OR REPLACE INTO usage VALUES (?, ?, ?)", (tenant, when.timestamp(), amount))


def show(title: str, last: date) -> None:
    print(title)
    with database() as db:
        query = "SELECT date, tenant, amount FROM report WHERE date <= ? ORDER BY date, tenant"
        for day, tenant, amount in db.execute(query, [last.isoformat()]):
            print(f"  {tenant} used {amount} on {day}")


def main() -> None:
    days = [datetime.now(UTC).date() - ago * DAY for ago in (4, 3, 2)]
    acme = Tenant("acme", "Asia/Tokyo", days[0])
    globex = Tenant("globex", "America/Los_Angeles", days[0], last=days[1])
    initech = Tenant("initech", "Asia/Kolkata", days[1])
    for size, tenant in enumerate([acme, globex, initech], 1):
        for number, day in enumerate(days, 1):
            if tenant.first <= day <= (tenant.last or day):
                record(tenant.name, midnight(day, tenant.zone), 100 * size)
                record(tenant.name, midnight(day + DAY, tenant.zone) - HOUR / 4, number)
    with service:
        set_tenants([acme, globex])
        service.tick()
        show("Caught up. globex left after two days:", days[-1])

        set_tenants([acme, globex, initech])
        # A slice is named by the end of its window. Its day and that date's report follow by themselves.
        hour = midnight(days[0], acme.zone) + 10 * HOUR
        record("acme", hour - HOUR / 2, 50)
        service.backfill("acme/hour", hour, hour)
        service.tick()
        show("After initech joined as of the second day, and a backfill of acme's late usage:", days[-1])


if __name__ == "__main__":
    main()
