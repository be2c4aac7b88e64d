"""Run the simulation: many seeds, one seed with its trace, or the mutants."""

import argparse
import logging
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from .cluster import simulate
from .mutants import MOST_TRIES, MUTANTS, catch, loses_race
from .themes import theme_of


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--seeds", type=_positive, metavar="N", help="run N seeds")
    what.add_argument("--seed", type=int, metavar="S", help="replay one seed and print its trace")
    what.add_argument(
        "--mutants", action="store_true", help="take out each safeguard, and see that a seed or a race fails"
    )
    parser.add_argument("--first", type=int, default=0, metavar="S", help="the first of the N seeds (default: 0)")
    parser.add_argument("--jobs", type=_positive, default=1, metavar="J", help="processes to use (default: 1)")
    options = parser.parse_args(arguments)
    if options.seed is not None:
        return _replay(options.seed)
    with ProcessPoolExecutor(options.jobs) as pool:
        return _hunt(pool) if options.mutants else _survey(pool, range(options.first, options.first + options.seeds))


def _positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def _replay(seed):
    violations = simulate(seed, print).violations
    print(*violations or ["no violation"], sep="\n")
    return int(bool(violations))


def _survey(pool, seeds):
    totals, failed = Counter(), 0
    for done, (seed, (result, cpu)) in enumerate(zip(seeds, pool.map(_timed, seeds, chunksize=8), strict=True), 1):
        totals.update(runs=result.runs, steps=result.steps, faults=result.faults, requests=result.requests, cpu=cpu)
        if result.violations:
            failed += 1
            print(f"seed {seed} ({theme_of(seed).name}): {result.violations[0]}", flush=True)
        if done % 1000 == 0 and done < len(seeds):
            print(f"{done:,} seeds so far", flush=True)
    print(
        f"{len(seeds):,} seeds, {failed:,} with a violation; {totals['runs']:,} runs, {totals['steps']:,} steps, "
        f"{totals['faults']:,} faults, {totals['requests']:,} requests, {totals['cpu']:.0f} s of CPU"
    )
    if failed:
        print("Replay one with: python -m tests.simulation --seed S")
    return int(bool(failed))


def _timed(seed):
    began = time.process_time()
    return simulate(seed), time.process_time() - began


def _hunt(pool):
    print("| Safeguard taken out | Caught by |\n| --- | --- |")
    missed = 0
    for mutant, found in zip(MUTANTS, pool.map(_catch, range(len(MUTANTS))), strict=True):
        missed += found is None
        print(f"| {mutant.name} | {found or f'NOTHING: neither a race nor {MOST_TRIES} seeds'} |", flush=True)
    print(f"\n{len(MUTANTS) - missed} of {len(MUTANTS)} mutants caught")
    return int(bool(missed))


def _catch(number):
    logging.disable()  # the races lose leases and fail runs on purpose
    mutant = MUTANTS[number]
    if callable(mutant.caught_by):
        return f"the race `{mutant.caught_by.__name__}`" if loses_race(mutant) else None
    found = catch(mutant)
    return found and f"seed {found.seed} ({mutant.caught_by}, try {found.tries}): {', '.join(found.verdicts)}"


if __name__ == "__main__":
    sys.exit(main())
