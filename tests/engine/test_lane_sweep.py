"""A node with a large ranked backlog finds what its polls miss, without reading the whole lane at once."""

import pytest

from taskservice.api.queues import Queue
from taskservice.engine.claiming import lane_sweep, ranked_backlog
from taskservice.engine.claiming.ranked_backlog import RankedBacklog
from taskservice.engine.cluster.membership import Membership
from taskservice.model import edits
from taskservice.service import components
from taskservice.timing.times import SECOND
from tests.stores.conformance.records import NOW, add, job
from tests.support import on

pytestmark = on("sqlite", "postgresql")


class Watcher:
    """A backlog of 40 tasks, swept in pages of 5."""

    def __init__(self, context, clock):
        self.store, self._clock = context.store, clock
        add(self.store, *(job(f"old{n:02}", NOW + n, group="big") for n in range(40)))
        self._backlog = RankedBacklog(context, Membership(context, True), "default")
        self.poll(60)

    def poll(self, after=1):
        self._clock.advance(after)
        now = self._clock.micros()
        self._backlog.refresh(Queue("default"), now, ahead=True)
        return [hint.id for hint in self._backlog.first(100, [], bool, None, now)]


@pytest.fixture
def watcher(service, clock, monkeypatch):
    service.handler("work")(lambda run: None)
    for module in (lane_sweep, ranked_backlog):
        monkeypatch.setattr(module, "PAGE", 5)
    monkeypatch.setattr(lane_sweep, "NEWEST", 2)
    monkeypatch.setattr(clock, "monotonic", lambda: clock.micros() / SECOND)
    return Watcher(components(service).context, clock)


def test_a_task_that_commits_late_is_found_in_a_second(watcher):
    watcher.poll()
    add(watcher.store, job("late", NOW + 10 * SECOND, now=NOW + 10 * SECOND, priority=1))
    assert watcher.poll()[0] == "late"


def test_a_round_finds_an_old_task_and_drops_only_those_that_are_gone(watcher, clock):
    add(watcher.store, job("buried", NOW + 30, priority=1))
    watcher.store.change(["old20"], lambda _, record: edits.cancel(record, clock.micros()))
    assert "buried" not in watcher.poll()
    add(watcher.store, job("new", clock.micros(), now=clock.micros(), group="big"))
    for _ in range(8):
        found = watcher.poll()
    assert found == ["buried", *(f"old{n:02}" for n in range(40) if n != 20), "new"]


def test_after_a_bulk_enqueue_polls_are_short_and_a_slow_writer_is_still_found(watcher, clock, monkeypatch):
    monkeypatch.setattr(lane_sweep.LaneSweep, "read", lambda *_: ([], set()))
    ranked, sizes, then = watcher.store.ranked, [], clock.micros()

    def slow(*arguments):
        hints = ranked(*arguments)
        sizes.append(len(hints))
        clock.advance(len(hints) / 100)
        return hints

    monkeypatch.setattr(watcher.store, "ranked", slow)
    add(watcher.store, *(job(f"bulk{n:02}", then, now=then, group="big") for n in range(40)))
    watcher.poll()
    add(watcher.store, job("slow", then, now=then, priority=1))
    assert "slow" not in watcher.poll(0.6)
    assert watcher.poll(3)[0] == "slow"
    assert sizes == [40, 0, 41]
