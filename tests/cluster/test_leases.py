"""The node that is meant to lose its lease has a short one; all others have one that no load can outlast."""

from contextlib import nullcontext
from datetime import datetime, timedelta

from taskservice import Retry, Task
from tests.cluster.fleet import ledger
from tests.support import START, wait_until

SHORT = 1.5
HELD = {"hold": True}


def start_released(fleet, **settings):
    node = fleet.load(**settings)
    node.tell("release")
    node.ask("start")
    return node


def outcomes(client, id):
    return [(entry.outcome, entry.node) for entry in ledger(client, id)]


def test_a_node_that_cannot_renew_starts_nothing_more(fleet, client):
    client.enqueue_many([Task("work", id=f"job{n}", payload=HELD) for n in range(6)]).run()
    a = fleet.start(lease=SHORT, workers=2, links=True)
    a.wait_for("start", after=1)
    a.cut_off()
    b = start_released(fleet)
    wait_until(lambda: len(b.lines("succeeded")) == 6)

    a.ask("release")
    a.wait_for("end", after=1)
    a.reconnect()
    a.wait_for("lease_lost", after=1)
    a.stop()

    held = {line.task for line in a.lines("start")}
    assert len(a.lines("start")) == 2
    assert [line.cancelled for line in a.lines("end")] == [True, True]
    for id in (f"job{n}" for n in range(6)):
        assert outcomes(client, id) == [("lost", a.id)] * (id in held) + [("succeeded", b.id)]


def test_a_node_frozen_past_its_lease_has_its_outcome_refused(fleet, client):
    client.enqueue(Task("work", id="job", payload=HELD)).run()
    a = fleet.start(lease=SHORT)
    stale = a.wait_for("start")
    # Frozen inside a SQLite transaction, it would keep B out until it woke.
    with fleet.file_locked() if fleet.is_sqlite else nullcontext():
        a.freeze()
    b = start_released(fleet)
    fresh = b.wait_for("succeeded")

    a.tell("release")
    a.thaw()
    wait_until(lambda: any("is refused" in line.text for line in a.lines("log", "job")))

    assert a.wait_for("end").cancelled
    assert fresh.token > stale.token
    assert not a.lines("succeeded")
    assert outcomes(client, "job") == [("lost", a.id), ("succeeded", b.id)]


def test_a_restarted_node_recovers_its_old_claims(fleet, client):
    client.enqueue(Task("work", id="job", payload=HELD)).run()
    first = client.schedule_task(datetime.now(), Task("work", id="tick", interval=1, payload=HELD)).run().time_slice
    old, new = fleet.start(lease=SHORT), fleet.load()
    old.wait_for("start", after=1)
    new.ask("release")
    old.kill()
    new.ask("start")

    for id in ("job", "tick"):
        again = new.wait_for("succeeded", id)
        assert (again.slice, again.attempt) == (old.wait_for("start", id).slice, 2)
        assert outcomes(client, id)[:2] == [("lost", old.id), ("succeeded", new.id)]
    assert new.wait_for("succeeded", "tick").slice == first


def test_handlers_that_block_for_three_leases_run_once(fleet, service, clock):
    ids = ["work", "work_async"]
    service.enqueue_many([Task(id, id=id, payload=HELD) for id in ids]).run()
    nodes = fleet.start_many(2, lease=12, manual_clock=START)
    wait_until(lambda: len(fleet.lines("start")) == 2)

    for _ in range(10):
        clock.advance(4)
        for node in nodes:
            node.ask("advance", 4)
        wait_until(lambda: all((service.get(id).lease.expires - clock.now()).total_seconds() > 8 for id in ids))
    for node in nodes:
        node.ask("release")

    for id in ids:
        state = service.outcome(id).run()
        assert (state.status, state.attempts) == ("completed", 1)
    assert len(fleet.lines("start")) == 2


def test_only_a_node_with_the_handler_takes_over(fleet, client):
    a = fleet.start(handlers=["other"])
    b = fleet.start(lease=SHORT)
    client.enqueue(Task("work", id="job", payload=HELD)).run()
    b.wait_for("start")
    b.kill()
    orphan = client.get("job").lease

    # A works on, well past the lease and the closing of the slice in which it ended.
    client.schedule_task(orphan.expires + timedelta(seconds=6), Task("other", id="later")).run()
    a.wait_for("succeeded", "later")
    assert client.get("job").lease == orphan

    replacement = start_released(fleet)
    assert replacement.wait_for("succeeded", "job").attempt == 2
    assert outcomes(client, "job") == [("lost", b.id), ("succeeded", replacement.id)]


def test_the_slot_of_a_killed_node_frees_when_its_lease_ends(fleet, client):
    queues = {"narrow": {"max_concurrency": 1}}
    client.enqueue_many([Task("work", id=f"job{n}", queue="narrow", payload=HELD) for n in range(3)]).run()
    holder, heir = fleet.start(lease=3, queues=queues), fleet.load(queues=queues)
    held = holder.wait_for("start").task
    heir.ask("release")
    holder.kill()
    expires = client.get(held).lease.expires
    heir.ask("start")

    heir.wait_for("succeeded", after=2)
    assert len(holder.lines("start")) == 1
    assert heir.wait_for("start").at >= expires.timestamp()


def test_a_job_that_kills_its_node_fails_and_its_neighbours_do_not(fleet, client):
    retry = Retry(times=2, wait=0)
    neighbours = [Task("work", id=f"job{n}", retry=retry, payload={"seconds": 0.1}) for n in range(4)]
    client.enqueue_many([*neighbours[:2], Task("work", id="bomb", retry=retry, payload={"crash": True})]).run()
    client.enqueue_many(neighbours[2:]).run()

    def settled():
        counts = client.counts()["default"]
        return counts["completed"] + counts["failed"] == 5

    while not settled():
        node = fleet.load(lease=2)
        node.tell("start")
        wait_until(lambda node=node: not node.running or settled())

    assert [state.id for state in client.jobs(status="failed")] == ["bomb"]
    assert [outcome for outcome, _ in outcomes(client, "bomb")] == ["lost"] * 3
    assert [line.attempt for line in fleet.lines("start", "bomb")] == [1, 2, 3]
