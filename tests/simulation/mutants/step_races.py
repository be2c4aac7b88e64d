"""Scripted races for the safeguards of steps that seeds seldom need. Each passes, and fails without its safeguard."""

from contextlib import contextmanager
from unittest.mock import patch

from taskservice import Fail, Retry, StepFailed, Task
from taskservice.engine.steps import keeper
from taskservice.model import children, edits, journals, runs, step_edits
from taskservice.model.record import Backoff, Definition
from taskservice.model.registration import Request
from taskservice.repository import catalog, pipelines
from taskservice.repository.journals import read_steps

from ..scripts import Piped

_NO_RETRY = Backoff(0, 0, 1, 0, 0)


class _Died(BaseException):
    """It ends a pass where a crash would, with nothing more stored by its steps."""


class _Flow(Piped):
    """A node with one job, which has a single attempt."""

    def __init__(self, handler, child=lambda run: None):
        super().__init__()
        self.context.handlers = {"work": handler, "child": child}
        self.enqueue("job", retry=_NO_RETRY)

    def run_pass(self):
        """Run whatever is due, and commit it without claiming more."""
        for call in self.claim(1):
            self.pool.execute(call)
        self.node.maintain(chain=False)

    def steps(self):
        return read_steps(self.store, "job", journals.find(self.record("job")))

    def send(self, signal):
        self.edit("job", step_edits.send, signal, b"1", None)

    def lose_lease(self):
        self.edit("job", lambda record, now: runs.expire(record, now, _NO_RETRY))

    def cancel(self):
        self.edit("job", lambda record, now: edits.cancel(record, now, running=True))
        pipelines.deliver(self.store, [self.record("job")], self.world.now)


def step_of_a_stale_run():
    went_on = []

    def handler(run):
        run.step("charge", node.lose_lease)
        went_on.append(True)

    node = _Flow(handler)
    node.run_pass()
    assert (node.steps().by_name, went_on) == ({}, [])


def _order(charges, refund):
    """Its charge fails the first time, and must not be tried again once the refund has begun."""

    def charge():
        charges.append(True)
        if len(charges) == 1:
            raise Fail("declined")

    def handler(run):
        try:
            run.step("charge", charge)
        except StepFailed:
            run.step("refund", refund)

    return handler


def crash_in_a_refund():
    def refund():
        raise _Died

    node = _Flow(_order(charges := [], refund))
    node.run_pass()
    node.edit("job", edits.retry)
    node.run_pass()
    assert len(charges) == 1


def two_retries_after_a_failed_refund():
    refunds = []

    def refund():
        refunds.append(True)
        raise Fail("half done")

    node = _Flow(_order(charges := [], refund))
    node.run_pass()
    node.edit("job", edits.retry)
    node.edit("job", lambda record, now: runs.claim(record, "another", now, now + 1, _NO_RETRY))
    node.lose_lease()
    node.edit("job", edits.retry)
    node.run_pass()
    assert (len(charges), len(refunds)) == (1, 2)


def signal_during_a_pass_that_outlasts_the_timeout():
    def handler(run):
        run.step("first", lambda: None)
        if node.steps().by_name.get("paid"):
            node.send("paid")
            node.wait(11)
        run.receive("paid", timeout=10)

    node = _Flow(handler)
    node.run_pass()
    node.edit("job", edits.trigger)
    node.run_pass()
    assert node.steps().by_name["paid"].status == "waiting"


def signal_from_a_slow_clock():
    node = _Flow(lambda run: run.receive("paid"))
    node.run_pass()
    time = node.record("job").current.slice
    node.edit("job", lambda record, _: step_edits.send(record, "paid", b"1", None, time - 1000))
    assert node.record("job").wake == time


def signal_for_a_replacement():
    node = _Flow(lambda run: None)
    calls, now = node.start("job"), node.world.now
    catalog.register(node.store, [Request("job", "default", "work", Definition(), b"1", now, 1, replaces=True)], now)
    node.send("paid")
    node.end(calls)
    assert [signal.name for signal in node.steps().unread()] == ["paid"]


def _call_one(run):
    run.call("call", Task("child", retry=Retry(0)))


def old_failure_reported_after_a_retry():
    """Two processes report one failure, and the second stalls until the call has been retried."""

    def child(run):
        ids.append(run.task.id)
        raise Fail("on purpose")

    node, ids = _Flow(_call_one, child), []
    node.run_pass()
    with patch.object(pipelines.children, "follow_up", return_value=[]):
        node.run_pass()
    failed = node.record(ids[0])
    pipelines.deliver(node.store, [failed], node.world.now)
    node.run_pass()
    node.edit("job", edits.retry)
    node.run_pass()
    pipelines.deliver(node.store, [failed], node.world.now)
    assert (node.record(failed.id).status, node.steps().outcomes[0]) == ("live", {})


def outcome_reported_twice():
    """The process that reported it died before it had noted that."""
    node = _Flow(lambda run: run.call("call", [Task("child"), Task("elsewhere")]))
    node.run_pass()
    with patch.object(children, "mark_told", return_value=None):
        node.run_pass()
    reported = journals.find(node.record("job"))
    node.wait(3)
    node.run_pass()
    assert len(node.steps().outcomes[0]) == 1
    assert journals.find(node.record("job")) == reported


@contextmanager
def _around_enlisting(before, dies=False):
    """Yields a list that gets the ids of the children."""
    enlist, ids = keeper.enlist_children, []

    def interrupted(*arguments):
        before()
        written = enlist(*arguments)
        ids.extend(child.id for child in written)
        if dies:
            raise _Died
        return written

    with patch.object(keeper, "enlist_children", interrupted):
        yield ids


def crash_after_children_that_a_cancel_missed():
    node = _Flow(_call_one)
    with _around_enlisting(node.cancel, dies=True) as ids:
        node.pool.execute(*node.claim())
    node.lose_lease()
    pipelines.deliver(node.store, [node.record("job")], node.world.now)
    assert [node.record(id).status for id in ids] == ["cancelled"]


def children_stored_after_the_lease():
    node = _Flow(_call_one)
    with _around_enlisting(lambda: (node.cancel(), node.lose_lease())) as ids:
        node.pool.execute(*node.claim())
    assert [node.record(id).status for id in ids] == ["cancelled"]
