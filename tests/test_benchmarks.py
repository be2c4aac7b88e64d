"""The benchmark harness still drives the product, and its goals can be missed. Nothing here is timed."""

import math
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from benchmarks import cores, flow, load, matrix, steps
from benchmarks.child import Failure
from benchmarks.goals import goals
from benchmarks.results import Results
from benchmarks.targets import open_targets
from benchmarks.workloads import QUICK


@pytest.fixture
def target():
    return open_targets(ExitStack(), ["sqlite"], None)["sqlite"]


def verdicts(tmp_path, workload, samples):
    results = Results(tmp_path / "results.json")
    results.workloads = {workload: {"postgresql": {"samples": samples}}}
    return {goal.what: goal.verdict for goal in goals(results) if not math.isnan(goal.value)}


def test_a_load_workload_gives_a_figure_for_each_of_its_goals(target, tmp_path):
    with target.fresh():
        figures = load.sleepers(target, QUICK)

    assert (figures["unfinished"], figures["repeated_runs"]) == (0, 0)
    assert len(verdicts(tmp_path, "sleepers", [figures])) == 5


@pytest.mark.parametrize("workload", [matrix.options, matrix.collections], ids=lambda workload: workload.__name__)
def test_the_matrix_gives_a_figure_for_each_of_its_goals(target, tmp_path, workload):
    with target.fresh():
        figures = workload(target, QUICK)

    assert len(verdicts(tmp_path, workload.__name__, [figures])) == 2


def test_two_processes_are_judged_against_one(target, tmp_path):
    with target.fresh():
        figures = cores.processes(target, QUICK)

    assert list(verdicts(tmp_path, "processes", [figures])) == ["CPU-bound jobs on two processes, times one"]
    assert list(verdicts(tmp_path, "processes", [{"times_one": 1.7}]).values()) == ["MISSED"]


def test_one_cell_over_its_bound_misses_the_goal(tmp_path):
    figures = {"a.times_plain": 1, "b.times_plain": 3.1, "a.times_smaller": 1.3, "b.times_smaller": 1}

    assert verdicts(tmp_path, "pairs", [figures]) == {
        "pairs, the worst cell: b.times_plain": "MISSED",
        "pairs, the worst cell: a.times_smaller": "met",
    }


def test_a_flow_workload_gives_a_figure_for_each_of_its_goals(target, tmp_path):
    with target.fresh():
        figures = flow.own_workers(target, QUICK)

    assert len(verdicts(tmp_path, "own_workers", [figures])) == 1


@pytest.mark.parametrize(("name", "count"), [("long_job", 2), ("dormant", 2), ("signals", 1)])
def test_a_steps_workload_gives_a_figure_for_each_of_its_goals(target, tmp_path, name, count):
    with target.fresh():
        figures = getattr(steps, name)(target, QUICK)

    assert len(verdicts(tmp_path, name, [figures])) == count
    if name == "long_job":
        assert figures["resume.reads"] > 0, "the meter must see the reads that it judges"


def test_steps_are_judged_against_dbos(target, tmp_path):
    with target.fresh():
        ours = steps.many_steps(target, QUICK)
    results = Results(tmp_path / "results.json")
    cells = {"postgresql": {"samples": [ours]}, "dbos": {"samples": [{"steps_per_s": ours["steps_per_s"] / 4}]}}
    results.workloads = {"many_steps": cells, "step_chain": cells}

    assert [goal.verdict for goal in goals(results) if not math.isnan(goal.value)] == ["MISSED", "met"]


@pytest.mark.parametrize(("times_faster", "verdict"), [(2, "met"), (2.1, "MISSED")])
def test_mysql_is_judged_against_half_of_postgresql(tmp_path, times_faster, verdict):
    results = Results(tmp_path / "results.json")
    cells = {"mysql": {"samples": [{"per_s": 100}]}, "postgresql": {"samples": [{"per_s": 100 * times_faster}]}}
    results.workloads = {"drain": cells, "sustained": cells}

    judged = [(goal.store, goal.verdict) for goal in goals(results) if not math.isnan(goal.value)]
    assert judged == [("mysql", verdict)] * 2


@pytest.mark.parametrize(("fastest", "verdict"), [(100, "met"), (101, "MISSED")])
def test_sustained_load_is_judged_against_the_fastest_peer_that_gave_a_figure(tmp_path, fastest, verdict):
    rates = {"postgresql": 150, "celery": 10, "pgqueuer": fastest, "sqlite": 900, "cassandra-periodic": 900}
    results = Results(tmp_path / "results.json")
    cells = {system: {"samples": [{"per_s": rate}]} for system, rate in rates.items()}
    results.workloads = {"sustained": {"awa": {"samples": []}, **cells}}

    assert [goal.verdict for goal in goals(results) if not math.isnan(goal.value)] == [verdict]


@pytest.mark.parametrize("numbers", [[0], [0, 0], [0, 1, 1], [0, 2]])
def test_a_sample_with_a_step_missing_or_repeated_does_not_count(numbers):
    node = SimpleNamespace(call=lambda method: [("task-0", number, 0.0) for number in numbers])

    with pytest.raises(Failure, match="steps by number of runs"):
        steps._verified_steps([node], 1, 2)


def test_a_rate_is_judged_over_every_span_and_every_sample(tmp_path):
    assert flow.most_in_a_span([0.1, 0.9, 0.95, 1.1, 1.8, 2.9], 1) == 4
    samples = [{"20.most_in_a_second": most} for most in (20, 21, 20)]
    assert "MISS" in verdicts(tmp_path, "rates", samples)["Rate(20), most starts in a second"]


def test_one_lost_lease_in_three_samples_misses_the_goal(tmp_path):
    clean, lossy = {"leases_lost": 0}, {"leases_lost": 1}

    assert "MISS" not in verdicts(tmp_path, "cpu_bound", [clean] * 3)["cpu_bound, leases lost"]
    assert "MISS" in verdicts(tmp_path, "cpu_bound", [clean, lossy, clean])["cpu_bound, leases lost"]


def test_another_checkout_is_never_stood_in_for_by_this_one(target, tmp_path, capfd):
    target.checkout = tmp_path

    with target.fresh(), pytest.raises(Failure):
        target.spawn(1)

    assert f"not from {tmp_path}" in capfd.readouterr().err
