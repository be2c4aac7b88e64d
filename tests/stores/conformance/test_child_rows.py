"""A record's long collections are kept in child rows, which are written with it and which no reader sees."""

from random import Random

import pytest
from msgspec.structs import replace

from taskservice.model import pages
from taskservice.model.codec import pack_record
from taskservice.model.record import Checkpoint, Link, Pipeline
from taskservice.model.schedule import Schedule
from taskservice.model.spans import Span
from taskservice.stores.protocols import DELETE
from tests.stores.conformance.records import NOW, add, job


def spans(numbers):
    return tuple(Span(number, number, Schedule(1), "failed") for number in numbers)


def long_job(id="t", count=1000):
    record = job(id)
    record.spans = record.outcomes = spans(range(count))
    record.pipeline = Pipeline(dependents={str(number): Link(number) for number in range(count)})
    record.checkpoints = tuple(Checkpoint(number, 0, b"x" * 1000) for number in range(5))
    return record


def edit(store, change, known=None):
    def decide(_, record):
        new = record.revised(NOW)
        change(new)
        return new

    return store.change(["t"], decide, known)["t"]


def contents(record):
    return record.spans, record.outcomes, list(record.pipeline.dependents.items()), record.checkpoints


def stored_keys(store, *records):
    return set(store.child_rows("t", sorted({page.key for record in records for page in record.pages})))


def test_a_record_is_whole_however_it_is_read(store, make_store):
    add(store, record := long_job(), job("other"))
    assert len(pack_record(record)) < 12_000
    assert contents(make_store().read(["t"])["t"]) == contents(long_job())
    assert contents(make_store().page("waiting:default", None, 2)[1]) == contents(long_job())
    changes = make_store().change(["t", "other"], lambda _, old: old.revised(NOW))
    assert contents(changes["t"].before) == contents(changes["t"].after) == contents(long_job())
    assert changes["other"].after.rev == NOW + 1


@pytest.mark.parametrize(
    "change",
    [
        lambda record: setattr(record, "outcomes", record.outcomes + spans([1000])),
        lambda record: setattr(record, "spans", record.spans[:300] + record.spans[301:]),
        lambda record: setattr(record, "pipeline", Pipeline(dependents=record.pipeline.dependents | {"7": Link(0)})),
    ],
    ids=["append", "remove", "replace"],
)
def test_a_small_edit_writes_at_most_one_page(store, make_store, change):
    add(store, long_job())
    before, after = edit(store, change)
    assert len(pages.changed_rows(before, after)) <= 2
    assert contents(make_store().read(["t"])["t"]) == contents(after)
    assert stored_keys(store, before, after) == {page.key for page in after.pages}


def test_random_edits_by_two_processes_lose_nothing_and_leave_nothing(store, make_store, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 4)
    random, stores, versions = Random(1), [store, make_store()], [long_job(count=30)]
    add(store, versions[0])
    numbers = set(range(30))

    def change(record):
        record.spans = record.outcomes = spans(sorted(numbers))
        record.pipeline = replace(record.pipeline, dependents={str(number): Link(1) for number in sorted(numbers)})

    for _ in range(40):
        numbers ^= set(random.sample(range(60), random.choice([1, 1, 3, 30])))
        before, after = edit(random.choice(stores), change, {"t": random.choice(versions)})
        assert contents(before) == contents(versions[-1])
        versions.append(after)
    assert contents(make_store().read(["t"])["t"]) == contents(versions[-1])
    assert stored_keys(store, *versions) == {page.key for page in versions[-1].pages}
    make_store().change(["t"], lambda *_: DELETE)
    assert not stored_keys(store, *versions)


def test_a_reader_whose_page_is_replaced_reads_again(store, make_store, monkeypatch):
    add(store, long_job())
    reader = make_store()
    read = reader.child_rows

    def overtaken(*arguments):
        monkeypatch.setattr(reader, "child_rows", read)
        edit(store, lambda record: setattr(record, "spans", record.spans[1:]))
        return read(*arguments)

    monkeypatch.setattr(reader, "child_rows", overtaken)
    assert reader.read(["t"])["t"].spans == spans(range(1, 1000))


@pytest.mark.parametrize(
    "damage", [lambda rows: {}, lambda rows: dict.fromkeys(rows, b"\x90")], ids=["lost", "changed"]
)
def test_a_damaged_page_makes_the_record_corrupt_and_not_shorter(store, make_store, monkeypatch, damage):
    add(store, long_job())
    reader = make_store()
    read = reader.child_rows
    monkeypatch.setattr(reader, "child_rows", lambda *arguments: damage(read(*arguments)))
    assert reader.read(["t"])["t"].status == "corrupt"
    assert reader.change(["t"], lambda *_: None)["t"].before.status == "corrupt"


def test_rows_from_another_store_can_be_added_twice_and_are_read_by_key(store):
    rows = {key: b"%d" % key for key in [*range(-100, -20), -5, 7]}
    for _ in range(2):
        store.add_child_rows("t", rows)
    assert store.child_rows("t", [*range(-110, 0), 7]) == rows
    assert store.child_rows("t", [-50]) == {-50: b"-50"}
    assert store.child_rows("other", list(rows)) == {}
