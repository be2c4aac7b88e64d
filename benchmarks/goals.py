"""What the product must reach."""

import math
import operator
from functools import partial
from typing import NamedTuple

from benchmarks.catalog import GROUPS, STORES
from benchmarks.flow import RATES
from benchmarks.targets import OTHER, SYSTEMS

_TESTS = {">=": operator.ge, ">": operator.gt, "<": operator.lt, "<=": operator.le}
_RATES_OF_STORES = {
    "burst": ("first.commits_per_s", "later.commits_per_s"),
    "scheduling": ("single_per_s", "pipelined_per_s", "bulk_per_s"),
    "drain": ("per_s",),
    "sustained": ("per_s",),
}


class Goal(NamedTuple):
    store: str
    what: str
    value: float
    bound: str  # such as ">= 20"

    @property
    def verdict(self):
        if math.isnan(self.value):
            return "not measured"
        test, limit = self.bound.split()
        return "met" if _TESTS[test](self.value, float(limit)) else "MISSED"


def goals(results):
    measured = {system for cells in results.workloads.values() for system in cells}
    for store in (*STORES, "cassandra-periodic"):
        if store in measured:
            for group in (_matrix, _speed, _against_peers, _against_postgresql, _against_other, _load, _flow, _steps):
                yield from (Goal(store, *row) for row in group(results, store))


def _matrix(results, store):
    """The worst cell of each table stands for all of them."""
    for workload in GROUPS["matrix"]:
        samples = results.workloads.get(workload, {}).get(store, {}).get("samples") or [{}]
        for ratio, bound in (("times_plain", "<= 3"), ("times_smaller", "<= 1.3")):
            cells = {name: results.median(workload, store, name) for name in samples[0] if name.endswith(ratio)}
            worst = max(cells, key=cells.get, default=ratio)
            yield f"{workload}, the worst cell: {worst}", cells.get(worst, math.nan), bound


def _speed(results, store):
    bound = "<= 100" if store.startswith("cassandra") else "<= 20"
    yield "lateness of known work, p99 ms", results.median("lateness", store, "p99_ms"), bound
    if store != "sqlite":
        yield "producers, errors", _worst(results, "producers", store, "errors"), "<= 0"
    if not store.startswith("cassandra"):
        yield "counts() with a million jobs, ms", results.median("overview", store, "counts_ms"), "< 200"
        large, usual = (results.median(workload, store, "node_mb") for workload in ("large", "burst"))
        yield "a node's memory under ten times the backlog, times the usual", large / usual, "<= 1.3"
        yield "CPU-bound jobs on two processes, times one", results.median("processes", store, "times_one"), ">= 1.8"


def _against_peers(results, store):
    if store == "postgresql":
        for workload, figure, bound in (("sustained", "per_s", ">= 1.5"), ("scheduling", "single_per_s", ">= 1")):
            peers = [name for name in SYSTEMS if name not in STORES and results.samples(workload, name, figure)]
            fastest = max(peers, key=partial(results.median, workload, figure=figure), default=None)
            ours, theirs = (results.median(workload, system, figure) for system in (store, fastest))
            yield f"{workload}, {figure}, times the fastest peer's ({fastest or 'none'})", ours / theirs, bound


def _against_postgresql(results, store):
    if store == "mysql":
        for workload, figures in _RATES_OF_STORES.items():
            for figure in figures:
                ours, theirs = (results.median(workload, system, figure) for system in (store, "postgresql"))
                yield f"{workload}, {figure}, times PostgreSQL's", ours / theirs, ">= 0.5"


def _against_other(results, store):
    for workload, figure in (("drain", "per_s"), ("sustained", "per_s"), ("scheduling", "single_per_s")):
        if store + OTHER in results.workloads.get(workload, {}):
            ours, theirs = (results.median(workload, system, figure) for system in (store, store + OTHER))
            yield f"{workload}, {figure}, times the other checkout's", ours / theirs, ">= 0.8"


def _load(results, store):
    for workload in GROUPS["load"]:
        if store not in results.workloads.get(workload, {}):
            continue
        for what, *rest in _load_goals(workload, partial(results.median, workload, store)):
            yield f"{workload}, {what}", *rest
        if workload != "idle_queues":
            for name in ("leases_lost", "repeated_runs", "unfinished"):
                yield f"{workload}, {name.replace('_', ' ')}", _worst(results, workload, store, name), "<= 0"


def _load_goals(workload, figure):
    match workload:
        case "sleepers":
            yield "seconds to the last commit", figure("seconds"), "<= 7"
            yield "threads", figure("threads"), "< 50"
        case "batches":
            yield "worst wait in another queue, ms", figure("other_queue_worst_ms"), "< 2000"
        case "payloads":
            yield "memory behind small jobs, times alone", figure("mixed.node_mb") / figure("alone.node_mb"), "<= 1.25"
        case "idle_queues":
            yield "% of a core", figure("cpu_percent"), "< 10"
        case "failures":
            # The allocator may keep the 10 MB that each of the 16 workers last used.
            yield "MB held afterwards", figure("many.held_mb"), "< 200"
            yield "MB more after five times as many", figure("many.held_mb") - figure("few.held_mb"), "< 50"


def _flow(results, store):
    def figure(workload, name):
        return results.median(workload, store, name)

    bound = "< 300" if store.startswith("cassandra") else "< 100"
    yield "input to dependent, p99 ms", figure("handoff", "p99_ms"), bound
    yield "priority behind a backlog, worst ms", figure("priority", "worst_ms"), "< 1000"
    yield "small groups behind a large one, worst ms", figure("fairness", "worst_ms"), "< 2000"
    for rate in RATES:
        most = _worst(results, "rates", store, f"{rate}.most_in_a_second")
        yield f"Rate({rate}), most starts in a second", most, f"<= {rate}"
        yield f"Rate({rate}), % of the rate", figure("rates", f"{rate}.percent_of_rate"), ">= 90"
    yield "mail beside slow webhooks, p99 ms", figure("own_workers", "p99_ms"), "< 300"


def _steps(results, store):
    def ratio(workload, name, other):
        return results.median(workload, store, name) / results.median(workload, store, other)

    if store == "postgresql":
        for workload, bound in (("many_steps", ">= 5"), ("step_chain", ">= 1")):
            ours, theirs = (results.median(workload, system, "steps_per_s") for system in (store, "dbos"))
            yield f"{workload}, times DBOS's steps a second", ours / theirs, bound
    yield "long_job, a late step, times an early one", ratio("long_job", "last_step_ms", "first_step_ms"), "<= 1.3"
    reads = _worst(results, "long_job", store, "resume.most_reads_of_a_row")
    yield "long_job, most reads of a stored step in a resume", reads, "<= 1"
    # An idle node's CPU is so near zero that a ratio would be noise.
    full, empty = (results.median("dormant", store, f"{state}.cpu_percent") for state in ("full", "empty"))
    yield "dormant, % of a core more than with no jobs", full - empty, "<= 0.5"
    yield "dormant, memory, times that with no jobs", ratio("dormant", "full.node_mb", "empty.node_mb"), "<= 1.1"
    yield "signals, median from send, times from enqueue", ratio("signals", "send.p50_ms", "enqueue.p50_ms"), "<= 1.3"


def _worst(results, workload, store, figure):
    """For a figure that no sample may exceed. A median would hide a lease that is lost in one run of three."""
    return max(results.samples(workload, store, figure), default=math.nan)
