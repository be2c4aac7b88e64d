"""A queue's stored limits and their use, and the groups that have most waiting."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

from ..api.ranges import slice_count
from ..model.limits import StartRate, group_key
from ..model.record import OWING, RECURRING, Record, job_listing
from ..presenting.wording import counted, duration
from ..repository.permits import limits_of, permits_in_use
from ..repository.queues import Settings
from ..service.accounts import Account
from ..service.behind import every_task
from ..stores.protocols import Store
from ..timing.times import to_timedelta

_GROUPS_SHOWN = 10
_MOST_READ = 100_000


@dataclass(frozen=True)
class Limit:
    name: str
    text: str
    used: int | None = None
    most: int | None = None


@dataclass(frozen=True)
class Groups:
    top: list[tuple[str, int, int]]  # with the numbers of their waiting jobs and of their due slices
    total: int
    stopped_at: int | None  # how many jobs, or recurring tasks, were read, if there are more


def limits(store: Store, queue: str, settings: Settings, now: int) -> list[Limit]:
    found = []
    if most := settings.max_concurrency:
        found.append(
            Limit(
                "max_concurrency",
                f"{most:,} at once",
                _in_use(store, queue, settings, "max_concurrency", "", now),
                most,
            )
        )
    if rate := settings.rate_limit:
        found.append(
            Limit("rate_limit", _rate(rate), _in_use(store, queue, settings, "rate_limit", "", now), rate.starts)
        )
    if most := settings.group_concurrency:
        found.append(Limit("group_concurrency", f"{most:,} at once for each group"))
    if rate := settings.group_rate:
        found.append(Limit("group_rate", f"{_rate(rate)} for each group"))
    if settings.workers:
        found.append(Limit("workers", f"{counted(settings.workers, 'worker')} on each node"))
    if settings.batch_size:
        found.append(Limit("batch_size", f"batches of {settings.batch_size:,}"))
    return found


def group_limits(store: Store, queue: str, group: str, settings: Settings, now: int) -> list[Limit]:
    found, key = [], group_key(group)
    if most := settings.group_concurrency:
        found.append(
            Limit("group_concurrency", "at once", _in_use(store, queue, settings, "group_concurrency", key, now), most)
        )
    if rate := settings.group_rate:
        found.append(
            Limit("group_rate", "starts", _in_use(store, queue, settings, "group_rate", key, now), rate.starts)
        )
    return found


def busiest_groups(store: Store, queue: str, now: int) -> Groups:
    waiting = every_task(store, job_listing(queue, "waiting"))
    jobs = Counter(group for record in islice(waiting, _MOST_READ) if (group := record.definition.group))
    recurring: Iterator[Record] = chain(every_task(store, OWING), every_task(store, RECURRING))
    # A task can move from one listing to the other between the two reads, so they are kept by id.
    due = {
        record.id: (group, _due_slices(record, now))
        for record in islice(recurring, _MOST_READ)
        if record.queue == queue and (group := record.definition.group)
    }
    slices = Counter[str]()
    for group, count in due.values():
        slices[group] += count
    both, has_more = jobs + slices, next(waiting, None) or next(recurring, None)
    top = [(group, jobs[group], slices[group]) for group, _ in both.most_common(_GROUPS_SHOWN)]
    return Groups(top, len(both), _MOST_READ if has_more else None)


def _due_slices(record: Record, now: int) -> int:
    """Those that wait for the queue, and not for an input, a retry or the end of a pause."""
    if record.paused or record.status != "live":
        return 0
    has_turn = record.lease is None and record.wake is not None and record.wake <= now
    spans = [span for span in Account(record, now).owed if not span.held and span.due <= now]
    return sum(slice_count(span) or 1 for span in spans if span.kind != "owed" or has_turn)


def _in_use(store: Store, queue: str, settings: Settings, option: str, group: str, now: int) -> int:
    return permits_in_use(store, limits_of(queue, settings)[option], group, now)


def _rate(rate: StartRate) -> str:
    return f"{counted(rate.starts, 'start')} in {duration(to_timedelta(rate.per), units=4)}"
