"""Checking the `after` of tasks that are about to be stored."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from msgspec.structs import replace

from ..model.record import Definition, Link, Pipeline
from ..model.registration import Request, scheduled_for
from ..stores.protocols import Records, Store
from .markers import find_finished
from .pipelines import read_many
from .unique_keys import find_holders
from .windows import warn_of_misfits

Read = Callable[[Sequence[str]], dict[str, Definition]]
# Jobs that can be written together, by their places in the call.
Level = dict[int, Request]

_LONGEST_PATH_SHOWN = 20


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
            warn_of_misfits(id, known, now)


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
