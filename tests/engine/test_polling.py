import pytest

from taskservice.api.queues import Queue
from taskservice.engine.claiming.estimates import Estimates
from taskservice.engine.claiming.finder import Finder
from taskservice.engine.cluster.membership import Membership
from taskservice.service import components
from taskservice.stores.protocols import Due
from taskservice.timing.times import SECOND
from tests.support import on


@on("sqlite")
@pytest.mark.parametrize(("age", "pause"), [(0, 0.02), (5 * SECOND, 0.1)])
def test_only_new_work_makes_a_node_poll_briskly(service, monkeypatch, age, pause):
    context = components(service).context
    then = context.clock.micros() - age
    monkeypatch.setattr(context.clock, "monotonic", lambda: 100.0)
    monkeypatch.setattr(context.store, "due", lambda *arguments: {"default": [Due("t", "work", then, 0, then)]})
    membership = Membership(context, True)
    finder = Finder(context, membership, Estimates(context, membership), lambda: bool, is_paced=True)
    finder.refresh([Queue("default")], then + age, 1, 0, ahead=True, hasty=True)
    backlog = finder.backlogs["default"]
    backlog.calls.clear()
    assert backlog.next_poll() == pytest.approx(100 + pause)


@on("sqlite")
@pytest.mark.parametrize(("gap", "is_timed", "is_wide"), [(0, False, True), (0, True, False), (1000, False, False)])
def test_only_a_burst_for_an_untimed_handler_widens_a_poll(service, monkeypatch, gap, is_timed, is_wide):
    context, asked = components(service).context, []
    now = context.clock.micros()

    def due(limits, handlers, horizon):
        asked.append(limits["default"])
        return {"default": [Due(str(n), "work", now + SECOND // 2 + n * gap, n) for n in range(limits["default"])]}

    monkeypatch.setattr(context.store, "due", due)
    membership = Membership(context, True)
    estimates = Estimates(context, membership)
    monkeypatch.setattr(estimates, "has_timed", lambda handler: is_timed)
    finder = Finder(context, membership, estimates, lambda: bool, is_paced=True)
    for _ in range(2):
        finder.hurry()
        finder.refresh([Queue("default")], now, 16, 0, ahead=True, hasty=True)
    assert asked == [32, 16_384 if is_wide else 32]


@on("sqlite")
@pytest.mark.parametrize(("count", "takes_all"), [(100, True), (2000, False)])
def test_a_large_backlog_is_divided_with_a_node_that_has_just_started(service, monkeypatch, count, takes_all):
    service.handler("work")(print)
    context = components(service).context
    now = context.clock.micros()
    hints = [Due(str(number), "work", now - SECOND, number) for number in range(count)]
    monkeypatch.setattr(context.store, "due", lambda *arguments: {"default": hints})
    membership = Membership(context, True)
    membership.beat([], [])
    with monkeypatch.context() as other:
        other.setattr(context, "node", "newcomer")
        Membership(context, True).publish()
    finder = Finder(context, membership, Estimates(context, membership), lambda: bool, is_paced=True)
    finder.refresh([Queue("default")], now, count, 0, ahead=True, hasty=True)
    membership.refresh()
    own = [hint for hint in hints if membership.owns("default", "work", hint.id)]
    assert count / 3 < len(own) < count * 2 / 3
    assert [hint for (hint,) in finder.backlogs["default"].calls] == (hints if takes_all else own)


@on("sqlite")
@pytest.mark.parametrize(("announced_after", "pause"), [(0, 0.1), (0.01, 0.1), (0.5, 0.02)])
def test_a_job_that_is_found_just_before_it_is_announced_starts_no_brisk_polling(
    service, monkeypatch, announced_after, pause
):
    context, monotonic = components(service).context, [100.0]
    now = context.clock.micros()
    found = [Due("t", "work", now, 0, now)]

    def due(*arguments):
        if found and not announced_after:
            finder.announce({"default"})
        return {"default": [found.pop()] if found else []}

    monkeypatch.setattr(context.clock, "monotonic", lambda: monotonic[0])
    monkeypatch.setattr(context.store, "due", due)
    membership = Membership(context, True)
    finder = Finder(context, membership, Estimates(context, membership), lambda: bool, is_paced=True)
    finder.refresh([Queue("default")], now, 1, 0, ahead=True, hasty=True)
    finder.backlogs["default"].calls.clear()
    if announced_after:
        monotonic[0] += announced_after
        finder.announce({"default"})
    finder.refresh([Queue("default")], now, 1, 0, ahead=True, hasty=True)
    assert finder.next_poll() == pytest.approx(monotonic[0] + pause)
