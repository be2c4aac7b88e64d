"""Notes and node reports."""

from taskservice.times import SECOND
from tests.conformance.records import NOW


def test_a_note_changes_only_from_the_version_that_was_read(store):
    assert not store.swap_note("key", 1, b"no such version")
    assert store.swap_note("key", None, b"one")
    first, value = store.note("key")
    assert value == b"one"
    assert not store.swap_note("key", None, b"taken")
    assert store.swap_note("key", first, b"two")
    assert not store.swap_note("key", first, b"stale")
    assert not store.swap_note("key", first, None)
    second, value = store.note("key")
    assert value == b"two"
    assert store.note("KEY") is None
    assert store.swap_note("key", second, None)
    assert store.note("key") is None


def test_a_note_made_again_does_not_repeat_a_version(store):
    store.swap_note("key", None, b"value")
    version, _ = store.note("key")
    store.swap_note("key", version, None)
    store.swap_note("key", None, b"value")
    assert not store.swap_note("key", version, b"stale")


def test_a_node_report_is_replaced_and_withdrawn(store, make_store):
    other, expiry = make_store(), NOW + 600 * SECOND
    store.report_node("a", b"old", expiry)
    store.report_node("a", b"new", expiry)
    other.report_node("b", b"other", expiry)
    assert sorted(store.node_reports()) == [b"new", b"other"]
    store.report_node("a", None, 0)
    store.report_node("never seen", None, 0)
    assert other.node_reports() == [b"other"]
