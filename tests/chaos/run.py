"""One chaos run: load, faults one after another, a quiet end, and the verdict."""

import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from random import Random

from taskservice import StoreError, TaskService
from tests.chaos import flow, history, pipeline
from tests.chaos.faults import MIXES, plan
from tests.chaos.resuming import Resumption, late, resumption
from tests.chaos.stage import Stage, micros
from tests.chaos.stalls import Stalls
from tests.checker import Committed, Fault, check
from tests.cluster.fleet import PATIENCE, Fleet, most_at_once
from tests.cluster.workload import LIMIT, QUEUES, Workload
from tests.servers.cassandra import LocalCluster
from tests.servers.mysql import LocalMysql
from tests.servers.postgres import LocalPostgres

# Kept back from the time limit, for the last fault and for reading the ledger.
_CLOSING_TIME = 75
# Java interprets a new server's code at first. For some seconds, runs then start up to a second late with no fault.
_CASSANDRA_WARM_UP = 15


@dataclass
class Result:
    lease: float
    faults: Counter = field(default_factory=Counter)
    details: Counter = field(default_factory=Counter)
    totals: dict[str, int] = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)
    resumptions: list[Resumption] = field(default_factory=list)
    node_logs: str = ""


def run_chaos(
    store, faults, *, seed, nodes=3, lease=3.0, minutes=12.0, outage=30.0, mix=None, replicas=3, say=print
) -> Result:
    began, random, result = time.monotonic(), Random(seed), Result(lease)
    with ExitStack() as stack:
        servers, url = _start_store(stack, store, replicas)
        stalls = stack.enter_context(Stalls())
        client = stack.enter_context(TaskService(url))
        fleet = stack.enter_context(Fleet(url, lease=lease, queues=QUEUES, links=True))
        stage = Stage(fleet, servers, stalls, nodes, lease, outage, random)
        # Three Cassandra servers, the nodes and their proxies have to fit on two cores.
        probes, jobs, step = (2 * nodes, 1.5, 3) if store == "cassandra" else (8 * nodes, 20, 1)
        also = pipeline.tasks(step) + flow.tasks(step)
        with Workload(client, probes=probes, jobs_a_second=jobs, long_run=lease + 0.5, also=also) as workload:
            last_call = began + minutes * 60 - _CLOSING_TIME
            if store == "cassandra":
                time.sleep(_CASSANDRA_WARM_UP)
            recovered = _recovers(fleet, workload)
            for number, fault in enumerate(plan(mix or MIXES[store], faults, random), 1):
                if not recovered:
                    break
                if time.monotonic() > last_call:
                    say("Out of time. The run needs two idle cores.")
                    break
                name = fault.__name__.replace("_", " ")
                say(f"{time.monotonic() - began:4.0f} s  fault {number}: {name}")
                fault(stage)
                result.faults[name] += 1
                recovered = _recovers(fleet, workload)
            if not recovered:
                result.violations.append(f"behind: the probes did not catch up in {PATIENCE} s")
        through = time.time()
        if not _finishes(client, fleet, workload, through):
            result.violations.append(f"stalled: after the last fault, due work did not move for {PATIENCE} s")
        for node in stage.live:
            node.stop() if node.running else result.violations.append(f"died: {node.name} ended by itself")
        _judge(result, client, stage, workload, through)
    return result


def stall_excuses(stalls: Stalls, lease: float) -> list[Fault]:
    """A node may lose a lease with no other fault to blame only if the machine stalled for a third of one."""
    return [Fault("stall", micros(start), micros(end)) for start, end in stalls.long_ones(lease / 3, within=lease)]


def _start_store(stack: ExitStack, store: str, replicas: int):
    """Servers of the run's own, whatever the environment names, since they will be killed."""
    if store == "cassandra":
        servers = stack.enter_context(LocalCluster(nodes=replicas, commitlog_sync="batch"))
        return servers, f"{servers.url('chaos')}?replication={replicas}"
    if store in ("postgresql", "mysql"):
        server = stack.enter_context(LocalMysql() if store == "mysql" else LocalPostgres())
        return server, server.url("chaos")
    return None, f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/tasks.db"


def _holds_by(deadline: float, condition) -> bool:
    while time.monotonic() < deadline:
        with suppress(StoreError):
            if condition():
                return True
        time.sleep(0.1)
    return False


def _recovers(fleet: Fleet, workload: Workload) -> bool:
    """Wait until every probe has started a slice that is not yet due, by a true clock."""
    now = time.time()

    def caught_up():
        starts = (line for node in fleet.nodes if node.running for line in node.lines("start"))
        return workload.probes <= {line.task for line in starts if now < line.slice.timestamp() <= line.at}

    return _holds_by(time.monotonic() + PATIENCE, caught_up)


def _finishes(client, fleet: Fleet, workload: Workload, through: float) -> bool:
    """Wait for the jobs, and the slices up to `through`, for as long as they keep getting fewer."""

    def slices_left(task):
        complete = client.get(task.id).complete_through
        following = complete + task.interval if complete else task.time_slice
        return max((through - following.timestamp()) // task.interval.total_seconds() + 1, 0)

    def has_shrunk():
        nonlocal left
        jobs[:] = [id for id in jobs if (state := client.get(id)) and state.status in ("waiting", "active")]
        before, left = left, min(left, len(jobs) + sum(map(slices_left, workload.recurring)))
        return left < before

    announced = {line.task for line in fleet.lines("succeeded")}
    jobs, left = [job.id for job in workload.jobs if job.id not in announced], float("inf")
    while left and _holds_by(time.monotonic() + PATIENCE, has_shrunk):
        time.sleep(1)
    return not left


def _judge(result: Result, client, stage: Stage, workload: Workload, through: float) -> None:
    fleet = stage.fleet
    ledger = history.committed(client, {line.task for line in fleet.lines("start")})
    stalls = stall_excuses(stage.stalls, stage.lease)
    events = [*history.promised(workload), *history.observed(fleet), *ledger, *stage.excuses, *stalls]
    events += pipeline.EXCUSES
    result.violations += pipeline.started_before_inputs(events) + flow.repeated_steps(fleet)
    result.violations += map(str, check(events, through=micros(through), grace=micros(stage.lease)))
    result.violations += _broken_announcements(fleet, ledger) + _broken_limit(stage, workload) + _crashes(fleet)
    result.details, result.node_logs = +stage.details, fleet.report()
    starts = fleet.lines("start")
    result.resumptions = [resumption(one, starts, workload.probes, stage.stalls) for one in stage.departures]
    result.violations += stage.violations + late(result.resumptions, stage.lease)
    outcomes = Counter(line.outcome for line in ledger)
    result.totals = {
        "runs started": len(starts),
        "runs that had inputs": len(pipeline.dependent_runs(events)),
        "steps finished": len(flow.finished_steps(fleet)),
        "committed as succeeded": outcomes["succeeded"],
        "committed as failed (on purpose)": outcomes["failed"],
        "claims lost to a fault": outcomes["lost"],
        "stale outcomes refused": sum("is refused" in line.text for line in fleet.lines("lease_lost")),
        "jobs acknowledged": len(workload.jobs),
        "jobs answered with an error": workload.unacknowledged,
        "seconds in which a stall excused a lost lease": round(sum(it.until - it.at for it in stalls) / 1e6),
    }


def _broken_announcements(fleet: Fleet, ledger: list[Committed]) -> list[str]:
    kept = {(line.task, line.token) for line in ledger if line.outcome == "succeeded"}
    return [
        f"forgotten: {line.node} announced the success of task {line.task!r}, token {line.token}; the ledger lacks it"
        for line in fleet.lines("succeeded")
        if (line.task, line.token) not in kept
    ]


def _broken_limit(stage: Stage, workload: Workload) -> list[str]:
    narrow = {job.id for job in workload.jobs if job.queue == "narrow"}
    skews = [(fault.at, fault.until + micros(stage.lease)) for fault in stage.excuses if fault.skew]
    most = most_at_once(
        stage.fleet, lambda line: line.task in narrow and not any(a <= micros(line.at) <= b for a, b in skews)
    )
    return [f"over the limit: {most} runs at once in a queue that allows {LIMIT}"] * (most > LIMIT)


def _crashes(fleet: Fleet) -> list[str]:
    """A store's error is logged without a traceback, so one that is no handler's is a bug."""
    logged = [line for line in fleet.lines("log") if "Traceback" in line.text and line.task is None]
    return [f"crashed: {line.node}: {line.text}" for line in logged] + [
        f"crashed: {node.name}: {''.join(node.stray_output)}" for node in fleet.nodes if node.stray_output
    ]
