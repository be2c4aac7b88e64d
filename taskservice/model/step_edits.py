"""What runs, senders and operators do to a record's steps. Each returns a revision, or None if nothing changes."""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from . import children, jobs, journals
from .record import Attempt, Record
from .runs import holds_lease, settle
from .step_records import Journal, MovedOn, Rewound, Signal, StoredStep
from .steps import Steps

MOST_UNREAD = 1000


class StepWrite(Struct, array_like=True, gc=False):
    """A new state of one step. Writing it twice does no harm, so a write that timed out can be repeated."""

    step: StoredStep
    signals_read: int  # by all the steps so far
    awaited: list[int] = []  # for a call that is to begin a round, the children that have no outcome
    moved_on: MovedOn | None = None
    cancelled_calls: list[int] = []


def store_step(record: Record, token: int, write: StepWrite, now: int) -> Record | None:
    """The token is the fence: a run that has lost its lease stores nothing."""
    if record.current is None or not holds_lease(record, token):
        return None
    new, step, attempt = record.revised(now), write.step, record.current
    journal = journals.for_attempt(new, attempt)
    calls = journal.calls
    if write.awaited and all(call.step != step.number for call in calls):
        calls += (children.new_round(journal, step, write.awaited, new.rev),)
    if given_up := [call for call in calls if call.step in write.cancelled_calls]:
        new.abandoned += tuple(given_up)
        calls = tuple(call for call in calls if call not in given_up)
    read = max(journal.signals_read, write.signals_read)
    journals.append(
        new, replace(journal, has_steps=True, signals_read=read, calls=calls), filter(None, [write.moved_on, step])
    )
    if step.has_ended and attempt.lost:
        # The work is moving, so the nodes that died under it were not its fault.
        new.current = replace(attempt, count=attempt.count - attempt.lost, lost=0)
    new.start_by = None
    return settle(new, now)


def send(record: Record, name: str, value: bytes, key: str | None, now: int) -> Record | None:
    """For a live job. Raises `ValueError` if it has too many unread signals."""
    new = record.revised(now)
    generation = 0 if record.replacement is None else journals.REPLACEMENT
    journal = journals.find(record, generation=generation) or Journal(new.rev, generation=generation)
    if key is not None:
        if (hashed := _hash_of(journal, name, key)) in record.signal_keys:
            return None
        new.signal_keys += (hashed,)
    is_awaited = journal.suspension is not None and name in journal.suspension.signals
    if journal.signals_sent - journal.signals_read >= MOST_UNREAD and not is_awaited:
        raise ValueError(f"job {record.id!r} has {MOST_UNREAD:,} unread signals, which is the limit; this is not sent")
    signal = Signal(name, journal.signals_sent, now, value)
    journal = replace(journal, signals_sent=signal.number + 1, arrivals=journal.arrivals + 1)
    journal = journals.append(new, journal, [signal])
    if is_awaited:
        journals.wake(new, journal, now)
    return settle(new, now)


def rewind(record: Record, steps: Steps, name: str, now: int) -> Record:
    """Run an ended job again from the step with this name. `steps` must be those of this very revision."""
    new, journal, first = record.revised(now), journals.find(record), steps.by_name[name].number
    assert journal is not None
    new.abandoned += tuple(call for call in journal.calls if call.step >= first)
    calls = tuple(call for call in journal.calls if call.step < first)
    read = _count_received(step for step in steps.by_name.values() if step.number < first)
    journals.append(new, replace(journal, signals_read=read, calls=calls, suspension=None), [Rewound(first)])
    new.rank = max(now, record.rank + 1)  # it is part of `run.key`
    new.status, new.since, new.result, new.result_dropped, new.checkpoints = "live", now, None, None, ()
    jobs.set_time(new, now)
    new.current = Attempt(min(record.current.slice, now) if record.current else now, now)
    return settle(new, now)


def _count_received(steps: Iterable[StoredStep]) -> int:
    return sum(step.received is not None for step in steps)


def _hash_of(journal: Journal, name: str, key: str) -> int:
    return int.from_bytes(blake2b(f"{journal.stamp}\n{name}\n{key}".encode(), digest_size=8).digest()) >> 1
