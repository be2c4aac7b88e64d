"""`ranked` and `earliest`: tasks with a priority or a group are in a lane of their own, and are found there."""

import pytest
from msgspec.structs import replace

from taskservice.model.limits import RANKED, group_key
from taskservice.timing.times import HOUR, SECOND
from tests.stores.conformance.records import LEASE, NOW, add, claim, commit, due_ids, job, tidy


def ranked_ids(store, horizon, since=None, handlers=("work",), limit=100):
    """A hint may be stale, so each is checked as a node would."""
    records = store.read([hint.id for hint in store.ranked("default", handlers, since, horizon, limit)]).values()
    return {r.id for r in records if r.wake is not None and r.wake <= horizon and r.lane == "default" + RANKED}


def test_each_task_is_in_one_lane_and_its_hint_can_be_ordered(store, make_store):
    add(
        make_store(),
        job("plain"),
        job("urgent", NOW - 48 * HOUR, priority=100, rank=7),
        job("grouped", group="a\\b 'c'", priority=-100),
        job("later", NOW + 1, group="a"),
        job("other handler", handler="other", group="a"),
        job("other queue", queue="other", group="a"),
    )
    hints = store.ranked("default", ["work"], None, NOW, 100)
    assert {(hint.id, hint.handler, hint.priority, hint.group, hint.wake, hint.since, hint.rank) for hint in hints} == {
        ("urgent", "work", 100, "", NOW - 48 * HOUR, NOW - 48 * HOUR, 7),
        ("grouped", "work", -100, group_key("a\\b 'c'"), NOW, NOW, 0),
    }
    assert due_ids(store, NOW + 1) == ["plain"]
    assert ranked_ids(store, NOW + 1, handlers=["work", "other"]) == {"urgent", "grouped", "later", "other handler"}


def test_a_limit_keeps_the_oldest(store, clock):
    add(store, *(job(f"job{n}", NOW + n * SECOND, group="a") for n in range(6)))
    clock.advance(10)
    assert ranked_ids(store, NOW + 10 * SECOND, limit=2) >= {"job0", "job1"}


def test_since_keeps_what_fell_due_or_was_stored_after_it(store, make_store, clock):
    writer, later = make_store(), NOW + 60 * SECOND
    add(writer, job("old", group="a"), job("fell due", later, group="a"))
    assert ranked_ids(store, NOW) == {"old"}
    clock.advance(60)
    add(writer, job("backdated", NOW - HOUR, now=later, priority=1))
    assert ranked_ids(store, later, since=later - SECOND) == {"fell due", "backdated"}
    assert ranked_ids(store, later) == {"old", "fell due", "backdated"}


def test_a_lease_that_ends_is_news_and_keeps_the_jobs_place(store, make_store, clock):
    other = make_store()
    add(other, job("lost", group="a"), job("done", group="a"))
    assert ranked_ids(store, NOW) == {"lost", "done"}
    claim(other, ["lost", "done"])
    commit(other, ["done"])
    assert ranked_ids(store, NOW) == set()
    clock.advance(LEASE / SECOND)
    tidy(store)
    assert ranked_ids(store, NOW + LEASE, since=NOW + LEASE - SECOND) == {"lost"}
    [hint] = store.ranked("default", ["work"], None, NOW + LEASE, 100)
    assert (hint.wake, hint.since) == (NOW + LEASE, NOW)


def test_a_task_changes_lanes_with_its_definition(store, make_store):
    def swap(id, record):
        new = record.revised(NOW)
        new.definition = replace(record.definition, priority=int(id == "promoted"))
        return new

    other = make_store()
    add(other, job("promoted"), job("demoted", priority=1))
    assert (due_ids(store, NOW), ranked_ids(store, NOW)) == (["promoted"], {"demoted"})
    other.change(["promoted", "demoted"], swap)
    assert "demoted" in due_ids(store, NOW)
    assert ranked_ids(store, NOW) == {"promoted"}


def test_earliest_looks_in_both_lanes(store):
    far = NOW + 24 * 400 * HOUR
    add(store, job("far", far, group="a"), job("plain", NOW + 2), job("ranked", NOW + 1, priority=-1))
    add(store, job("other", NOW, handler="other", group="a"), job("elsewhere", NOW - 1, queue="other", group="a"))
    assert store.earliest("default", None).id == "other"
    assert store.earliest("default", []) is None
    for id, wake in (("ranked", NOW + 1), ("plain", NOW + 2), ("far", far)):
        found = store.earliest("default", ["work"])
        assert (found.id, found.handler, found.wake) == (id, "work", wake)
        claim(store, [id], wake)
        commit(store, [id], now=wake)
    assert store.earliest("default", ["work"]) is None


def test_pages_miss_no_task_among_equal_times_and_ranks(store):
    if (pages := store.lane_pages) is None:
        pytest.skip("this store keeps the lane in memory")
    jobs = [job(f"job{n:02}", NOW + n // 7, rank=n % 7 // 3, group="a") for n in range(14)]
    add(store, *jobs, job("later", NOW + HOUR, group="a"), job("other", NOW + 1, handler="other", group="a", rank=-1))
    found, position = pages.ranked_page("default", ["work"], None, NOW + 1, 2)
    while position:
        hints, position = pages.ranked_page("default", ["work"], position, NOW + 1, 2)
        assert len(hints) <= 2
        found += hints
    assert [hint.id for hint in found] == [record.id for record in jobs]
    assert {hint.id for hint in pages.newest_ranked("default", ["work"], NOW + 1, 4)} == {r.id for r in jobs[-4:]}


def test_since_may_move_on_and_then_go_back(store, make_store, clock):
    writer = make_store()
    for seconds in (0, 20, 40):
        clock.advance(20 * bool(seconds))
        now = NOW + seconds * SECOND
        add(writer, job(f"at {seconds}", now, now=now, group="a"))
        assert ranked_ids(store, now, since=now - SECOND) == {f"at {seconds}"}
    assert ranked_ids(store, now, since=NOW + SECOND) == {"at 20", "at 40"}
