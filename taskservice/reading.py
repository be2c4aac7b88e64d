"""The service's reads. They need only the store, not the application."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from .catalog import queue_names
from .checks import check_count, check_id, check_name
from .engine.roster import NodeReport, read_reports
from .engine.setup import Setup
from .errors import ServiceClosed, UnknownTask, did_you_mean
from .model import turns
from .model.record import CORRUPT, ENDED, OWING, RECURRING, Entry, Record, job_shelf
from .paging import MAX_PAGE_SIZE, LedgerToken, read_token, shelf_page, walk_ledger, write_token
from .stores.base import Store
from .times import SECOND, to_datetime, to_micros, to_timedelta
from .views import JOB_STATUSES, HistoryEntry, Page, TaskState, history_entry, owed_spans, task_state
from .writer import Writer

_SKEW_ALLOWED = 60 * SECOND
_TASK_SHELVES = {"live": [RECURRING, OWING], "owing": [OWING], "ended": [ENDED], "corrupt": [CORRUPT]}
_WHY_OWED = {
    "owed": "waits for the task's next turn",
    "missed": "due; no node has started it yet",
    "backfill": "backfill; no node has started it yet",
    "trigger": "triggered; no node has started it yet",
}


class Reading:
    _setup: Setup
    _writer: Writer
    _closed: bool

    @property
    def _store(self) -> Store:
        if self._closed:
            raise ServiceClosed("the service is shut down")
        return self._setup.store

    def ping(self) -> None:
        """Raise `StoreError` unless the store answers."""
        self._store.ping()

    def get(self, id: str) -> TaskState | None:
        record = self._find(id)
        return self._states([record], all_faults=True)[0] if record else None

    def tasks(
        self, which: str = "live", *, prefix: str = "", page_size: int = 50, token: str | None = None
    ) -> Page[TaskState]:
        """Recurring tasks by id: "live", or "owing" (with owed or failed slices). Also "ended" and "corrupt"."""
        which = _choice(which, "which", _TASK_SHELVES)
        if prefix and which == "ended":
            raise ValueError("ended tasks are listed by time, so prefix does not apply")
        return self._page(_TASK_SHELVES[which], page_size, token, prefix and check_id(prefix, "prefix"))

    def jobs(
        self,
        queue: str | None = None,
        status: str = "waiting",
        *,
        page_size: int = 50,
        token: str | None = None,
    ) -> Page[TaskState]:
        """Jobs of one queue or of all, oldest first."""
        status = _choice(status, "status", JOB_STATUSES)
        return self._page([job_shelf(name, status) for name in self._queues(queue)], page_size, token)

    def counts(self) -> dict[str, dict[str, int]]:
        """Jobs by queue and status."""
        return {
            queue: {status: self._store.count(job_shelf(queue, status)) for status in JOB_STATUSES}
            for queue in self._queues(None)
        }

    def history(
        self, id: str, *, time_slice: datetime | None = None, page_size: int = 50, token: str | None = None
    ) -> Page[HistoryEntry]:
        """The ledger, newest first: all of it, or the lines about one slice.

        The first page also shows what is running or owed and has no line yet.
        """
        check_count(page_size, "page_size", 1, MAX_PAGE_SIZE)
        start = read_token(token, LedgerToken) if token else None
        record, now = self._record(id), self._setup.clock.micros()
        pending = [] if start else _without_lines(record, now)
        lines = walk_ledger(self._store, record, now, start)
        if time_slice is not None:
            slice = to_micros(time_slice, "time_slice")
            pending = [entry for entry in pending if entry.time_slice <= to_datetime(slice) <= entry.last_slice]
            lines = _lines_about(lines, slice)
        size = max(page_size - len(pending), 0)
        found = list(islice(lines, size + 1))
        following = write_token(found[size][1]) if len(found) > size else None
        return Page(pending + [history_entry(entry) for entry, _ in found[:size]], following)

    def _find(self, id: str) -> Record | None:
        self._writer.flush()  # this service's own calls come first, awaited or not
        return self._store.read([check_id(id)]).get(id)

    def _record(self, id: str) -> Record:
        record = self._find(id)
        if record is None:
            raise self._unknown(id)
        return record

    def _unknown(self, id: str) -> UnknownTask:
        error = UnknownTask(id)
        if id in self._setup.declared:
            error.add_note("A schedule declared in code is stored by start() or by the first tick().")
        return error

    def _queues(self, queue: str | None) -> list[str]:
        return queue_names(self._store) if queue is None else [check_name(queue, "queue")]

    def _reports(self) -> list[NodeReport]:
        return read_reports(self._store, self._setup.clock.micros())

    def _page(self, shelves: list[str], size: int, token: str | None, prefix: str = "") -> Page[TaskState]:
        records, following, preceding = shelf_page(self._store, shelves, size, token, prefix)
        return Page(self._states(records), following, preceding)

    def _states(self, records: list[Record], all_faults: bool = False) -> list[TaskState]:
        now = self._setup.clock.micros()
        orphans = {record.id for record in self._orphans(records)}
        states = []
        for record in records:
            lines: list[Entry] = list(record.log)
            if all_faults and record.is_job and record.archived:
                lines = [entry for entry, _ in walk_ledger(self._store, record, now)][::-1]
            states.append(task_state(record, now, [entry for entry in lines if entry.error], record.id in orphans))
        return states

    def _orphans(self, records: Iterable[Record]) -> list[Record]:
        """Declared in code, and by no live node, although some node serves the queue."""
        suspects = [
            record
            for record in records
            if record.rules.declared and record.status == "live" and record.id not in self._setup.declared
        ]
        reports = self._reports() if suspects else []
        served = {queue for report in reports for queue in report.queues}
        declared = {id for report in reports for id in report.declared}
        return [record for record in suspects if record.queue in served and record.id not in declared]


def _choice(value: str, name: str, choices: Iterable[str]) -> str:
    word = str(value).strip().lower()
    if word not in choices:
        raise ValueError(f"unknown {name} {word[:40]!r}; {did_you_mean(word, choices)}")
    return word


def _lines_about(lines: Iterator[tuple[Entry, LedgerToken]], slice: int) -> Iterator[tuple[Entry, LedgerToken]]:
    for entry, token in lines:
        if entry.slice <= slice <= (entry.last or entry.slice):
            yield entry, token
        elif entry.outcome in ("succeeded", "failed") and entry.at + (entry.duration or 0) < slice - _SKEW_ALLOWED:
            return  # the rest was written before the slice came


def _without_lines(record: Record, now: int) -> list[HistoryEntry]:
    entries = []
    if record.paused and (passed := turns.overdue(record, now)):
        entries.append(
            history_entry(Entry(passed.first, "skipped", now, reason="paused", last=passed.last, count=passed.count()))
        )
    for span in reversed(owed_spans(record, now)):
        if not span.attempts:
            reason = "paused" if record.paused and span.kind != "trigger" else _WHY_OWED[span.kind]
            entries.append(
                HistoryEntry(to_datetime(span.first), "owed", to_datetime(span.last), span.count(), reason=reason)
            )
    if (lease := record.lease) and (attempt := record.current):
        slice, started = to_datetime(attempt.slice), max(record.since, attempt.due)
        entries.append(
            HistoryEntry(
                *(slice, "running", slice, 1, lease.node, attempt.count, lease.token),
                *(to_datetime(started), to_timedelta(started - attempt.slice)),
                reason="its lease has expired" if lease.expiry <= now else None,
            )
        )
    return entries
