"""Roll raw samples up into one row a minute, safely against repeats and against a node that froze.

`python examples/rollup.py` makes up five minutes of samples in metrics.db, rolls them up and ends.
After that, `taskservice run examples.rollup:service` is a node that goes on each minute.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

from taskservice import Run, Task, TaskService

SCHEMA = """
CREATE TABLE IF NOT EXISTS samples (metric TEXT, time REAL, value REAL, PRIMARY KEY (metric, time));
CREATE TABLE IF NOT EXISTS rollups (
    metric TEXT, window_end REAL, count INTEGER, mean REAL, peak REAL, token INTEGER,
    PRIMARY KEY (metric, window_end)
);
"""

# Idempotent: the key is the metric and the slice, so a repeat replaces its own row.
# Fenced: a run that lost its lease has a lower token than its successor, so its late write is ignored.
ROLL_UP = """
INSERT INTO rollups
SELECT :metric, :end, count(*), avg(value), max(value), :token
FROM samples WHERE metric = :metric AND time >= :start AND time < :end
ON CONFLICT (metric, window_end) DO UPDATE
SET count = excluded.count, mean = excluded.mean, peak = excluded.peak, token = excluded.token
WHERE excluded.token >= rollups.token
"""

service = TaskService()


@contextmanager
def database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("metrics.db")) as connection, connection:
        connection.executescript(SCHEMA)
        yield connection


@service.handler("rollup")
def rollup(run: Run) -> None:
    # The window comes from the slice, not the clock, so a late run or a replay reads the same minute.
    start, end = run.window
    metric = run.task.payload["metric"]
    with database() as db:
        db.execute(ROLL_UP, {"metric": metric, "start": start.timestamp(), "end": end.timestamp(), "token": run.token})


def record(metric: str, time: datetime, value: float) -> None:
    with database() as db:
        db.execute("INSERT OR REPLACE INTO samples VALUES (?, ?, ?)", (metric, time.timestamp(), value))


def show(title: str) -> None:
    print(title)
    with database() as db:
        for end, count, mean, peak in db.execute("SELECT window_end, count, mean, peak FROM rollups ORDER BY 1"):
            figures = f", mean {mean:.1f}, peak {peak:.1f}" if count else ""
            print(f"  to {datetime.fromtimestamp(end, UTC):%H:%M}: {count} samples{figures}")


def main() -> None:
    minute = timedelta(minutes=1)
    since = datetime.now(UTC).replace(second=0, microsecond=0) - 5 * minute
    for number in range(30):
        record("cpu", since + timedelta(seconds=10 * number), 20 + number)

    with service:
        # A time in the past starts there, so the first tick catches up.
        service.schedule_task(since, Task("rollup", id="rollup-cpu", interval=minute, payload={"metric": "cpu"})).run()
        service.tick()
        show("Caught up:")

        record("cpu", since + timedelta(seconds=5), 99)
        service.backfill("rollup-cpu", since + minute, since + minute)
        service.tick()
        show("After a late sample, and a backfill of its minute:")


if __name__ == "__main__":
    main()
