import pytest

from tests.chaos.faults import MIXES
from tests.chaos.run import run_chaos


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("store", MIXES)
def test_every_kind_of_fault_leaves_a_clean_history(store):
    result = run_chaos(store, len(MIXES[store]), seed=1, lease=2, minutes=15, busy_machine=True)

    assert result.violations == [], result.node_logs[-10_000:]
    assert len(result.faults) == len(MIXES[store])
    assert result.totals["claims lost to a fault"] > 0
    assert result.totals["committed as failed (on purpose)"] > 0
