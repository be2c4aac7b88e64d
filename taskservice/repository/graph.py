"""Checking the `after` of tasks that are about to be stored."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from ..model.record import Definition, Link, Pipeline
from ..model.registration import Request, scheduled_for
from ..model.schedule import Schedule
from ..runtime.logs import about, log
from ..stores.protocols import Records, Store
from ..timing.times import to_datetime
from ..timing.zones import zone
from .markers import find_finished
from .pipelines import read_many
from .unique_keys import find_holders

Read = Callable[[Sequence[str]], dict[str, Definition]]
# Jobs that can be written together, by their places in the call.
Level = dict[int, Request]

_LONGEST_PATH_SHOWN = 20
_WINDOWS_CHECKED = 8
# Windows whose lengths differ by less count as equal, as the long and short days of a clock change must.
_MARGIN = 0.1


def check_graph(store: Records, requests: Iterable[Request], now: int, in_flight: Read = lambda ids: {}) -> None:
    """Raise `ValueError` for a cycle, an unknown parent, or a job and a recurring task that depend on each other.

    in_flight: finds the tasks that earlier calls are about to store.
    """

    def read(ids: Sequence[str]) -> dict[str, Definition]:
        found = in_flight(ids)  # first, or a task that is stored between the two reads would be in neither
        for id, record in read_many(store, ids).items():
            if record.status != "corrupt" and (id not in found or record.definition.version > found[id].version):
                found[id] = record.definition
        return found

    requests = list(requests)
    over = _ended_children(store, requests, now)
    wanted = {request.id: request.definition for request in requests if request.id not in over}
    known = _check_definitions(read, wanted)
    for id in wanted:
        if known[id].after:
            _warn_of_split_windows(id, known, now)
            _warn_of_other_zones(id, known, now)


def _check_definitions(read: Read, wanted: Mapping[str, Definition]) -> dict[str, Definition]:
    """Returns the definitions that it went by."""
    known = dict(wanted)
    dependents = [id for id, definition in known.items() if definition.after]
    stored = read(sorted({*dependents, *_beyond(known, dependents)}))
    for id, definition in stored.items():
        if id not in known or definition.version > known[id].version:
            known[id] = definition
    for id in dependents:
        _check_kinds(id, known)
    # No stored job can name one that is new, because an unknown parent is refused.
    if any(id in stored or known[id].schedule for id in dependents):
        newest = list(known)
        while ids := _beyond(known, newest):
            known |= (found := read(ids))
            newest = list(found)
    check_for_cycles(known)
    return known


def check_for_cycles(definitions: dict[str, Definition]) -> None:
    after = {id: definition.after for id, definition in definitions.items() if definition.after}
    try:
        TopologicalSorter({id: [other for other in named if other in after] for id, named in after.items()}).prepare()
    except CycleError as error:
        path = [repr(id) for id in reversed(error.args[1])]
        if len(path) > _LONGEST_PATH_SHOWN:
            path[_LONGEST_PATH_SHOWN - 2 : -2] = ["..."]
        raise ValueError(f"after= makes a cycle, so none of these could run: {' after '.join(path)}") from None


def write_levels(store: Store, jobs: Sequence[Request], now: int) -> Iterator[Level]:
    """The jobs of one call, in the order in which to write them. Write each level before asking for the next.

    Parents go first if a child could otherwise start on the outcome of the job that its parent replaces, or if the
    child's `after` depends on whether its parent is a duplicate.
    """
    named = {id for job in jobs for id in job.definition.after}
    keyed = {job.id: job for job in jobs if job.id in named and job.definition.unique_key is not None}
    if not keyed and not (named and jobs[0].replaces):
        yield dict(enumerate(jobs))
        return
    for level in _parents_first(jobs):
        yield dict(zip(level, _follow_holders(store, [jobs[index] for index in level], keyed, now), strict=True))


def _parents_first(requests: Sequence[Request]) -> list[list[int]]:
    """The indexes of requests without a cycle, in levels. Each comes a level later than its parents among them."""
    parents = {request.id: request.definition.after for request in requests}
    depths: dict[str, int] = {}
    if any(parents.values()):
        for id in TopologicalSorter(parents).static_order():
            depths[id] = max((depths[other] + 1 for other in parents.get(id, ()) if other in parents), default=0)
    levels: list[list[int]] = [[] for _ in range(max(depths.values(), default=0) + 1)]
    for index, request in enumerate(requests):
        levels[depths.get(request.id, 0)].append(index)
    return levels


def _follow_holders(store: Store, children: list[Request], keyed: Mapping[str, Request], now: int) -> list[Request]:
    """Call this once the children's parents have been written. `keyed` has those with a unique key.

    A parent that was a duplicate is not stored, so its children follow the job that holds its key instead.
    """
    named = sorted({id for child in children for id in child.definition.after if id in keyed})
    stored = read_many(store, named)
    if not (duplicates := [keyed[id] for id in named if id not in stored]):
        return children
    holders = find_holders(store, duplicates, now)
    if lost := [parent.id for parent in duplicates if parent.id not in holders]:
        raise ValueError(f"job {lost[0]!r} was not stored and no job holds its unique key, so none can be after it")

    def redirected(child: Request) -> Request:
        after = tuple(dict.fromkeys(holders.get(id, id) for id in child.definition.after))
        return replace(child, definition=replace(child.definition, after=after))

    followers = list(map(redirected, children))
    check_graph(store, followers, now)
    return followers


def with_links(jobs: list[Request], now: int) -> list[Request]:
    """The jobs of one call, with links from the parents among them to their children. That saves a write a parent.

    A link to a child that is never stored is harmless, and one that a parent lacks is added with its child.
    """
    children: dict[str, dict[str, Link]] = defaultdict(dict)
    link = Link(now)
    for job in jobs:
        for id in job.definition.after:
            children[id][job.id] = link

    def linked(job: Request) -> Request:
        definition = job.definition
        # A unique key stores the request too, and should stay small.
        if definition.unique_key is not None or not (definition.after or job.id in children):
            return job
        return replace(job, pipeline=Pipeline(now if definition.after else 0, dependents=children.get(job.id, {})))

    return list(map(linked, jobs)) if children else jobs


def _ended_children(store: Records, requests: list[Request], now: int) -> set[str]:
    """The jobs that `schedule_task` is asked for again after they have ended. Their parents may have been purged."""
    jobs = [request for request in requests if request.definition.after and request.definition.schedule is None]
    jobs = [request for request in jobs if scheduled_for(request) is not None]
    records = read_many(store, [request.id for request in jobs])
    ended = {id for id, record in records.items() if record.status in ("completed", "cancelled")}
    return ended | find_finished(store, [request for request in jobs if request.id not in records], now)


def _beyond(known: dict[str, Definition], ids: Iterable[str]) -> list[str]:
    return sorted({other for id in ids for other in known[id].after if other not in known})


def _check_kinds(id: str, known: dict[str, Definition]) -> None:
    is_job = known[id].schedule is None
    for other in known[id].after:
        if other not in known:
            if is_job:
                raise ValueError(
                    f"job {id!r} is after {other!r}, which is unknown: enqueue it first, or in the same enqueue_many"
                )
        elif (known[other].schedule is None) != is_job:
            own, theirs = ("a job", "a recurring task") if is_job else ("a recurring task", "a job")
            raise ValueError(f"{id!r} is {own}, so it cannot be after {other!r}, which is {theirs}")


def _warn_of_split_windows(id: str, known: Mapping[str, Definition], now: int) -> None:
    own = known[id]
    for other in own.after if own.schedule and not own.anchor_at_start else ():
        theirs = known[other].schedule if other in known else None
        with suppress(ValueError):  # this machine lacks a time zone
            if own.schedule and theirs and _splits(own.schedule, theirs, now):
                message = (
                    "the windows of %r do not add up to those of %r, which is after it: an input that straddles two "
                    "windows counts in the later one. Use one zone, and an interval that divides the longer one"
                )
                log.warning(message, other, id, extra=about(task=id))


def _warn_of_other_zones(id: str, known: Mapping[str, Definition], now: int) -> None:
    """A `lookback` says that the window was chosen, as it is for a report on one date in several zones."""
    own, shifted = known[id], []
    for other in own.after if own.schedule and not (own.anchor_at_start or own.lookback) else ():
        theirs = known[other].schedule if other in known and not known[other].anchor_at_start else None
        with suppress(ValueError):  # this machine lacks a time zone
            if own.schedule and theirs and _is_shifted_by_zone(own.schedule, theirs, now):
                shifted.append(other)
    if shifted:
        message = (
            "the windows of %r%s do not add up to those of %r, which is after it in another zone: a slice gets the "
            "input that ended last, which may be for another date. Use one zone, or cover the date in every zone with "
            "lookback= and choose from run.inputs"
        )
        more = f" (and {len(shifted) - 1:,} more)" if len(shifted) > 1 else ""
        log.warning(message, shifted[0], more, id, extra=about(task=id))


def _splits(own: Schedule, theirs: Schedule, now: int) -> bool:
    """Whether a boundary of `own` falls inside a shorter window of `theirs`."""
    return any(ratio < 1 - _MARGIN for _, ratio in _straddled(own, theirs, now))


def _is_shifted_by_zone(own: Schedule, theirs: Schedule, now: int) -> bool:
    """Whether a boundary of `own` falls inside an equally long window of `theirs`, whose clocks show another time.

    In one zone that is deliberate, as with a 09:00 report after a 02:00 load.
    """
    return own.tz != theirs.tz and any(
        abs(ratio - 1) <= _MARGIN and _offset(own, end) != _offset(theirs, end)
        for end, ratio in _straddled(own, theirs, now)
    )


def _straddled(own: Schedule, theirs: Schedule, now: int) -> Iterator[tuple[int, float]]:
    """The next boundaries of `own` that fall inside a window of `theirs`, with that window's length over its own."""
    end = own.after(now)
    for _ in range(_WINDOWS_CHECKED):
        if end is None or (start := own.before(end)) is None:
            return
        before, after = theirs.before(end), theirs.after(end - 1)
        if before is not None and after is not None and after != end:
            yield end, (after - before) / (end - start)
        end = own.after(end)


def _offset(schedule: Schedule, time: int) -> timedelta | None:
    return to_datetime(time).astimezone(zone(schedule.tz or "UTC")).utcoffset()
