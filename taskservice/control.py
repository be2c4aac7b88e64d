"""The service's controls. Each is one conditional write, so it is safe against a run on any node."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime

from .catalog import delete_tasks, hold_key
from .checks import check_id
from .model import edits
from .model.record import OWING, RECURRING, Record, job_shelf
from .monitoring import Monitoring
from .paging import walk_shelf
from .stores.base import Change
from .times import to_datetime, to_micros

Edit = Callable[[Record, int], Record | None]
Progress = Callable[[int], object]


class Control(Monitoring):
    def pause(self, id: str) -> bool:
        """Start nothing more until `resume`. Slices that pass meanwhile are skipped. False if nothing changed."""
        return _changed(self._edit_known(id, edits.pause))

    def resume(self, id: str) -> bool:
        return _changed(self._edit_known(id, edits.resume))

    def cancel(self, id: str) -> bool:
        """End a recurring task, or a job that is waiting. If True, no further run is leased."""
        return _changed(self._edit([check_id(id)], edits.cancel)[id])

    def trigger(self, id: str) -> datetime:
        """Run now: an extra slice of a recurring task, even a paused one, or a waiting job. Returns the slice."""
        before, after = self._edit_known(id, edits.trigger)
        assert before is not None and after is not None
        if after is before:
            raise ValueError(f"task {id!r} is {after.state}, so it cannot be triggered")
        if after.is_job and after.current:
            return to_datetime(after.current.slice)
        return to_datetime(after.triggered)

    def backfill(self, id: str, start: datetime, end: datetime) -> bool:
        """Run the past slices from `start` to `end` inclusive, again or for the first time.

        False if there is none that is not already owed or on the failed list.
        """
        first, last = to_micros(start, "start"), to_micros(end, "end")
        if first > last:
            raise ValueError(f"start ({start}) is after end ({end})")
        record = self._record(id)
        if record.is_job or record.status not in ("live", "completed"):
            raise ValueError(
                f"task {id!r} is {'a job' if record.is_job else record.state}, so it has no slices to fill"
            )
        return _changed(self._edit_known(id, lambda record, now: edits.backfill(record, first, last, now)))

    def give_up(self, id: str, time_slice: datetime) -> bool:
        """Record one owed slice as skipped. False if it is not owed, or is running."""
        slice = to_micros(time_slice, "time_slice")
        return _changed(self._edit_known(id, lambda record, now: edits.give_up(record, slice, now)))

    def retry(
        self,
        id: str | None = None,
        *,
        all: bool = False,
        queue: str | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Run failed jobs and failed slices again: one task's, or `all` of a queue or of the store."""

        def retry(records: list[Record]) -> int:
            for record in records:
                if record.status == "failed":
                    hold_key(self._store, record)
            return self._edit_records(records, edits.retry)

        return _total(map(retry, self._failed(id, all, queue)), progress)

    def forget(
        self,
        id: str | None = None,
        *,
        all: bool = False,
        queue: str | None = None,
        progress: Progress | None = None,
    ) -> int:
        """Delete failed jobs, and write off failed slices. By id, it also deletes a corrupt task."""

        def is_dead(record: Record) -> bool:
            return record.status in ("failed", "corrupt")

        def forget(records: list[Record]) -> int:
            deleted = delete_tasks(self._store, [record for record in records if is_dead(record)], is_dead)
            return deleted + self._edit_records([r for r in records if not is_dead(r)], edits.forget_slices)

        return _total(map(forget, self._failed(id, all, queue)), progress)

    def clear(self, queue: str | None = None, *, progress: Progress | None = None) -> int:
        """Cancel the waiting jobs of one queue, or of all."""
        pages = (page for name in self._queues(queue) for page in walk_shelf(self._store, job_shelf(name, "waiting")))
        cleared = (self._edit_records(page, lambda r, now: edits.cancel(r, now, "queue cleared")) for page in pages)
        return _total(cleared, progress)

    def prune(self, *, dry_run: bool = False) -> list[str]:
        """Cancel the schedules that were declared in code and that no live node declares now."""
        pages = (page for shelf in (RECURRING, OWING) for page in walk_shelf(self._store, shelf))
        orphans = {record.id: record for page in pages for record in self._orphans(page)}
        if dry_run:
            return sorted(orphans)

        def cancel(record: Record, now: int) -> Record | None:
            return edits.cancel(record, now, "pruned") if record.rules == orphans[record.id].rules else None

        changes = self._edit(list(orphans), cancel)
        pruned = {id: change for id, change in changes.items() if _changed(change)}
        # A node announces its schedules before it stores them, so one that booted meanwhile shows here.
        wanted = {id for report in self._reports() for id in report.declared}.intersection(pruned)
        self._edit(sorted(wanted), lambda record, now: _restored(record, pruned[record.id], now))
        return sorted(pruned.keys() - wanted)

    def _poke(self, queues: set[str]) -> None:
        if background := self._background:
            background.poke(queues)

    def _edit(self, ids: Sequence[str], edit: Edit) -> dict[str, Change]:
        self._writer.flush()
        now = self._setup.clock.micros()
        # With `confirm`, repeating a call that raised finishes whatever it left undone.
        changes = self._store.change(ids, lambda _, record: record and edit(record, now), confirm=True) if ids else {}
        self._poke({after.queue for _, after in changes.values() if after})
        return changes

    def _edit_known(self, id: str, edit: Edit) -> Change:
        change = self._edit([check_id(id)], edit)[id]
        if change.after is None:
            raise self._unknown(id)
        return change

    def _edit_records(self, records: list[Record], edit: Edit) -> int:
        return sum(map(_changed, self._edit([record.id for record in records], edit).values()))

    def _failed(self, id: str | None, all: bool, queue: str | None) -> Iterator[list[Record]]:
        if (id is not None) == all or (queue is not None and not all):
            raise ValueError("give either an id, or all=True with an optional queue")
        if id is not None:
            yield list(self._store.read([check_id(id)]).values())
            return
        began, queues = self._setup.clock.micros(), self._queues(queue)
        for name in queues:
            for records in walk_shelf(self._store, job_shelf(name, "failed")):
                # Jobs that fail again at once come round to the end of the list.
                yield [record for record in records if record.since <= began]
                if records[-1].since > began:
                    break
        for records in walk_shelf(self._store, OWING):
            yield [record for record in records if record.queue in queues]


def _changed(change: Change) -> bool:
    return change.after is not change.before


def _total(counts: Iterator[int], progress: Progress | None) -> int:
    total = 0
    for count in counts:
        total += count
        if progress:
            progress(total)
    return total


def _restored(record: Record, pruning: Change, now: int) -> Record | None:
    before, after = pruning
    return edits.undo_cancel(record, before, after, now) if before and after else None
