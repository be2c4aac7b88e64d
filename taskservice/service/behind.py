"""Finding the recurring tasks that owe slices only because time has passed. No write has put them in a listing."""

from collections.abc import Iterable, Iterator

from ..api.views import owed_spans
from ..api.waits import without_planned
from ..engine.cluster.membership import LEASES_SHOWN, NodeReport
from ..model.record import RECURRING, Record
from ..model.spans import Span
from ..repository.paging import walk_listing
from ..repository.pipelines import read_many
from ..stores.candidates import Candidate
from ..stores.protocols import Store
from ..timing.times import SECOND

# A slice that has only just fallen due is about to start, and clocks differ by about as much.
ON_TIME = 2 * SECOND


def is_owing(record: Record, now: int) -> bool:
    """The failed slices of a cancelled task do not count, because they can never run."""
    has_failed = any(span.kind == "failed" for span in record.spans)
    return record.status != "cancelled" and (has_failed or bool(overdue_spans(record, now)))


def overdue_spans(record: Record, now: int) -> list[Span]:
    """The owed slices, without those that are about to start and those whose steps wait as planned."""
    return without_planned(record, owed_spans(record, now, ON_TIME), now - ON_TIME)


def could_be_any(oldest: Iterable[Candidate | None], reports: list[NodeReport], now: int) -> bool:
    """Whether tasks may be behind that no heartbeat names. Only reading all of them finds those."""
    is_lagging = any(due and due.wake <= now - ON_TIME for due in oldest)
    return is_lagging or any(len(report.leases) >= LEASES_SHOWN for report in reports)


def running(store: Store, reports: list[NodeReport]) -> list[Record]:
    """These are behind if their next slice has come during the run."""
    ids = sorted({id for report in reports for id, *_ in report.leases})
    return [record for record in read_many(store, ids).values() if record.listing[0] == RECURRING]


def every_task(store: Store, listing: str) -> Iterator[Record]:
    return (record for records in walk_listing(store, listing) for record in records)
