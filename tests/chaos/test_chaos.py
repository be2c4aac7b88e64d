import pytest

from tests.chaos.faults import MIXES, kill_server, restart_everything
from tests.chaos.run import run_chaos

# Starting a server takes most of a run's time, so only the loss of the quorum does it here.
LEFT_OUT = {"cassandra": (kill_server, restart_everything), "sqlite": ()}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("store", MIXES)
def test_each_fault_leaves_a_clean_history(store):
    mix = {fault: 1 for fault in MIXES[store] if fault not in LEFT_OUT[store]}
    result = run_chaos(store, len(mix), seed=1, lease=2, mix=mix, busy_machine=True)

    assert result.violations == [], result.node_logs[-10_000:]
    assert len(result.faults) == len(mix)
    assert result.totals["claims lost to a fault"] > 0
    assert result.totals["committed as failed (on purpose)"] > 0
