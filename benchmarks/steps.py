"""Durable steps: how fast they are stored, and what a job costs while it waits."""

import random
import time
from collections import Counter

from benchmarks.child import Failure
from benchmarks.systems.base import PATIENCE, key
from benchmarks.workloads import (
    _CLOSED_AFTER,
    WORKERS,
    _expect,
    _percentiles,
    _usage_during,
    _verified_starts,
)

_STEPPED = "benchmarks.systems.stepped:Stepped"
_DBOS = "benchmarks.systems.durable_steps:DbosStepped"
_STEPS_A_JOB = 10


def many_steps(target, sizes):
    """1,000 jobs of ten steps. DBOS is given the better of a thread for each job, and 16 threads."""
    samples = []
    for settings in [()] if target.is_product else [(None,), (WORKERS,)]:
        with target.fresh():
            samples.append(_drain(target, sizes.step_jobs, _STEPS_A_JOB, *settings))
    return {"jobs": sizes.step_jobs, "steps_per_s": max(samples)}


def step_chain(target, sizes):
    """One job of 2,000 steps, one after another."""
    return {"steps": sizes.chain, "steps_per_s": _drain(target, 1, sizes.chain)}


def long_job(target, sizes):
    """One job of 10,000 steps: its last tenth against its first. The last step is a receive, on a fresh node."""
    loader, first, second = _spawn(target, 3)
    steps = sizes.long_job - 1
    loader.call("add", 1, steps, ["receive"])
    first.call("serve")
    _await_waiting(first, 1)
    first.call("stop")
    second.call("watch_reads")
    second.call("serve")
    loader.call("send_at", [0])
    second.call("await_runs", 1)
    [[went_on]] = _verified_starts([second], 1, 1)
    times = _verified_steps([first, second], 1, steps)
    tenth = max(steps // 10, 1)
    return {
        "steps": sizes.long_job,
        "first_step_ms": (times[tenth] - times[0]) / tenth * 1000,
        "last_step_ms": (times[-1] - times[-1 - tenth]) / tenth * 1000,
        "resume.ms": (went_on - second.call("first_passes")[key(0)]) * 1000,
        **{f"resume.{name}": count for name, count in second.call("reads").items()},
    }


def dormant(target, sizes):
    """An idle node with no jobs, and with 100,000 of which half sleep and half wait for a signal."""
    loader, runner = _spawn(target, 2)
    figures = {"jobs": sizes.dormant, **_idle(target, sizes, "empty")}
    loader.call("add", sizes.dormant, 0, ["sleep", "receive"])
    runner.call("serve")
    _await_waiting(runner, sizes.dormant)
    figures |= _idle(target, sizes, "runner", runner)
    _expect(len(runner.call("first_passes")), sizes.dormant, "jobs that began")
    _expect(runner.call("count_passes"), sizes.dormant, "calls of the handler")
    figures |= _idle(target, sizes, "full")
    _expect(loader.call("waiting"), sizes.dormant, "jobs that still wait")
    return figures


def signals(target, sizes):
    """From `enqueue` to a job's start, and then from `send` to its going on, about 30 a second from another process."""
    producer, node = _spawn(target, 2)
    count = sizes.signals
    node.call("serve")
    enqueued = producer.call("enqueue_at", _paced(count))
    _await_waiting(node, count)
    sent = producer.call("send_at", _paced(count))
    node.call("await_runs", count)
    [went_on] = _verified_starts([node], count, 1)
    _verified_steps([node], count, 1)
    first_passes = node.call("first_passes")
    started = [first_passes[key(number)] for number in range(count)]
    figures = {"jobs": count}
    for name, calls, ends in (("enqueue", enqueued, started), ("send", sent, went_on)):
        delays = [end - call for call, end in zip(calls, ends, strict=True)]
        figures |= {f"{name}.{figure}": value for figure, value in _percentiles(delays).items()}
    return figures


def _spawn(target, count):
    children = target.spawn(count, _STEPPED if target.is_product else _DBOS)
    children[0].call("connect")
    return children


def _drain(target, jobs, steps, *settings):
    """Steps a second, from the start of the first until the last has been stored."""
    loader, node = _spawn(target, 2)
    loader.call("add", jobs, steps)
    node.call("serve", *settings)
    node.call("await_runs", jobs)
    [ends] = _verified_starts([node], jobs, 1)
    return jobs * steps / (max(ends) - _verified_steps([node], jobs, steps)[0])


def _idle(target, sizes, label, node=None):
    """By default it is a fresh node, whose memory holds nothing from running the jobs."""
    is_fresh = node is None
    if is_fresh:
        [node] = _spawn(target, 1)
        node.call("serve")
    time.sleep(min(_CLOSED_AFTER, sizes.idle_for))
    used = _usage_during(target, node, sizes.idle_for)
    figures = {"cpu_percent": used["cpu"] / used["time"] * 100, "node_mb": node.megabytes()}
    if "server_cpu" in used:
        figures["server_cpu_percent"] = used["server_cpu"] / used["time"] * 100
    node.call("stop")
    if is_fresh:
        _expect(node.call("count_passes"), 0, "jobs that an idle node ran")
    return {f"{label}.{name}": value for name, value in figures.items()}


def _paced(count):
    times = [time.time() + 1]
    while len(times) < count:
        times.append(times[-1] + random.uniform(0.01, 0.05))
    return times


def _await_waiting(node, jobs):
    deadline = time.time() + PATIENCE
    while (passes := node.call("count_passes")) < jobs or node.call("waiting") < jobs:
        if time.time() > deadline:
            raise Failure(f"of {jobs:,} jobs, {passes:,} began, and not all came to wait")
        time.sleep(0.2)


def _verified_steps(nodes, jobs, steps):
    """Check that each step of each job ran once, and return their times in order."""
    ran = [step for node in nodes for step in node.call("steps")]
    runs = Counter({(key(job), number): 0 for job in range(jobs) for number in range(steps)})
    runs.update((id, number) for id, number, _ in ran)
    _expect(dict(Counter(runs.values())), {1: jobs * steps}, "steps by number of runs")
    return sorted(moment for _, _, moment in ran)
