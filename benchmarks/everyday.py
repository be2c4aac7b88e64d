"""Load that does not stop, and looking at a store that is full."""

import statistics
import time

import psycopg

from benchmarks.child import Failure
from benchmarks.systems.base import PATIENCE
from benchmarks.workloads import _expect, _percentiles, _verified_starts

_CALL, _BACKLOG = 1000, 10_000  # jobs in one call, and the most that wait
_RETENTION = 1
_CALLS_A_SECOND = 10
READS = ("counts", "status", "metrics")


def sustained(target, sizes):
    """One process enqueues jobs as fast as another runs them. History is kept."""
    return _flow(target, sizes.sustained // (40 if target.is_slow else 1), purged=False)


def purged(target, sizes):
    """The same with a second of retention, until the last job has been deleted."""
    return _flow(target, sizes.sustained, purged=True)


def long_transaction(target, sizes):
    """A steady rate of jobs, while another session's open transaction keeps PostgreSQL from removing dead rows."""
    producer, node = target.spawn(2)
    producer.call("connect")
    node.call("start")
    time.sleep(target.margin)
    calls, size = round(sizes.transaction * _CALLS_A_SECOND), max(sizes.steady_rate // _CALLS_A_SECOND, 1)
    with psycopg.connect(target.url) as connection:
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        connection.execute("SELECT pg_current_xact_id()")
        began = time.time()
        moments = [began + number / _CALLS_A_SECOND for number in range(calls)]
        for number, moment in enumerate(moments):
            time.sleep(max(moment - time.time(), 0))
            producer.call("enqueue_range", number * size, (number + 1) * size)
    node.call("await_runs", calls * size)
    [starts] = _verified_starts([node], calls * size, 1)
    # A wait counts from when the call should have been made, so that a slowed producer cannot flatter it.
    waits = [start - moments[number // size] for number, start in enumerate(starts)]
    tenth = len(waits) // 10
    figures = {"jobs": len(waits)}
    for name, part in (("first", waits[:tenth]), ("last", waits[-tenth:])):
        figures |= {f"{name}.{figure}": value for figure, value in _percentiles(part).items()}
    return figures


def overview(target, sizes):
    """`counts()`, `status()` and a scrape of the metrics, with many jobs waiting."""
    count = sizes.stored_cassandra if target.is_cassandra else sizes.stored
    [client] = target.spawn(1)
    for start in range(0, count, 50_000):
        client.call("schedule_bulk", min(50_000, count - start))
    _expect(client.call("stored"), count, "jobs stored")
    figures = {"jobs": count}
    for read in READS:
        figures[f"{read}_ms"] = _median_ms(client, read)
    if target.is_postgresql:
        # Autovacuum does this within about a minute, after which a count need not visit the rows.
        with psycopg.connect(target.url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE taskservice_tasks")
        figures["vacuumed.counts_ms"] = _median_ms(client, "counts")
    return figures


def _median_ms(client, read):
    return statistics.median(client.call("timed", read)[1] for _ in range(3)) * 1000


def _flow(target, count, purged):
    producer, node = target.spawn(2)
    producer.call("connect")
    if purged:
        node.call("keep_history_for", _RETENTION)
    node.call("start")
    time.sleep(target.margin)
    began = time.time()
    for start in range(0, count, _CALL):
        _wait(lambda start=start: node.call("started") > start - _BACKLOG, began, "the node fell behind")
        producer.call("enqueue_range", start, min(start + _CALL, count))
    ended = node.call("await_runs", count)
    if purged:
        _wait(lambda: not producer.call("has_completed"), began, "jobs were not deleted")
        ended = time.time()
    megabytes = node.peak_megabytes
    starts = sorted(_verified_starts([node], count, 1)[0])
    figures = {"jobs": count, "per_s": count / (ended - began), "node_mb": megabytes}
    # The producer fills the backlog in the first fifth, and rests while the last is run.
    for name, fifth in (("early", 1), ("late", 3)):
        figures[f"{name}_per_s"] = count / 5 / (starts[count * (fifth + 1) // 5] - starts[count * fifth // 5])
    return figures


def _wait(is_done, began, problem):
    while not is_done():
        if time.time() > began + PATIENCE:
            raise Failure(problem)
        time.sleep(0.05)
