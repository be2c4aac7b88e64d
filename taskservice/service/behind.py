"""Finding the recurring tasks that owe slices only because time has passed. No write has put them in a listing."""

from collections.abc import Iterable, Iterator

from ..engine.cluster.membership import LEASES_SHOWN, NodeReport
from ..model.record import RECURRING, Record
from ..repository.paging import walk_listing
from ..repository.pipelines import read_many
from ..stores.candidates import Candidate
from ..stores.protocols import Store
from .accounts import ON_TIME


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
