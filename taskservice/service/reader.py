"""The service's reads. They need only the store, not the application."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice

from ..api.checks import check_count, check_id, check_name
from ..api.explanations import SliceReport, slice_report
from ..api.ranges import slice_count
from ..api.views import (
    JOB_STATUSES,
    HistoryEntry,
    Page,
    TaskState,
    history_entry,
    owed_spans,
    task_state,
)
from ..api.waits import span_wait
from ..engine.cluster.membership import NodeReport, read_reports
from ..engine.context import NodeContext
from ..errors import UnknownTask, did_you_mean
from ..model.record import CORRUPT, ENDED, OWING, RECURRING, Entry, Record, job_listing
from ..model.spans import Span
from ..model.step_records import UNTIL_WOKEN
from ..repository.filters import Filter
from ..repository.paging import (
    MAX_PAGE_SIZE,
    LedgerToken,
    filtered_page,
    listing_page,
    read_token,
    walk_ledger,
    write_token,
)
from ..repository.queues import queue_names
from ..stores.candidates import Candidate
from ..timing.times import SECOND, period_micros, to_datetime, to_micros, to_timedelta, utc_text
from . import behind
from .accounts import Account
from .connection import Connection

_SKEW_ALLOWED = 60 * SECOND
_TASK_LISTINGS = {
    "live": [RECURRING, OWING],
    "owing": [OWING],
    "skipped": [RECURRING, OWING, ENDED],
    "ended": [ENDED],
    "corrupt": [CORRUPT],
}
_WHY_OWED = {
    "owed": "waits for the task's next turn",
    "missed": "due; no node has started it yet",
    "backfill": "backfill; no node has started it yet",
    "trigger": "triggered; no node has started it yet",
}


class Reader:
    def __init__(self, context: NodeContext, connection: Connection, finish_writes: Callable[[], None]) -> None:
        self._context = context
        self._connection = connection
        self._finish_writes = finish_writes

    def get(self, id: str) -> TaskState | None:
        record = self.find(id)
        return self.full_state(record) if record else None

    def full_state(self, record: Record) -> TaskState:
        """With the faults that have moved to the archive."""
        return self.states([record], all_faults=True)[0]

    def tasks(self, which: str, prefix: str, page_size: int, token: str | None, only: Filter | None) -> Page[TaskState]:
        which = _choice(which, "which", _TASK_LISTINGS)
        if prefix and ENDED in _TASK_LISTINGS[which]:
            raise ValueError(f"ended tasks are listed by time, so prefix does not apply to {which!r}")
        prefix = prefix and check_id(prefix, "prefix")
        store, now, listings = self._connection.store, self._context.clock.micros(), _TASK_LISTINGS[which]
        if which == "owing" and self._may_be_behind(now):
            listings = [RECURRING, OWING]

        def keep(record: Record) -> bool:
            return is_among(which, record, now) and (only is None or only.matches(record, store, now))

        records, following, preceding = filtered_page(store, listings, page_size, token, prefix, keep, only is None)
        return Page(self.states(records), following, preceding)

    def jobs(
        self, queue: str | None, status: str, page_size: int, token: str | None, only: Filter | None
    ) -> Page[TaskState]:
        status = _choice(status, "status", JOB_STATUSES)
        return self._page([job_listing(name, status) for name in self.queues(queue)], page_size, token, only)

    def counts(self) -> dict[str, dict[str, int]]:
        return {
            queue: {status: self._connection.store.count(job_listing(queue, status)) for status in JOB_STATUSES}
            for queue in self.queues(None)
        }

    def history(self, id: str, time_slice: datetime | None, page_size: int, token: str | None) -> Page[HistoryEntry]:
        check_count(page_size, "page_size", 1, MAX_PAGE_SIZE)
        start = read_token(token, LedgerToken) if token else None
        record, now = self.record(id), self._context.clock.micros()
        pending = [] if start else _without_lines(record, now)
        lines = walk_ledger(self._connection.store, record, now, start)
        if time_slice is not None:
            slice = to_micros(time_slice, "time_slice")
            pending = [entry for entry in pending if entry.time_slice <= to_datetime(slice) <= entry.last_slice]
            lines = _lines_about(lines, slice)
        size = max(page_size - len(pending), 0)
        found = list(islice(lines, size + 1))
        following = write_token(found[size][1]) if len(found) > size else None
        return Page(pending + [history_entry(entry) for entry, _ in found[:size]], following)

    def ledger(self, record: Record, slice: int | None) -> Iterator[Entry]:
        """Newest first: all of it, or the entries about one slice."""
        lines = walk_ledger(self._connection.store, record, self._context.clock.micros())
        return (entry for entry, _ in (lines if slice is None else _lines_about(lines, slice)))

    def slices(self, id: str, start: datetime, end: datetime) -> SliceReport:
        first, last = period_micros(start, end)
        record = self.record(id)
        if record.is_job:
            raise ValueError(
                f"task {id!r} is {'corrupt' if record.status == 'corrupt' else 'a job'}, so it has no slices"
            )
        return slice_report(record, first, last, self._context.clock.micros())

    def find(self, id: str) -> Record | None:
        self._finish_writes()  # this service's own calls come first, awaited or not
        return self._connection.store.read([check_id(id)]).get(id)

    def record(self, id: str) -> Record:
        record = self.find(id)
        if record is None:
            raise self.unknown(id)
        return record

    def unknown(self, id: str) -> UnknownTask:
        error = UnknownTask(id)
        if id in self._context.declared:
            error.add_note("A schedule declared in code is stored by start() or by the first tick().")
        return error

    def queues(self, queue: str | None) -> list[str]:
        return queue_names(self._connection.store) if queue is None else [check_name(queue, "queue")]

    def reports(self) -> list[NodeReport]:
        return read_reports(self._connection.store, self._context.clock.micros())

    def oldest_work(self) -> dict[str, Candidate | None]:
        return {queue: self._connection.store.earliest(queue, None) for queue in self.queues(None)}

    def _may_be_behind(self, now: int) -> bool:
        reports = self.reports()
        return behind.could_be_any(self.oldest_work().values(), reports, now) or any(
            Account(record, now).is_owing for record in behind.running(self._connection.store, reports)
        )

    def _page(self, listings: list[str], size: int, token: str | None, only: Filter | None) -> Page[TaskState]:
        store, now = self._connection.store, self._context.clock.micros()
        records, following, preceding = (
            listing_page(store, listings, size, token)
            if only is None
            else filtered_page(store, listings, size, token, "", lambda record: only.matches(record, store, now))
        )
        return Page(self.states(records), following, preceding)

    def states(self, records: list[Record], all_faults: bool = False) -> list[TaskState]:
        now = self._context.clock.micros()
        orphans = {record.id for record in self.orphans(records)}
        states = []
        for record in records:
            lines: list[Entry] = list(record.log)
            if all_faults and record.is_job and record.archived:
                lines = [entry for entry, _ in walk_ledger(self._connection.store, record, now)][::-1]
            states.append(task_state(record, now, [entry for entry in lines if entry.error], record.id in orphans))
        return states

    def orphans(self, records: Iterable[Record]) -> list[Record]:
        """Declared in code, and by no live node, although some node serves the queue."""
        suspects = [
            record
            for record in records
            if record.definition.declared and record.status == "live" and record.id not in self._context.declared
        ]
        reports = self.reports() if suspects else []
        served = {queue for report in reports for queue in report.queues}
        declared = {id for report in reports for id in report.declared}
        return [record for record in suspects if record.queue in served and record.id not in declared]


def is_among(which: str, record: Record, now: int) -> bool:
    """Whether `tasks(which)` lists the record."""
    if which == "skipped":
        return bool(Account(record, now).skipped)
    listing = record.listing[0]
    if listing not in (RECURRING, OWING):
        return which == {ENDED: "ended", CORRUPT: "corrupt"}.get(listing)
    return which == "live" or (which == "owing" and Account(record, now).is_owing)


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


def _why_owed(record: Record, span: Span, now: int) -> str:
    if record.paused and span.kind != "trigger":
        return "paused"
    if span.held:
        return "held until its inputs are settled"
    if span.due == UNTIL_WOKEN:
        return "waits for its children"
    if (wait := span_wait(record, span, now)) and wait.kind in ("sleep", "step"):
        return (
            f"step {wait.step!r} {'sleeps until' if wait.kind == 'sleep' else 'is tried again at'} {utc_text(span.due)}"
        )
    if span.due:
        return f"not before {utc_text(span.due)}"
    return "an input has changed; no node has started it yet" if span.reason == "refresh" else _WHY_OWED[span.kind]


def _without_lines(record: Record, now: int) -> list[HistoryEntry]:
    entries = []
    for passed in Account(record, now).passing:
        entries.append(
            history_entry(
                Entry(passed.first, "skipped", now, reason="paused", last=passed.last, count=slice_count(passed))
            )
        )
    for span in reversed(owed_spans(record, now)):
        if not span.attempts:
            reason = _why_owed(record, span, now)
            entries.append(
                HistoryEntry(to_datetime(span.first), "owed", to_datetime(span.last), slice_count(span), reason=reason)
            )
    if (lease := record.lease) and (attempt := record.current):
        slice, started = to_datetime(attempt.slice), max(record.since, attempt.due)
        entries.append(
            HistoryEntry(
                *(slice, "running" if lease.expiry > now else "lost", slice, 1, lease.node, attempt.count, lease.token),
                *(to_datetime(started), to_timedelta(started - attempt.slice)),
                reason="its lease has expired" if lease.expiry <= now else None,
            )
        )
    return entries
