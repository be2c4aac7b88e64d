"""The jobs that `run.call` enqueues, and how their outcomes reach the task that waits for them."""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec.structs import replace

from . import edits, jobs, journals, registration
from .ids import job_id
from .record import Record
from .registration import Request
from .runs import settle
from .step_records import Caller, ChildOutcome, Children, Journal, StoredStep


def child_ids(parent: str, stamp: int, step: int, started: int, indexes: Iterable[int]) -> list[str]:
    """Every pass gets the same ids, so no crash enqueues a child twice."""
    suffix = blake2b(f"{stamp}:{step}:{parent}".encode(), digest_size=7).hexdigest()
    return [job_id(started + index, suffix) for index in indexes]


def new_round(journal: Journal, step: StoredStep, awaited: Iterable[int], round: int) -> Children:
    pending = bytearray((step.children + 7) // 8)
    for index in awaited:
        pending[index // 8] |= 1 << index % 8
    return Children(journal.stamp, step.number, step.started, step.children, round, bytes(pending))


def pending(parent: str, call: Children) -> dict[str, int]:
    """The ids and indexes of the children that have yet to report."""
    indexes = [index for index in range(call.count) if _is_pending(call.pending, index)]
    return dict(zip(child_ids(parent, call.stamp, call.step, call.started, indexes), indexes, strict=True))


def open_call(record: Record | None, stamp: int, step: int) -> Children | None:
    journal = record and journals.with_stamp(record, stamp)
    return next((call for call in journal.calls if call.step == step), None) if journal else None


def enlist(record: Record | None, request: Request, caller: Caller, now: int) -> Record | None:
    """See to it that a child exists and will report to this round of its call."""
    if record is None or record.status == "corrupt":
        new = registration.register(record, request, now)
    elif (old := record.caller) is None or old.round > caller.round:
        return None
    elif old.round == caller.round:
        # One that has reported, and that its caller still waits for, was exported after the caller was.
        new = record.revised(now) if old.is_told else None
    elif record.status == "failed":
        new = edits.retry(record, now)
    else:
        new = record.revised(now)
        if record.status == "cancelled":
            new.status, new.since = "live", now
            if record.lease is None:
                jobs.set_time(new, now)
    if new is not None:
        new.caller = caller
        settle(new, now)
    return new


def take_outcomes(record: Record, ended: Iterable[Record], now: int) -> Record | None:
    """Store the outcomes of these children. Each is taken once, however often it is reported."""
    by_call: dict[tuple[int, int], list[tuple[Caller, Record]]] = {}
    for child in ended:
        assert child.caller is not None
        by_call.setdefault((child.caller.stamp, child.caller.step), []).append((child.caller, child))
    new = record.revised(now)
    for (stamp, step), reports in by_call.items():
        if call := open_call(new, stamp, step):
            _take(new, call, [(caller, child) for caller, child in reports if is_awaited(call, caller)], now)
    return None if new.journals is record.journals else settle(new, now)


def is_awaited(call: Children, caller: Caller) -> bool:
    return caller.round == call.round and _is_pending(call.pending, caller.index)


def mark_told(record: Record, reported: Record, now: int) -> Record | None:
    """`reported` is the revision whose outcome its caller has been given."""
    if record.caller is None or record.caller != reported.caller:
        return None
    new = record.revised(now)
    new.caller = replace(record.caller, is_told=True)
    return settle(new, now)


def cancel_abandoned(record: Record, call: Children, now: int) -> Record | None:
    if record.caller is None or record.caller.round > call.round:
        return None
    return edits.cancel(record, now, f"its caller {record.caller.id!r} no longer waits for it", running=True)


def _take(record: Record, call: Children, reports: list[tuple[Caller, Record]], now: int) -> None:
    journal, left = journals.with_stamp(record, call.stamp), bytearray(call.pending)
    if journal is None or not reports:
        return
    for caller, _ in reports:
        left[caller.index // 8] &= ~(1 << caller.index % 8)
    calls = tuple(other for other in journal.calls if other.step != call.step)
    if is_last := not any(left):
        journal = replace(journal, calls=calls, arrivals=journal.arrivals + 1)
    else:
        journal = replace(journal, calls=(*calls, replace(call, pending=bytes(left))))
    journal = journals.append(record, journal, [_outcome(caller, child) for caller, child in reports])
    if is_last and journal.suspension and journal.suspension.on_children:
        journals.wake(record, journal, now)


def _outcome(caller: Caller, child: Record) -> ChildOutcome:
    if child.status == "completed" and child.result_dropped is None:
        return ChildOutcome(caller.step, caller.index, child.result)
    last = child.log[-1] if child.log else None
    if child.status == "completed":
        error = f"job {child.id!r} succeeded, but {child.result_dropped}"
    elif child.status == "failed" and last and last.error:
        error = last.error
    else:
        error = f"job {child.id!r} is {child.status}" + (f": {last.reason}" if last and last.reason else "")
    return ChildOutcome(caller.step, caller.index, error=error)


def _is_pending(bits: bytes, index: int) -> bool:
    return bool(bits[index // 8] >> index % 8 & 1)
