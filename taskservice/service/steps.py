"""The service's calls about durable steps: sending a signal, listing the steps, and running a job again from one."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from ..api.checks import check_count, check_id, check_name, encode_json
from ..api.steps import Step, step_view
from ..api.views import Page
from ..errors import StoreError, UnknownTask, did_you_mean
from ..model import journals, step_edits
from ..model.record import Record
from ..model.step_records import Journal, Signal
from ..model.steps import Steps
from ..repository.journals import JournalDamaged, read_steps
from ..repository.paging import MAX_PAGE_SIZE, StepToken, read_token, write_token
from ..repository.pipelines import deliver
from ..repository.records import change_for_user
from ..repository.unique_keys import hold_key
from ..stores.protocols import Store
from ..stores.transactions import outside_of
from ..timing.clock import Clock
from ..timing.times import to_micros
from .connection import Connection
from .reader import Reader

_TRIES = 20
_NAMES_OFFERED = 20


class StepService:
    def __init__(
        self,
        clock: Clock,
        connection: Connection,
        reader: Reader,
        finish_writes: Callable[[], None],
        on_changed: Callable[[set[str]], None],
    ) -> None:
        self._clock = clock
        self._connection = connection
        self._reader = reader
        self._finish_writes = finish_writes
        self._on_changed = on_changed

    def send(self, id: str, signal: str, value: Any, key: str | None, connection: object) -> Any:
        id, signal, json = check_id(id), check_name(signal, "signal"), encode_json(value, "the signal's value")
        key = None if key is None else check_id(key, "key")

        def send_in(joined: Store) -> bool:
            # The job may be on its way. On SQLite the writer may be waiting for the caller's transaction.
            if outside_of(joined) and not joined.read([id]):
                self._finish_writes()
            return self._send(joined, id, signal, json, key).status == "live"

        if connection is not None:
            return self._connection.in_transaction(connection, send_in, "write")
        self._finish_writes()
        job = self._send(self._connection.store, id, signal, json, key)
        self._on_changed({job.queue})
        return job.status == "live"

    def page(self, id: str, time_slice: datetime | None, page_size: int, token: str | None) -> Page[Step]:
        check_count(page_size, "page_size", 1, MAX_PAGE_SIZE)
        start = read_token(token, StepToken).place if token else 0
        _, journal, steps = self._read(id, time_slice)
        if journal is None:
            return Page([])
        ordered, end = steps.in_order(), start + page_size
        return Page(
            [step_view(id, journal.stamp, steps, step) for step in ordered[start:end]],
            write_token(StepToken(end)) if end < len(ordered) else None,
            write_token(StepToken(max(start - page_size, 0))) if start else None,
        )

    def unread_signals(self, id: str) -> list[Signal]:
        return self._read(id, None)[2].unread()

    def preview_rewind(self, id: str, name: str) -> tuple[Record, Steps]:
        """Raises what `rewind` would."""
        if not self._reader.record(id).is_job:
            raise ValueError(f"task {id!r} recurs, and from_step is for jobs; to run a slice afresh, use backfill")
        record, _, steps = self._read(id, None)
        if record.status == "live" or record.lease is not None:
            state = "still running" if record.lease else record.state
            raise ValueError(f"job {id!r} is {state}; only one that has ended can run again from a step")
        if name not in steps.by_name:
            names = [step.name for step in steps.in_order()]
            hint = did_you_mean(name, names) if 0 < len(names) <= _NAMES_OFFERED else f"it has {len(names):,} steps"
            raise ValueError(f"job {id!r} has no step {name!r}; {hint}")
        return record, steps

    def rewind(self, id: str, name: str) -> None:
        name = check_name(name, "from_step")
        for _ in range(_TRIES):
            if self._try_to_rewind(*self.preview_rewind(id, name), name):
                return
        raise StoreError(f"job {id!r} keeps changing while its steps are read")

    def _try_to_rewind(self, read: Record, steps: Steps, name: str) -> bool:
        store, now = self._connection.store, self._clock.micros()

        def decide(_: str, record: Record | None) -> Record | None:
            return step_edits.rewind(record, steps, name, now) if record and record.rev == read.rev else None

        hold_key(store, read)
        before, after = change_for_user(store, [read.id], decide)[read.id]
        if after is None or after is before:
            return False
        deliver(store, [after], now)
        self._on_changed({after.queue})
        return True

    def _send(self, store: Store, id: str, signal: str, value: bytes, key: str | None) -> Record:
        now = self._clock.micros()

        def decide(_: str, record: Record | None) -> Record | None:
            if record is None or not record.is_job or record.status != "live":
                return None
            return step_edits.send(record, signal, value, key, now)

        if (job := change_for_user(store, [id], decide)[id].after) is None:
            raise UnknownTask(id)
        if not job.is_job:
            raise ValueError(f"task {id!r} recurs, and only a job can be sent a signal")
        return job

    def _read(self, id: str, time_slice: datetime | None) -> tuple[Record, Journal | None, Steps]:
        record = self._reader.record(id)
        while True:
            journal = self._journal(record, time_slice)
            try:
                return record, journal, read_steps(self._connection.store, id, journal)
            except JournalDamaged:
                # A write since the record was read may have dropped the journal. If there was none, it is damaged.
                if (latest := self._reader.record(id)).rev == record.rev:
                    raise
                record = latest

    def _journal(self, record: Record, time_slice: datetime | None) -> Journal | None:
        if record.is_job:
            return journals.find(record)
        slice = None if time_slice is None else to_micros(time_slice, "time_slice")
        own = [journal for journal in record.journals if not journal.has_succeeded and slice in (None, journal.slice)]
        if own:
            return min(own, key=lambda journal: (journal.slice, -journal.generation))
        success = next((entry for entry in self._reader.ledger(record, slice) if entry.outcome == "succeeded"), None)
        return success.journal if success else None
