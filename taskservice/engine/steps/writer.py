"""Storing steps. Those that end while a write is under way share the next one."""

import threading
from dataclasses import dataclass

from ...model.record import Record
from ...model.step_edits import StepWrite, store_step
from ...stores.protocols import Change
from ..calls import Claim
from ..context import Event, NodeContext

_BYTES_A_WRITE = 4 * 1024 * 1024


@dataclass(slots=True, eq=False)
class _Pending:
    claim: Claim
    write: StepWrite
    turn: Event  # set when it has its answer, or is to make the next write
    is_answered: bool = False
    change: Change | None = None
    error: BaseException | None = None


class StepWriter:
    """It has no thread. One of the handlers that wait makes the write for all, so a lone step crosses no thread."""

    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._waiting: list[_Pending] = []  # the first makes the next write, or is making one

    def write(self, claim: Claim, write: StepWrite) -> Change | None:
        """None if another transaction has locked the record."""
        pending = _Pending(claim, write, self._context.new_event())
        with self._lock:
            self._waiting.append(pending)
            is_first = len(self._waiting) == 1
        if not is_first:
            pending.turn.wait()
        if not pending.is_answered:
            self._write_for_all()
        if pending.error is not None:
            raise pending.error
        return pending.change

    def _write_for_all(self) -> None:
        batch = self._next_batch()
        try:
            for id, change in self._store(batch).items():
                batch[id].change = change
        except Exception as error:
            for pending in batch.values():
                pending.error = error
        finally:
            with self._lock:
                del self._waiting[: len(batch)]
                following = self._waiting[:1]
            for pending in batch.values():
                pending.is_answered = True
            for pending in [*following, *batch.values()]:
                pending.turn.set()

    def _next_batch(self) -> dict[str, _Pending]:
        batch: dict[str, _Pending] = {}
        size = 0
        for pending in self._waiting.copy():
            if pending.claim.record.id in batch or size >= _BYTES_A_WRITE:
                break
            batch[pending.claim.record.id] = pending
            size += len(pending.claim.record.payload) + len(pending.write.step.result or b"")
        return batch

    def _store(self, batch: dict[str, _Pending]) -> dict[str, Change]:
        now = self._context.clock.micros()

        def decide(id: str, record: Record | None) -> Record | None:
            return record and store_step(record, batch[id].claim.token, batch[id].write, now)

        known = {id: pending.claim.record for id, pending in batch.items()}
        return self._context.store.change(list(batch), decide, known, skip_locked=True)
