"""The grid's cells and a slice's attempts: the record gives the outcomes, and a bounded part of the ledger the rest."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import islice

from ..api.views import HistoryEntry, TaskState, history_entry, late_spans, task_state
from ..model.record import Chunk, Entry, Record
from ..model.schedule import MOST_COUNTED
from ..model.step_records import Journal
from ..presenting.wording import not_waiting
from ..repository.paging import LedgerToken, read_token, walk_ledger
from ..service import TaskService, operations
from ..service.behind import ON_TIME
from ..timing.times import to_datetime
from . import outcomes
from .outcomes import UNKNOWN

_CHUNKS_CACHED = 4096
_CHUNKS_FOR_ONE_SLICE = 500
# Each failure takes a chunk of its own, and an outage has two failures a slice.
_CHUNKS_A_CELL = 3
_ROWS_AT_ONCE = 10


@dataclass(frozen=True)
class Cell:
    time: datetime
    outcome: str
    late: bool


@dataclass(frozen=True)
class Row:
    state: TaskState
    cells: list[Cell]  # oldest first

    @property
    def owed(self) -> int:
        return sum(span.count or MOST_COUNTED for span in not_waiting(self.state))

    @property
    def failed(self) -> int:
        return sum(span.count or MOST_COUNTED for span in self.state.failed if self.state.status != "cancelled")


@dataclass(frozen=True)
class Attempts:
    cell: Cell | None  # None if the time is no slice, or one that has yet to come
    lines: list[HistoryEntry]  # newest first
    complete: bool  # False if older lines may exist that were not read, or have expired
    journal: Journal | None  # the steps of its latest success


class _Missing(Exception):
    """Raised through the cache, so that it does not remember an absence."""


class Slices:
    def __init__(self, service: TaskService) -> None:
        self._service = service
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
            return Row(task_state(record, now, [], state.orphaned, ON_TIME), self._cells(record, width, now))

        # Each chunk of a task's history names the one before it, so reads are serial within a row. Overlap the rows.
        with ThreadPoolExecutor(_ROWS_AT_ONCE, "taskservice-grid") as pool:
            return list(pool.map(row, (state for state in states if state.id in records)))

    def attempts(self, record: Record, slice: int, now: int, page: str | None) -> Attempts:
        """`page` is the token of a page of history that shows the slice, which may be too far back to reach."""
        spans = [*outcomes.triggered(record), *reversed(outcomes.past(record, now))]
        span = next((span for span in spans if outcomes.holds(span, slice)), None)
        lines: dict[Entry, None] = {}
        complete, read = False, 0
        for start in (None, read_token(page, LedgerToken)) if page else (None,):
            for entry in self._ledger(record, now, _CHUNKS_FOR_ONE_SLICE, start):
                if _is_before(entry, slice):
                    complete = start is None
                    break
                read += start is None
                if slice == entry.slice or (span and entry.slice <= slice <= (entry.last or 0)):
                    lines[entry] = None
            if complete := complete or read == record.logged:
                break
        cell = None
        if span or lines:
            outcome = _refined(outcomes.outcome_of(record, span, now) if span else UNKNOWN, list(lines))
            cell = Cell(to_datetime(slice), outcome, any(outcomes.holds(s, slice) for s in late_spans(record, now)))
        journal = next((line.journal for line in lines if line.outcome == "succeeded"), None)
        return Attempts(cell, list(map(history_entry, lines)), complete, journal)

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
            if oldest and read >= len(record.log) and (not unexplained or _is_before(entry, oldest)):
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


def _is_before(entry: Entry, slice: int) -> bool:
    """Whether the line was written before the slice fell due, so that no older line can concern it."""
    return entry.outcome != "lost" and entry.at + (entry.duration or 0) < slice - ON_TIME
