import pytest

from taskservice.engine.backlog import Backlog
from taskservice.engine.roster import Roster
from taskservice.queues import Queue
from taskservice.stores.base import Due
from taskservice.times import SECOND
from tests.support import on


@on("sqlite")
@pytest.mark.parametrize(("age", "pause"), [(0, 0.02), (5 * SECOND, 0.1)])
def test_only_new_work_makes_a_node_poll_briskly(service, monkeypatch, age, pause):
    setup = service._setup
    then = setup.clock.micros() - age
    monkeypatch.setattr(setup.clock, "monotonic", lambda: 100.0)
    monkeypatch.setattr(setup.store, "due", lambda *arguments: [Due("t", "work", then, 0, then)])
    backlog = Backlog(setup, Roster(setup, True), "default")
    backlog.refresh(Queue("default"), then + age, True, 1, (), 0)
    backlog.calls.clear()
    assert backlog.next_look() == pytest.approx(100 + pause)
