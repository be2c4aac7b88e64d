"""Which version of the stored format a task needs."""

from functools import lru_cache
from operator import attrgetter

from ..timing.cron import needs_version_2
from .record import Definition, Record
from .schedule import Schedule

VERSION = 2  # the newest that this release reads and writes

_OPTIONS = Definition.__struct_fields__[Definition.__struct_fields__.index("after") :]  # those of version 2
_options_of = attrgetter(*_OPTIONS)
_NO_OPTIONS = _options_of(Definition())
_is_new_syntax = lru_cache(maxsize=4096)(needs_version_2)


# Every write comes through the next two functions. Naming each field is four times as quick as comparing them all
# with their defaults, and a test checks that none is left out.


def version_of_definition(definition: Definition) -> int:
    """The oldest version that can run a task so defined."""
    it = definition
    if it.after or it.partial or not it.refresh or it.delay or it.priority or it.group is not None:
        return 2
    if it.deadline is not None or it.on_late is not None or it.debounce is not None or it.expires is not None:
        return 2
    schedule = it.schedule
    return 2 if schedule is not None and (it.retry is not None or (schedule.cron and _has_new_syntax(schedule))) else 1


def version_of_record(record: Record) -> int:
    """The oldest version that can hold the record, dropping only the fields that are marked as safe to drop."""
    if record.newer or record.pipeline or record.replacement or record.checkpoints:
        return 2
    if record.start_by is not None or record.debounce_until is not None or version_of_definition(record.definition) > 1:
        return 2
    # Owed slices keep the schedule that they came from, which may not be the task's any more.
    for span in record.spans:
        if span.held or span.kind == "retry" or _has_new_syntax(span.schedule):
            return 2
    attempt = record.current
    return 2 if attempt and attempt.schedule and attempt.schedule.cron and _has_new_syntax(attempt.schedule) else 1


def new_options(definition: Definition) -> list[str]:
    """What version 1 lacks of a definition, in words for a message."""
    given = zip(_OPTIONS, _options_of(definition), _NO_OPTIONS, strict=True)
    words = [f"{name}=" for name, value, default in given if value != default]
    if definition.schedule is not None and definition.retry is not None:
        words.append("retry= on a recurring task")
    if definition.schedule is not None and _has_new_syntax(definition.schedule):
        words.append(f"the cron expression {definition.schedule.cron!r}")
    return words


def is_too_new(record: Record) -> bool:
    """Whether only a later release may run, change or delete the task."""
    return record.newer is not None and record.newer.needs > VERSION


def why_too_new(record: Record) -> str:
    assert record.newer is not None
    return (
        f"task {record.id!r} is stored in format version {record.newer.needs}, and this taskservice knows "
        f"version {VERSION}: upgrade taskservice"
    )


def _has_new_syntax(schedule: Schedule) -> bool:
    return bool(schedule.cron) and _is_new_syntax(schedule.cron)
