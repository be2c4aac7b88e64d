import os
import subprocess
import sys
from pathlib import Path

import pytest

from .__main__ import main
from .cluster import simulate
from .mutants import MUTANTS, catch, loses_race
from .themes import (
    ENDING_THEMES,
    FAIRNESS_THEMES,
    FLOW_THEMES,
    INDEX_THEMES,
    PIPELINE_THEMES,
    STEP_THEMES,
    THEMES,
    seeds_of,
)

SEEDS_A_THEME = 6
SEEDS_A_FLOW_THEME = 2  # each of their mutants runs one more


def results_without_violation(theme, count):
    results = {seed: simulate(seed) for seed in seeds_of(theme.name, count)}
    assert {seed: result.violations[0] for seed, result in results.items() if result.violations} == {}
    return results


@pytest.mark.parametrize("theme", THEMES, ids=lambda theme: theme.name)
def test_the_promises_hold(theme):
    results = results_without_violation(theme, SEEDS_A_THEME)
    assert all(result.runs for result in results.values())
    assert any(result.faults for result in results.values()) == bool(theme.fates)


@pytest.mark.parametrize("theme", PIPELINE_THEMES, ids=lambda theme: theme.name)
def test_no_work_starts_before_its_inputs_or_stays_stale(theme):
    results = results_without_violation(theme, SEEDS_A_THEME)
    assert sum(result.dependent_runs for result in results.values()) > SEEDS_A_THEME


@pytest.mark.parametrize("theme", FLOW_THEMES, ids=lambda theme: theme.name)
def test_limits_hold_and_strand_nothing(theme):
    results = results_without_violation(theme, SEEDS_A_FLOW_THEME)
    assert all(result.runs and result.faults for result in results.values())


@pytest.mark.parametrize("theme", INDEX_THEMES, ids=lambda theme: theme.name)
def test_the_index_leads_nodes_to_all_work(theme):
    results = results_without_violation(theme, 3)
    assert all(result.runs for result in results.values())


@pytest.mark.parametrize("theme", ENDING_THEMES, ids=lambda theme: theme.name)
def test_what_has_ended_is_reported_and_remembered(theme):
    results = results_without_violation(theme, SEEDS_A_THEME)
    assert all(result.runs for result in results.values())


@pytest.mark.parametrize("theme", FAIRNESS_THEMES, ids=lambda theme: theme.name)
def test_groups_and_priorities_get_their_turns_across_nodes(theme):
    results = results_without_violation(theme, 3)
    assert all(result.runs for result in results.values())


@pytest.mark.parametrize("theme", STEP_THEMES, ids=lambda theme: theme.name)
def test_no_finished_step_runs_again_and_nothing_that_it_waits_for_is_lost(theme):
    results = results_without_violation(theme, SEEDS_A_THEME)
    assert sum(result.steps for result in results.values()) > SEEDS_A_THEME


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.name)
def test_a_missing_safeguard_is_caught(mutant):
    assert loses_race(mutant) if callable(mutant.caught_by) else catch(mutant)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(3_000_223, id="a poll across the hour is not spinning"),
        pytest.param(8663, id="a purged task that is stored again and not acknowledged need not be listed"),
        pytest.param(9150, id="a suspended node whose clock is set back past the bound takes a lost lease for valid"),
        pytest.param(9490, id="a third node whose clock is past the bound ends a lease early"),
        pytest.param(8640, id="a caller whose clock is past the bound ends a lease early"),
        pytest.param(8487, id="a sweep that was frozen ends no valid lease"),
    ],
)
def test_rare_histories(seed):
    assert simulate(seed).violations == []


def trace_of(seed):
    lines = []
    return lines, simulate(seed, lines.append)


@pytest.mark.parametrize("seed", [*range(1, len(THEMES), 3), *seeds_of("steps and deploys", 1)])
def test_a_seed_replays_exactly_and_its_trace_changes_nothing(seed):
    lines, result = trace_of(seed)
    assert len(lines) > result.requests / 2
    assert trace_of(seed) == (lines, result)
    assert simulate(seed) == result


def test_a_failing_seed_replays_exactly():
    seed = catch(MUTANTS[0]).seed
    with MUTANTS[0].applied():
        first, second = trace_of(seed), trace_of(seed)
    assert first == second
    assert first[1].violations


def test_a_seed_does_not_depend_on_how_strings_hash():
    seeds = 5, 7, 9, 14, 16, *seeds_of("children", 1)
    script = f"from tests.simulation.cluster import simulate\nfor seed in {seeds}: simulate(seed, print)"
    traces = [
        subprocess.run(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hashing},
            capture_output=True,
            check=True,
        ).stdout
        for hashing in ("1", "2")
    ]
    assert b"FAULT" in traces[0]
    assert traces[0] == traces[1]


def test_the_command_counts_seeds(capsys):
    assert main(["--seeds", "2"]) == 0
    assert capsys.readouterr().out.startswith("2 seeds, 0 with a violation")


def test_the_command_traces_a_failing_seed_and_fails(capsys):
    seed = catch(MUTANTS[0]).seed
    with MUTANTS[0].applied():
        assert main(["--seed", str(seed)]) == 1
    output = capsys.readouterr().out
    assert "UPDATE_TASK" in output
    assert ", slice " in output.splitlines()[-1]
