import argparse
import random
import signal
import sys
import tempfile
from functools import partial
from statistics import median

from tests.chaos.faults import MIXES
from tests.chaos.run import Result, run_chaos
from tests.servers.process import ServerError


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="python -m tests.chaos", description="Inject real faults under steady load, and check the history."
    )
    parser.add_argument("--store", choices=MIXES, type=str.lower, default="cassandra")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--minutes", type=float, default=25, help="inject no fault that would pass this limit")
    parser.add_argument("--nodes", type=int, choices=(3, 4, 5), default=3)
    parser.add_argument("--lease", type=float, default=3, help="seconds")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="picks the faults, not their timing")
    options = parser.parse_args()
    if options.faults < 1 or options.minutes < 2 or not 1 <= options.lease <= 60:
        parser.error("it needs at least 1 fault and 2 minutes, and a lease of 1 to 60 s")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"{options.faults} faults on {options.store}, {options.nodes} nodes, seed {options.seed}", flush=True)
    try:
        result = run_chaos(**vars(options), say=partial(print, flush=True))
    except ServerError as error:
        sys.exit(f"error: {error}")
    passed = report(result, options.faults)
    if not passed:
        with tempfile.NamedTemporaryFile("w", prefix="taskservice-chaos-", suffix=".log", delete=False) as file:
            file.write(result.node_logs)
        print(f"The nodes' logs are in {file.name}")
    return int(not passed)


def report(result: Result, wanted: int) -> bool:
    done = result.faults.total()
    _table(f"Faults: {done} of {wanted}", dict(result.faults.most_common()))
    _table("Among them", result.details)
    _table("Work", result.totals)
    print(f"\nTime for work to resume, with a lease of {result.lease:g} s")
    on_time = True
    for how, title, target in (("kill", "after a kill", result.lease + 2), ("stop", "after a graceful stop", 1)):
        if times := result.resumed[how]:
            on_time &= max(times) <= target
            print(
                f"  {title}: median {median(times):.2f} s, worst {max(times):.2f} s of {len(times)}; "
                f"target {target:g} s, {'met' if max(times) <= target else 'MISSED'}"
            )
        else:
            print(f"  {title}: not measured")
    print(f"\nViolations: {len(result.violations)}", *result.violations[:50], sep="\n  ")
    return done == wanted and on_time and not result.violations


def _table(title: str, counts: dict[str, int]) -> None:
    if counts:
        print(f"\n{title}", *(f"{count:8,}  {name}" for name, count in counts.items()), sep="\n")


if __name__ == "__main__":
    sys.exit(main())
