"""Dependents that wait in a node's memory, and are judged without a read. The test takes the node's steps itself."""

from unittest.mock import patch

import pytest

from taskservice.engine.claiming import gate
from taskservice.model import edits, runs
from taskservice.model.record import Definition
from taskservice.model.registration import Request
from taskservice.model.schedule import Schedule
from taskservice.repository import catalog, pipelines
from taskservice.timing.times import HOUR, SECOND

from .mutants.pipelines import NO_REFRESH_FOR_A_NEW_UPSTREAM
from .test_flow_races import Member, ids
from .test_races import START, ScriptedSession


class Piped(Member):
    def __init__(self):
        super().__init__(ScriptedSession(), "node")
        self.context.lease = 60 * SECOND
        self.claimer = self.node.claimer
        self.deferrals = self.claimer._gate.deferrals

    def schedule(self, id, *after, hours=1, back=1):
        definition = Definition(Schedule(hours * HOUR, START), after=after)
        request = Request(id, "default", "work", definition, b"0", START - back * HOUR, 0)
        catalog.register(self.store, [request], self.world.now)

    def edit(self, id, edit, *arguments):
        self.store.change([id], lambda _, record: edit(record, *arguments, self.world.now), reindex=True)

    def record(self, id):
        return self.store.read([id])[id]

    def end(self, calls, kind="succeeded"):
        """End these calls and commit them, without claiming."""
        for call in calls:
            call.reports = [runs.Report(call.claims[0].token, kind, self.world.now, 1000)]
            self.pool.finished.append(call)
        self.wait(0.3)
        self.node.maintain(chain=True)

    def start(self, *expected, seconds=1):
        calls = self.begin(self.claim(seconds))
        assert ids(calls) == list(expected)
        return calls


@pytest.fixture
def node():
    return Piped()


@pytest.fixture
def running(node):
    """The call of "a", for which "b" waits."""
    node.schedule("a")
    node.schedule("b", "a")
    calls = node.start("a")
    assert list(node.deferrals.ids) == ["b"]
    return calls


def test_a_chain_that_falls_due_together_is_never_stored_as_held_and_reads_no_input(node):
    for names in ("a", "ba", "cb"):
        node.schedule(*names)
    with patch.object(gate.Gate, "examine", side_effect=AssertionError):
        for id in "abc":
            assert not runs.is_held(node.record(id))
            node.end(node.start(id))
    assert [node.record(id).log[-1].outcome for id in "abc"] == ["succeeded"] * 3


def test_a_slice_starts_once_its_own_inputs_have_caught_up(node):
    node.schedule("a", back=4)
    node.schedule("b", "a", hours=2, back=4)
    node.end(node.start("a"))
    assert list(node.deferrals.ids) == ["b"]
    node.end(node.start("a"))
    node.node.step()
    assert node.record("b").lease and node.record("b").current.slice == START - 2 * HOUR
    assert not node.record("b").spans


def test_a_failed_input_turns_the_wait_into_a_stored_hold(node, running):
    node.end(running, "failed")
    node.start()
    assert runs.is_held(node.record("b")) and not node.deferrals.ids


def test_so_does_a_long_run(node, running):
    node.start(seconds=4)
    assert runs.is_held(node.record("b")) and not node.deferrals.ids
    node.end(running)
    node.start("b")


def test_a_verdict_from_memory_is_for_the_revision_that_waited(node, running):
    node.schedule("b", "a", "unknown")
    node.end(running)
    node.start()
    assert runs.is_held(node.record("b"))


def test_a_verdict_from_memory_is_not_kept_for_long(node, running):
    node.end(running)
    node.edit("a", edits.pause)
    node.edit("a", edits.backfill, START, START)
    node.wait(0.6)
    node.start()
    assert runs.is_held(node.record("b"))


def test_a_task_that_is_examined_while_it_waits_stops_waiting(node, running):
    assert not node.deferrals.defers(node.record("b"), lambda _: None, node.world.now)
    assert not node.deferrals.ids


@pytest.mark.parametrize(("kind", "started"), [("succeeded", ["child"]), ("fatal", [])])
def test_a_job_waits_in_memory_for_parents_that_its_node_runs(node, kind, started):
    node.enqueue("a", "b")
    node.enqueue("child", after=("a", "b"))
    calls = node.begin(node.claim())
    assert sorted(ids(calls)) == ["a", "b"]
    for call, outcome in zip(calls, ("succeeded", kind), strict=True):
        node.start(seconds=0.1)
        assert not runs.is_held(node.record("child"))
        node.end([call], outcome)
    node.start(*started)
    assert runs.is_held(node.record("child")) == (not started)


def test_a_slice_forced_before_its_upstream_task_existed_runs_again(node):
    node.schedule("b", "a")
    node.start()
    node.edit("b", edits.trigger_slice, START)
    node.end(node.start("b"))
    with patch.object(pipelines, "_wake_waiting"):  # its creator dies before it links the two
        node.schedule("a")
    node.end(node.start("a"))
    node.wait(3600)
    ran = []
    while calls := node.begin(node.claim(1)):
        ran += [claim.attempt.slice for call in calls for claim in call.claims if claim.record.id == "b"]
        node.end(calls)
    assert sorted(ran) == [START, START + HOUR], "it is stale"


def test_the_lack_of_that_refresh_is_caught(node):
    with NO_REFRESH_FOR_A_NEW_UPSTREAM(), pytest.raises(AssertionError, match="it is stale"):
        test_a_slice_forced_before_its_upstream_task_existed_runs_again(node)
