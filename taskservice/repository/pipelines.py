"""Keeping the links between tasks, and delivering what upstream tasks have to tell their dependents."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from ..model import ancestors, edits, inputs, journals, links, parents
from ..model.inputs import Wait
from ..model.record import Link, Record
from ..model.runs import FAILED_FOR_GOOD, settle
from ..stores.protocols import Records, Store
from ..stores.transactions import outside_of
from . import children
from .indexes import UNKNOWN_UPSTREAMS, WITH_DEADLINES
from .windows import warn_of_misfits

# By upstream task, then by dependent.
Waits = Mapping[str, Mapping[str, Wait]]

_RECORDS_A_WRITE = 2000


def needs_index(record: Record) -> bool:
    """Whether `index_records` has anything to do for it."""
    is_linked = record.pipeline or record.definition.after or record.abandoned
    return bool(is_linked or not record.is_job) and record.status != "marker"


def may_have_news(record: Record) -> bool:
    """Whether `deliver` may have anything to do for it. It is quick to say no, which it does for most records."""
    return bool(record.pipeline or record.caller or record.abandoned or record.journals)


def index_records(store: Store, records: Sequence[Record], now: int, *, skip_locked: bool = False) -> set[str]:
    """Connect records that were just stored to the tasks that they name, and to those that name them.

    Returns the ids of those for which it must be repeated, because `skip_locked` passed over a task.
    """
    unlinked: set[str] = set()
    if not (records := list(filter(needs_index, records))):
        return unlinked
    named = {id for record in records if record.status == "live" for id in record.definition.after}
    recurring = [record for record in records if not record.is_job]
    touched = [record for record in records if may_have_news(record)]
    if named:
        dependents = [record for record in records if record.definition.after]
        upstreams, unlinked = _link_new(store, dependents, sorted(named), now, skip_locked)
        touched += upstreams
    WITH_DEADLINES.add(store, {record.id: [str(record.rev)] for record in recurring if record.definition.deadline})
    # Until a transaction commits, they would find nothing. They look again by themselves.
    if recurring and not outside_of(store):
        unlinked.update(_wake_waiting(store, {record.id for record in recurring}, now, skip_locked))
    deliver(store, touched, now, skip_locked)
    return unlinked


def read_many(store: Records, ids: Sequence[str]) -> dict[str, Record]:
    found: dict[str, Record] = {}
    for start in range(0, len(ids), _RECORDS_A_WRITE):
        found |= store.read(ids[start : start + _RECORDS_A_WRITE])
    return found


def read_upstreams(store: Records, records: Sequence[Record]) -> dict[str, Record]:
    """The tasks that these are after, and those further upstream that `ancestors.as_seen_by` needs."""
    asked = {id for record in records for id in record.definition.after}
    found = read_many(store, sorted(asked))
    start = {id for record in records if ancestors.runs_once(record) for id in record.definition.after}
    while unread := (graph := ancestors.graph_above(start, found)).keys() - asked:
        found |= read_many(store, sorted(unread))
        asked |= unread
    # A change travels downstream. Reading in that direction finds it in one record or the next, whereas the reads
    # above could have passed it on its way.
    for level in ancestors.upstream_first(graph)[1:]:
        found |= read_many(store, level)
    return found


def write_waits(
    store: Records, waits: Waits, known: Mapping[str, Record], now: int, skip_locked: bool = False
) -> dict[str, Record]:
    """Returns the upstream records as they are afterwards."""

    def decide(id: str, record: Record | None) -> Record | None:
        if record is None or all(links.has_link(record, other, *wait) for other, wait in waits[id].items()):
            return None
        new = record.revised(now)
        links.link(new, waits[id])
        return settle(new, now)

    ids = list(waits)
    written: dict[str, Record] = {}
    for start in range(0, len(ids), _RECORDS_A_WRITE):
        changes = store.change(ids[start : start + _RECORDS_A_WRITE], decide, known, skip_locked=skip_locked)
        written |= {id: after for id, (_, after) in changes.items() if after}
    return written


def deliver(store: Store, records: Iterable[Record], now: int, skip_locked: bool = False) -> list[Record]:
    """Deliver the notices and the outcomes of children that are due, and those that this causes.

    Returns the tasks that were told.
    """
    if outside_of(store):
        return []  # it would lock the dependents until the transaction ends. A node delivers them after that
    told: list[Record] = []
    level = list(records)
    while level:
        senders = [record for record in level if links.is_notice_due(record, now)]
        reached = _tell_dependents(store, senders, now, skip_locked) if senders else []
        if unfinished := list(filter(journals.needs_follow_up, level)):
            reached += children.follow_up(store, unfinished, now, skip_locked)
        told += reached
        level = list({record.id: record for record in reached if record.is_job}.values())
    return told


def cancel_children(store: Store, forgotten: Sequence[Record], now: int) -> None:
    """After deleting failed jobs. If this is never reached, each job that is after one finds out by itself."""
    for job in forgotten:
        if calls := [call for journal in job.journals for call in journal.calls]:
            deliver(store, children.cancel_calls(store, job.id, calls, now)[0], now)
    parent_of = {id: job.id for job in forgotten if job.is_job for id in links.pipeline_of(job).dependents}

    def decide(id: str, record: Record | None) -> Record | None:
        if record is None or parent_of[id] not in _named_by(record):
            return None
        return edits.cancel(record, now, parents.ended_by(parent_of[id], "forgotten"))

    if parent_of:
        deliver(store, filter(None, (after for _, after in store.change(list(parent_of), decide).values())), now)


def still_needed(store: Records, records: Sequence[Record]) -> set[str]:
    """Those of the records whose outcomes or results some other task may yet read."""
    wanted = {id for record in records for id in links.pipeline_of(record).dependents}
    named = {id: _named_by(record) for id, record in read_many(store, sorted(wanted)).items()}
    return _mended_children(store, records) | {
        record.id
        for record in records
        if any(record.id in named.get(id, ()) for id in links.pipeline_of(record).dependents)
    }


def _mended_children(store: Records, records: Sequence[Record]) -> set[str]:
    """Children that may have succeeded after reporting a failure. Their caller's retry would run a purged one again."""
    callers = {
        record.id: record.caller
        for record in records
        if record.caller and record.status == "completed" and (record.archived or _has_failed_for_good(record))
    }
    found = read_many(store, sorted({caller.id for caller in callers.values()}))
    return {
        id
        for id, caller in callers.items()
        if (task := found.get(caller.id)) and journals.with_stamp(task, caller.stamp)
        if not (task.is_job and task.status == "completed")
    }


def _has_failed_for_good(record: Record) -> bool:
    return any(entry.reason == FAILED_FOR_GOOD for entry in record.log)


def _link_new(
    store: Store, dependents: list[Record], named: list[str], now: int, skip_locked: bool
) -> tuple[list[Record], set[str]]:
    """Returns the upstream records that may have a notice, and the dependents of those that were locked."""
    found = read_many(store, named)
    waits: dict[str, dict[str, Wait]] = defaultdict(dict)
    unknown: dict[str, list[str]] = defaultdict(list)
    with_notices: list[Record] = []
    for record in dependents:
        for id in record.definition.after if record.status == "live" else ():
            if id in found and found[id].is_job == record.is_job:
                wait = inputs.first_wait(record, found[id])
                if not (record.is_job and links.has_link(found[id], record.id, *wait)):
                    waits[id][record.id] = wait
                elif links.pipeline_of(found[id]).notice:
                    with_notices.append(found[id])
            elif not record.is_job:
                unknown[id].append(record.id)
    UNKNOWN_UPSTREAMS.add(store, unknown)
    if outside := outside_of(store):
        # An open transaction must not lock an upstream task, unless it has made that task itself. A link to a task
        # that is rolled back is harmless, and one that is skipped here is made when the dependent is first due.
        committed = read_many(outside, list(waits))
        write_waits(outside, {id: waits.pop(id) for id in committed}, committed, now, skip_locked=True)
    written = write_waits(store, waits, found, now, skip_locked)
    unlinked = {dependent for id in waits.keys() - written.keys() for dependent in waits[id]} if skip_locked else set()
    return [*with_notices, *written.values()], unlinked


def _wake_waiting(store: Store, created: set[str], now: int, skip_locked: bool) -> set[str]:
    """Returns those of the created tasks that were locked, or that have a dependent which was."""
    waiting = {id: dependents for id, dependents in UNKNOWN_UPSTREAMS.read(store).items() if id in created}
    if not waiting:
        return set()
    ids = sorted({id for dependents in waiting.values() for id in dependents})
    # A dependent that is paused or has ended is not claimed, so its links cannot be left to its next claim.
    found = read_many(store, ids)
    upstreams = read_many(store, list(waiting))
    waits: dict[str, dict[str, Wait]] = defaultdict(dict)
    for record in found.values():
        if record.latest is not None:
            for id in sorted(_named_by(record) & upstreams.keys()):
                waits[id][record.id] = Wait(links.pipeline_of(record).stamp, None, record.latest)
    written = write_waits(store, waits, upstreams, now, skip_locked)
    linked = upstreams | written

    def decide(id: str, record: Record | None) -> Record | None:
        if record is None or record.is_job or not _named_by(record):
            return None
        new = record.revised(now)
        inputs.meet(new, {other: linked[other] for other in record.definition.after if id in waits.get(other, ())}, now)
        inputs.look_again(new, now)
        return settle(new, now)

    changes = store.change(ids, decide, found, skip_locked=skip_locked)
    locked = {id for id, dependents in waiting.items() if any(dependent not in changes for dependent in dependents)}
    if skip_locked:
        locked |= waits.keys() - written.keys()
    met = {id: dependents for id, dependents in waiting.items() if id not in locked}
    UNKNOWN_UPSTREAMS.remove(store, met)
    # The windows could not be compared when the dependents were stored.
    arrived = {id: upstream.definition for id in met if (upstream := inputs.usable(upstreams.get(id)))}
    for id, record in found.items():
        if record.status == "live":
            warn_of_misfits(id, arrived | {id: record.definition}, now)
    return locked


def _tell_dependents(store: Records, senders: list[Record], now: int, skip_locked: bool) -> list[Record]:
    by_dependent: dict[str, list[Record]] = defaultdict(list)
    for sender in senders:
        for id in _addressees(sender):
            by_dependent[id].append(sender)

    left_to_others: set[str] = set()

    def tell(id: str, record: Record | None) -> Record | None:
        named = _named_by(record)
        sources = [sender for sender in by_dependent[id] if sender.id in named]
        if record is None or not (sources or (named and ancestors.runs_once(record))):
            return None
        with suppress(ValueError):  # it names a time zone that this machine lacks
            return _told(record, sources, now)
        left_to_others.add(id)
        return None

    changes = store.change(list(by_dependent), tell, skip_locked=skip_locked) if by_dependent else {}
    named = {id: _named_by(after) for id, (_, after) in changes.items()}
    reached = changes.keys() - left_to_others
    done = {sender.id: sender for sender in senders if _addressees(sender).keys() <= reached}

    def finish(id: str, record: Record | None) -> Record | None:
        if record is None:
            return None
        new, is_over = record.revised(now), done[id].is_job and done[id].status == "cancelled"
        links.unlink(new, {key: link for key, link in _addressees(done[id]).items() if is_over or id not in named[key]})
        links.mark_delivered(new, links.pipeline_of(done[id]).notice, _addressees(done[id]))
        return None if new.pipeline == record.pipeline else settle(new, now)

    if done:
        store.change(list(done), finish, done, skip_locked=skip_locked)
    return [after for before, after in changes.values() if after and after is not before]


def _told(record: Record, senders: list[Record], now: int) -> Record | None:
    """Always a revision: a node that read the senders earlier, and is about to write a hold, must then read again."""
    new = record.revised(now)
    for sender in senders:
        if sender.is_job != record.is_job:
            continue
        if not record.is_job:
            inputs.take_notice(new, sender, now)
        elif sender.status == "cancelled":
            return edits.cancel(record, now, parents.ended_by(sender.id, "cancelled"))
        else:
            parents.look_again(new, now)
    if not senders:  # the notice is from further upstream: see `ancestors.waits`
        inputs.look_again(new, now)
    return settle(new, now)


def _addressees(sender: Record) -> dict[str, Link]:
    return {id: link for id, link in links.pipeline_of(sender).dependents.items() if link.to_tell}


def _named_by(record: Record | None) -> frozenset[str]:
    """A recurring task that is completed still depends on its upstream tasks, because a refresh reopens it."""
    if record is None or record.status == "cancelled" or (record.is_job and record.status == "completed"):
        return frozenset()
    return frozenset(record.definition.after)
