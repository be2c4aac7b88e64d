"""What the product must reach, and what it aims for."""

import math
import operator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from benchmarks.cassandra import SHARERS
from benchmarks.catalog import GROUPS, RUNS_ON
from benchmarks.everyday import READS
from benchmarks.flow import HOLDS, RATES
from benchmarks.load import QUEUE_COUNTS
from benchmarks.targets import OTHER

_TESTS = {">=": operator.ge, ">": operator.gt, "<": operator.lt, "<=": operator.le}


class Goal(NamedTuple):
    store: str
    what: str
    value: float
    must: str = ""  # such as ">= 20"
    aim: str = ""

    def verdict(self, bound):
        if not bound:
            return ""
        test, limit = bound.split()
        outcome = (
            "not measured" if math.isnan(self.value) else "met" if _TESTS[test](self.value, float(limit)) else "MISSED"
        )
        return f"{bound}: {outcome}"


def goals(results):
    measured = {system for cells in results.workloads.values() for system in cells}
    for store in ("sqlite", "postgresql", "cassandra", "cassandra-periodic"):
        if store in measured:
            for row in (
                *_bursts(results, store),
                *_latency(results, store),
                *_writes(results, store),
                *_everyday(results, store),
                *_size(results, store),
                *_cassandra(results, store),
                *_load(results, store),
                *_pipelines(results, store),
                *_flow(results, store),
                *_against_other(results, store),
            ):
                yield Goal(store, *row)


def _bursts(results, store):
    burst, sqlite = partial(results.median, "burst"), store == "sqlite"
    cassandra = store.startswith("cassandra")
    for round in ("first", "later"):
        for end in ("commit", "start"):
            rate = burst(store, f"{round}.{end}s_per_s")
            pgqueuer = _faster_pgqueuer(results, "burst", f"{round}.{end}s_per_s")
            what = f"{round} burst to the last {end}, times"
            yield (
                f"{what} APScheduler",
                rate / burst("apscheduler", f"first.{end}s_per_s"),
                ">= 20" if sqlite else ">= 10",
            )
            if end == "commit":
                yield f"{what} APScheduler (WAL)", rate / burst("apscheduler-wal", "first.commits_per_s")
            yield f"{what} the faster PGQueuer", rate / pgqueuer, *(("", ">= 1") if cassandra else (">= 1", ">= 2"))
        if cassandra:
            yield f"{round} burst, requests a run", burst(store, f"{round}.requests_a_run"), "< 0.1"


def _faster_pgqueuer(results, workload, figure):
    rates = [results.median(workload, peer, figure) for peer in ("pgqueuer", "pgqueuer-pool")]
    return max((rate for rate in rates if not math.isnan(rate)), default=math.nan)


def _everyday(results, store):
    for read in READS:
        yield f"{read} with many jobs, ms", results.median("overview", store, f"{read}_ms"), "< 200"
    if store != "postgresql":
        return
    pgqueuer = _faster_pgqueuer(results, "sustained", "per_s")
    for workload in ("sustained", "purged"):
        rate = partial(results.median, workload, store)
        yield f"{workload}, times the faster PGQueuer", rate("per_s") / pgqueuer, ">= 1", ">= 1.5"
        yield f"{workload}, late rate times the early one", rate("late_per_s") / rate("early_per_s"), ">= 0.9"
    yield "enqueue to start when notified, p50 ms", results.median("enqueue", store, "p50_ms"), "<= 5"
    yield "enqueue to start when notified, p99 ms", results.median("enqueue", store, "p99_ms"), "<= 20", "<= 10"


def _latency(results, store):
    yield "lateness of known work, p99 ms", results.median("lateness", store, "p99_ms"), "< 50", "< 5"
    yield "enqueue to start, p99 ms", results.median("enqueue", store, "p99_ms"), "< 300", "< 50"
    if store != "sqlite":
        yield "spread, p99 ms", results.median("spread", store, "p99_ms"), "< 250", "< 50"
        yield (
            "spread keeps up: last commit after last due, ms",
            results.median("spread", store, "last_commit_ms"),
            "< 1000",
        )


def _writes(results, store):
    rate = partial(results.median, "scheduling")
    single, pipelined = rate(store, "single_per_s"), rate(store, "pipelined_per_s")
    if store == "sqlite":
        apscheduler = rate("apscheduler-wal", "single_per_s")
        yield "scheduling singly, times APScheduler (WAL)", single / apscheduler, ">= 1"
        yield "scheduling pipelined, times APScheduler (WAL)", pipelined / apscheduler, ">= 10"
    if store in ("sqlite", "postgresql"):
        bounds = ("", ">= 1") if store == "sqlite" else (">= 0.9", ">= 1.2")
        yield "scheduling singly, times PGQueuer", single / rate("pgqueuer", "single_per_s"), *bounds
        yield "scheduling pipelined, times PGQueuer's bulk", pipelined / rate("pgqueuer", "bulk_per_s"), "", ">= 1"
    if store != "sqlite":
        rates = [results.median("producers", store, f"{count}_per_s") for count in (1, 2, 4, 8)]
        yield "producers, errors", max(results.samples("producers", store, "errors"), default=math.nan), "<= 0"
        yield "eight producers, times one", rates[-1] / rates[0], ">= 1"
        yield "producers, least gain from doubling them", min(b / a for a, b in pairwise(rates)), "", "> 1"


def _size(results, store):
    def figure(workload, name):
        return results.median(workload, store, name)

    for workload, bounds in (("large", ("<= 1.5", "")), ("huge", ("<= 1.5", "<= 1.1"))):
        slowing = figure("burst", "first.commits_per_s") / figure(workload, "first.commits_per_s")
        cpu = figure(workload, "first.node_cpu_us") / figure("burst", "first.node_cpu_us")
        yield f"{workload} burst, time a run against the burst's", slowing, *bounds
        yield f"{workload} burst, node CPU a run against the burst's", cpu, *bounds
    yield "large burst, node MB", figure("large", "node_mb"), "< 300"
    yield "huge burst, node MB", figure("huge", "node_mb"), "< 500"

    what = "many stored" if math.isnan(count := figure("stored", "tasks")) else f"{count:,.0f} stored"
    # "As with none" is taken as within one slow poll, and within half a percent of a core.
    for name, label, bound in (("start_ms", "start-up ms", "< 100"), ("cpu_percent", "idle % of a core", "< 0.5")):
        yield (
            f"{what}, {label} more than with none",
            figure("stored", f"full.{name}") - figure("stored", f"empty.{name}"),
            bound,
        )
    yield f"{what}, idle % of a core", figure("stored", "full.cpu_percent"), "< 2"

    yield "two nodes, times one", figure("nodes", "2_per_s") / figure("nodes", "1_per_s")
    yield "four nodes, times one", figure("nodes", "4_per_s") / figure("nodes", "1_per_s"), ">= 3.4", ">= 3.9"


def _cassandra(results, store):
    def figure(workload, name):
        return results.median(workload, store, name)

    if not store.startswith("cassandra"):
        return
    times_bare = figure("bare", "enqueue_ms") / figure("bare", "insert_ms")
    yield "single enqueue, times a bare conditional insert", times_bare, "<= 2", "<= 1.5"
    gain, busy = figure("bare", "8_per_s") / figure("bare", "1_per_s"), figure("bare", "8_cpu_percent")
    # Either will do: producers cannot gain more once the cores are saturated.
    yield "eight producers, times one, unless the cores are saturated", gain, "" if busy >= 90 else ">= 3"
    yield "eight producers, % of all cores, unless they store three times as much", busy, "" if gain >= 3 else ">= 90"
    yield "requests for a lone job", figure("lone_job", "requests_a_job"), "<= 9", "<= 6"
    yield "requests for a lone slice", figure("lone", "requests_a_run"), "<= 7", "<= 6"
    yield "1,000 tasks over 10 s, p99 ms", figure("spread", "p99_ms"), "<= 50", "<= 10"
    yield "pointers that a node reads, times its share", figure("pointers", "share_read") * SHARERS, "<= 1.5"
    # Waiting for its heartbeats to be missed would take two seconds more.
    later = figure("pointers", "seconds_with_a_death") - figure("pointers", "seconds")
    yield "burst, seconds more if one of four nodes has just died", later, "< 1"


def _load(results, store):
    for workload in GROUPS["load"]:
        if store.removesuffix("-periodic") not in RUNS_ON[workload]:
            continue
        for what, *rest in _load_goals(workload, partial(results.median, workload, store)):
            yield f"{workload}, {what}", *rest
        if workload != "idle_queues":
            # The worst sample, since a median would hide a lease that is lost in one run of three.
            for name in ("leases_lost", "repeated_runs", "unfinished"):
                worst = max(results.samples(workload, store, name), default=math.nan)
                yield f"{workload}, {name.replace('_', ' ')}", worst, "<= 0"


def _load_goals(workload, figure):
    match workload:
        case "sleepers":
            yield "seconds to the last commit", figure("seconds"), "<= 7"
            yield "threads", figure("threads"), "< 50"
        case "batches":
            yield "worst wait in another queue, ms", figure("other_queue_worst_ms"), "< 2000", "< 300"
        case "payloads":
            yield "memory behind small jobs, times alone", figure("mixed.node_mb") / figure("alone.node_mb"), "<= 1.25"
        case "limits":
            fastest = max(figure(f"{count}.unlimited_per_s") for count in QUEUE_COUNTS)
            for count in QUEUE_COUNTS:
                rate = figure(f"{count}.limited_per_s")
                yield f"{count} queues, times unlimited", rate / figure(f"{count}.unlimited_per_s"), ">= 0.5"
                yield f"{count} queues, times the fastest unlimited", rate / fastest, "", ">= 0.5"
        case "idle_queues":
            yield "% of a core", figure("cpu_percent"), "< 10", "< 2"
        case "failures":
            # The allocator may keep the 10 MB that each of the 16 workers last used.
            yield "MB held afterwards", figure("many.held_mb"), "< 200", "< 50"
            yield "MB more after five times as many", figure("many.held_mb") - figure("few.held_mb"), "< 50"


def _pipelines(results, store):
    def ratio(workload, name):
        linked, plain = (results.median(workload, store, name.format(kind)) for kind in ("linked", "plain"))
        return linked / plain

    bound = "< 300" if store.startswith("cassandra") else "< 100"
    yield "input to dependent, p99 ms", results.median("handoff", store, "p99_ms"), bound
    for shape in ("equal", "mixed"):
        for name, what in (("cpu", "node CPU"), ("time", "time")):
            figure = ratio("slice_cost", f"{shape}.{{}}.{name}_us")
            yield f"pipeline of {shape} intervals, {what} a slice, times a plain one", figure, "<= 1.5"
    yield "held slices, idle % of a core", results.median("held", store, "cpu_percent"), "< 5"
    yield "fan-in, time against the jobs alone", ratio("fan_in", "{}.seconds"), "<= 2"


def _flow(results, store):
    def figure(workload, name, system=store):
        return results.median(workload, system, name)

    def worst(workload, name):
        return max(results.samples(workload, store, name), default=math.nan)

    yield "priority behind a backlog, worst ms", figure("priority", "worst_ms"), "< 1000"
    yield "small groups behind a large one, worst ms", figure("fairness", "worst_ms"), "< 2000"
    for rate in RATES:
        yield f"Rate({rate}), most starts in a second", worst("rates", f"{rate}.most_in_a_second"), f"<= {rate}"
        yield f"Rate({rate}), % of the rate", figure("rates", f"{rate}.percent_of_rate"), ">= 90"
    yield "group_concurrency=1, overlaps", worst("group_order", "overlaps"), "<= 0"
    yield "group_concurrency=1, groups out of order", worst("group_order", "out_of_order"), "<= 0"
    speed = figure("group_order", "limited_per_s") / figure("group_order", "unlimited_per_s")
    yield "group_concurrency=1, times unlimited", speed, ">= 0.5"
    for hold in HOLDS:
        yield f"held by a {hold}, % of a core", figure("held_back", f"{hold}.cpu_percent"), "< 5"
        # A wait is spread over a poll, so the median of 50 wanders by this much.
        later = figure("held_back", f"{hold}.p50_ms") - figure("held_back", "before.p50_ms")
        yield f"held by a {hold}, other work's p50, ms more than before", later, "< 25"
        yield f"held by a {hold}, other work's p99 ms", figure("held_back", f"{hold}.p99_ms"), "< 300"
    poll = 150 if store.startswith("cassandra") else 100
    yield "mail beside slow webhooks, p50 ms", figure("own_workers", "p50_ms"), f"< {poll}"
    yield "mail beside slow webhooks, p99 ms", figure("own_workers", "p99_ms"), "< 300", f"< {poll}"
    if store + OTHER in results.workloads.get("no_options", {}):
        for name, what, bound in (("burst_per_s", "burst rate", ">= 1"), ("p50_ms", "single job's wait", "<= 1")):
            ratio = figure("no_options", name) / figure("no_options", name, store + OTHER)
            yield f"no flow options, {what}, times the other checkout's", ratio, bound


def _against_other(results, store):
    if store + OTHER in results.workloads.get("burst", {}):
        for round in ("first", "later"):
            for name, what in (("commits_per_s", "rate to the last commit"), ("node_cpu_us", "node CPU a run")):
                ours, theirs = (results.median("burst", it, f"{round}.{name}") for it in (store, store + OTHER))
                yield f"{round} burst, {what}, times the other checkout's", ours / theirs
