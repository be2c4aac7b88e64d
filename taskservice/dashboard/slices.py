"""The grid's cells and a slice's attempts: the record gives the outcomes, and a bounded part of the ledger the rest."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import islice, takewhile, zip_longest

from ..api.ranges import SliceRange, slice_range
from ..api.views import HistoryEntry, TaskState, history_entry, late_spans, task_state
from ..model.record import Chunk, Entry, Record
from ..model.runs import FAILED_FOR_GOOD
from ..model.step_records import Journal
from ..repository.paging import LedgerToken, read_token, walk_ledger
from ..service import TaskService, operations
from ..service.accounts import ON_TIME, Account, at_least
from ..timing.times import to_datetime
from . import outcomes
from .outcomes import UNKNOWN
from .slice_search import SliceSearch, concerns, is_before

_CHUNKS_CACHED = 4096
_CHUNKS_FROM_A_PAGE = 500
# Each failure takes a chunk of its own, and an outage has two failures a slice.
_CHUNKS_A_CELL = 3
_ROWS_AT_ONCE = 10
_CAUSES = {"refresh": "refresh, because an input changed", "backfill": "backfill", "triggered": "triggered"}


@dataclass(frozen=True)
class Cell:
    time: datetime
    outcome: str
    late: bool


@dataclass(frozen=True)
class Row:
    state: TaskState
    cells: list[Cell]  # oldest first
    # These count all of the task's slices, however old.
    owed: int = 0
    failed: int = 0
    skipped: tuple[SliceRange, ...] = ()


@dataclass(frozen=True)
class Attempts:
    cell: Cell | None  # None if the time is no slice, or one that has yet to come
    lines: list[HistoryEntry]  # newest first
    causes: list[str]  # for each line, why the slice ran if not by its schedule
    complete: bool  # False if older lines may exist that were not read, or have expired
    is_searching: bool  # the next request reads further back
    journal: Journal | None  # the steps of its latest success


class _Missing(Exception):
    """Raised through the cache, so that it does not remember an absence."""


class Slices:
    def __init__(self, service: TaskService) -> None:
        self._service = service
        self._search = SliceSearch(service)
        # A chunk never changes, so a page that refreshes reads only the new ones.
        self._cached_chunk = lru_cache(_CHUNKS_CACHED)(self._read_chunk)

    def rows(self, states: Sequence[TaskState], width: int) -> list[Row]:
        """The latest `width` slices of each task, however long its history is."""
        records = operations(self._service).records([state.id for state in states])
        now = operations(self._service).now()

        def row(state: TaskState) -> Row:
            record = records[state.id]
            if record.is_job or record.status == "corrupt":
                return Row(state, [])
            account = Account(record, now)
            counts = at_least(account.owed), at_least(account.failed), tuple(map(slice_range, account.skipped))
            return Row(task_state(record, now, [], state.orphaned, ON_TIME), self._cells(record, width, now), *counts)

        # Each chunk of a task's history names the one before it, so reads are serial within a row. Overlap the rows.
        with ThreadPoolExecutor(_ROWS_AT_ONCE, "taskservice-grid") as pool:
            return list(pool.map(row, (state for state in states if state.id in records)))

    def attempts(self, record: Record, slice: int, now: int, page: str | None) -> Attempts:
        """`page` is the token of a page of history that shows the slice, which is a short cut to its lines."""
        spans = [*outcomes.triggered(record), *reversed(outcomes.past(record, now))]
        span = next((span for span in spans if outcomes.holds(span, slice)), None)
        found = self._search.find(record, slice, now)
        entries = list(found.lines)
        if page and found.unread:
            from_page = self._ledger(record, now, _CHUNKS_FROM_A_PAGE, read_token(page, LedgerToken))
            entries += takewhile(lambda entry: not is_before(entry, slice), from_page)
        lines = list(dict.fromkeys(e for e in entries if slice == e.slice or (span and concerns(e, slice))))
        cell = None
        if span or lines:
            outcome = _refined(outcomes.outcome_of(record, span, now) if span else UNKNOWN, lines)
            cell = Cell(to_datetime(slice), outcome, any(outcomes.holds(s, slice) for s in late_spans(record, now)))
        journal = next((line.journal for line in lines if line.outcome == "succeeded"), None)
        causes = [_cause(line, before) for line, before in zip_longest(lines, lines[1:])]
        return Attempts(cell, list(map(history_entry, lines)), causes, found.complete, bool(found.unread), journal)

    def chunk(self, id: str, rev: int) -> Chunk | None:
        with suppress(_Missing):
            return self._cached_chunk(id, rev)
        return None

    def _read_chunk(self, id: str, rev: int) -> Chunk:
        chunk = operations(self._service).chunk(id, rev)
        if chunk is None:
            raise _Missing
        return chunk

    def _ledger(self, record: Record, now: int, most_chunks: int, start: LedgerToken | None = None) -> Iterator[Entry]:
        return (entry for entry, _ in walk_ledger(_LimitedArchive(self, most_chunks), record, now, start))

    def _cells(self, record: Record, width: int, now: int) -> list[Cell]:
        newest = (
            (slice, outcomes.outcome_of(record, span, now))
            for span in reversed(outcomes.past(record, now))
            for slice in outcomes.newest_first(span, now if span.kind == "running" else span.last)
        )
        known = dict(islice(newest, width))
        oldest = min(known) if len(known) == width else 0
        # The ledger tells a replay from a first attempt, and knows outcomes that the record has not kept.
        unexplained = {slice for slice, outcome in known.items() if outcome in ("succeeded", UNKNOWN)}
        lines: dict[int, list[Entry]] = {}
        for read, entry in enumerate(self._ledger(record, now, width * _CHUNKS_A_CELL)):
            # Always read the entries inside the record: they need no request, and may show a triggered slice.
            if oldest and read >= len(record.log) and (not unexplained or is_before(entry, oldest)):
                break
            for slice in {entry.slice, *(time for time in known if entry.slice <= time <= (entry.last or 0))}:
                lines.setdefault(slice, []).append(entry)
                unexplained.discard(slice)
        known |= {span.first: outcomes.outcome_of(record, span, now) for span in outcomes.triggered(record)}
        late = late_spans(record, now)
        return [
            Cell(
                to_datetime(slice),
                _refined(known.get(slice, UNKNOWN), lines.get(slice, [])),
                any(span.first <= slice <= span.last for span in late) and slice in known,
            )
            for slice in sorted(known.keys() | lines.keys())[-width:]
        ]


class _LimitedArchive:
    """An archive that ends after so many chunks."""

    def __init__(self, slices: Slices, chunks: int) -> None:
        self._slices = slices
        self._left = chunks

    def chunk(self, id: str, rev: int) -> Chunk | None:
        self._left -= 1
        return self._slices.chunk(id, rev) if self._left >= 0 else None


def _refined(outcome: str, lines: list[Entry]) -> str:
    """The record's outcome of a slice, with what its ledger lines add. They are newest first."""
    if not lines or outcome not in ("succeeded", UNKNOWN):
        return outcome
    if lines[0].outcome == "succeeded":
        again = lines[0].attempt > 1 or any(line.outcome != "snoozed" for line in lines[1:])
        return "replayed" if again else "succeeded"
    if outcome == "succeeded":  # and a later backfill of it was given up
        return outcome
    return "skipped" if lines[0].outcome in ("skipped", "cancelled") else "failed"


def _cause(line: Entry, before: Entry | None) -> str:
    """Each of these counts its attempts from 1 again."""
    if not line.attempt:
        return ""
    if before and before.reason == FAILED_FOR_GOOD and line.cause == before.cause == "scheduled":
        return "retried from the failed list"
    # A line that an earlier release wrote has no cause.
    return _CAUSES.get(line.cause, "run again" if before and before.outcome == "succeeded" else "")
