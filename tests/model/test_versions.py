import pytest
from msgspec.structs import fields, replace

from taskservice.model.record import Checkpoint, Definition, Newer, Pipeline, Record, Replacement
from taskservice.model.versions import version_of_record

PLAIN = Record("a", 1, "default", "work", Definition(), b"null", 1, 1)
# The least that differs from each type's default.
SAMPLES = {
    int: 1,
    int | None: 0,
    str | None: "",
    tuple[str, ...]: ("b",),
    tuple[Checkpoint, ...]: (Checkpoint(0, 0, b""),),
    Newer | None: Newer(2, 3, b""),
    Pipeline | None: Pipeline(),
    Replacement | None: Replacement("", "", Definition(), b"", 0, 0),
}


def values_from(kind, first):
    names = [field.name for field in fields(kind)]
    return [
        pytest.param({field.name: not field.default if field.type is bool else SAMPLES[field.type]}, id=field.name)
        for field in fields(kind)[names.index(first) :]
    ]


def test_a_plain_record_needs_version_1():
    assert version_of_record(PLAIN) == 1


@pytest.mark.parametrize("option", values_from(Definition, "after"))
def test_each_new_option_needs_version_2(option):
    assert version_of_record(replace(PLAIN, definition=Definition(**option))) == 2


@pytest.mark.parametrize("field", values_from(Record, "newer"))
def test_each_new_field_needs_version_2(field):
    assert version_of_record(replace(PLAIN, **field)) == 2
