"""Storing the children of a `run.call`, giving their outcomes to the caller, and cancelling those that it gives up.

The write that ends a child, or gives children up, also notes what is left to do and makes its record wake. So if the
writer dies before it has followed up, a node does.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..model import children, journals
from ..model.record import Record
from ..model.registration import Request
from ..model.runs import settle
from ..model.step_records import Caller, Children
from ..stores.protocols import Change, Store
from . import cancellations
from .journals import archive_journals

_RECORDS_A_WRITE, _BYTES_A_WRITE = 2000, 2 * 1024 * 1024


def enlist_children(store: Store, parent: str, call: Children, requests: Sequence[Request], now: int) -> list[Record]:
    """`requests` has one for each child of the call. Returns the records of those that it still waits for."""
    pending = children.pending(parent, call)

    def decide(id: str, record: Record | None) -> Record | None:
        caller = Caller(parent, call.stamp, call.step, pending[id], call.round)
        return children.enlist(record, requests[pending[id]], caller, now)

    records: list[Record] = []
    for ids in _in_batches({id: len(requests[index].payload) for id, index in pending.items()}):
        records += [after for _, after in store.change(ids, decide, by_user=True, reindex=True).values() if after]
    return records


def follow_up(store: Store, records: Sequence[Record], now: int, skip_locked: bool) -> list[Record]:
    """For records that `journals.needs_follow_up`. Returns the callers and the children that this has changed."""
    archive_journals(store, records, now, skip_locked)
    changed = _tell_callers(store, list(filter(journals.must_tell_caller, records)), now, skip_locked)
    for record in (record for record in records if record.abandoned):
        cancelled, is_done = cancel_calls(store, record.id, record.abandoned, now, skip_locked)
        changed += cancelled
        # A cancelled run may still be storing children, and may die before it looks again. So this is done once more
        # when its lease has ended.
        if is_done and not (record.lease and record.is_run_cancelled):
            _note_cancelled(store, record, now, skip_locked)
    return changed


def cancel_calls(
    store: Store, parent: str, calls: Iterable[Children], now: int, skip_locked: bool = False
) -> tuple[list[Record], bool]:
    """Returns the children that it has cancelled, and whether it reached them all."""
    call_of = {id: call for call in calls for id in children.pending(parent, call)}

    def decide(id: str, record: Record | None) -> Record | None:
        return record and children.cancel_abandoned(record, call_of[id], now)

    changes: dict[str, Change] = {}
    for ids in _in_batches(dict.fromkeys(call_of, 0)):
        changes |= store.change(ids, decide, skip_locked=skip_locked)
    cancelled = _written(changes)
    for child in cancelled:
        if child.lease:
            cancellations.announce(store, child.id, child.lease.token)
    return cancelled, len(changes) == len(call_of)


def _tell_callers(store: Store, ended: list[Record], now: int, skip_locked: bool) -> list[Record]:
    by_id, callers = {child.id: child for child in ended}, dict[str, Record]()
    for ids in _in_batches({id: _outcome_size(child) for id, child in by_id.items()}):
        callers |= {caller.id: caller for caller in _tell(store, [by_id[id] for id in ids], now, skip_locked)}
    return list(callers.values())


def _tell(store: Store, ended: list[Record], now: int, skip_locked: bool) -> list[Record]:
    by_caller: dict[str, list[Record]] = {}
    for child in ended:
        assert child.caller is not None
        by_caller.setdefault(child.caller.id, []).append(child)

    def take(id: str, record: Record | None) -> Record | None:
        return record and children.take_outcomes(record, by_caller[id], now)

    def mark(id: str, record: Record | None) -> Record | None:
        return record and children.mark_told(record, told[id], now)

    changes = store.change(list(by_caller), take, skip_locked=skip_locked)
    if told := {child.id: child for id in changes for child in by_caller[id]}:
        store.change(list(told), mark, told, skip_locked=skip_locked)
    return _written(changes)


def _note_cancelled(store: Store, parent: Record, now: int, skip_locked: bool) -> None:
    def decide(_: str, record: Record | None) -> Record | None:
        if record is None or not record.abandoned:
            return None
        new = record.revised(now)
        new.abandoned = tuple(call for call in record.abandoned if call not in parent.abandoned)
        return settle(new, now)

    store.change([parent.id], decide, skip_locked=skip_locked)


def _outcome_size(child: Record) -> int:
    return len(child.result or b"") + (len(child.log[-1].error or "") if child.log else 0)


def _written(changes: Mapping[str, Change]) -> list[Record]:
    return [after for before, after in changes.values() if after and after is not before]


def _in_batches(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    """The ids, few enough at a time for one write."""
    batch: list[str] = []
    total = 0
    for id, size in sizes.items():
        batch.append(id)
        total += size
        if len(batch) == _RECORDS_A_WRITE or total >= _BYTES_A_WRITE:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
