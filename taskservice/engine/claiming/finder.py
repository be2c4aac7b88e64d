"""Finding due work: polling the store for the backlog of each queue."""

from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import islice, takewhile

from ...api.queues import Queue
from ...model.limits import group_key
from ...model.record import Record
from ...stores.protocols import Due
from ...timing.times import SECOND
from ..cluster.membership import Membership
from ..context import VISITING_TIME, NodeContext
from .backlog import AHEAD, FEWEST_HINTS, Backlog, CallHints, batch_wait_ends
from .estimates import BURST, Estimates
from .ranked_backlog import RankedBacklog
from .ranking import Room

# A burst is leased earlier than `AHEAD`, by as long as leasing it takes, up to this or a tenth of a lease.
_LONGEST_LEAD = SECOND
_HINTS_A_POLL = 16_384
_BATCH_CHECKS = 20

# Makes a test for the hints that the node can use. It cannot use those of tasks that it holds, for one.
Usable = Callable[[], Callable[[Due], bool]]


class Finder:
    def __init__(
        self, context: NodeContext, membership: Membership, estimates: Estimates, usable: Usable, is_paced: bool
    ) -> None:
        self._context = context
        self._membership = membership
        self._estimates = estimates
        self._usable = usable
        self._is_paced = is_paced
        self.backlogs: dict[str, Backlog] = {}
        self.ranked: dict[str, RankedBacklog] = {}
        self.ranked_queues: frozenset[str] = frozenset()

    @property
    def has_backlog(self) -> bool:
        """Groups that their limits hold back do not count: they are not waiting for this node."""
        now = self._context.clock.micros()
        has_plain = any(backlog.calls and backlog.calls[0][0].wake <= now for backlog in self.backlogs.values())
        return has_plain or any(backlog.has_turns for backlog in self.ranked.values())

    @property
    def has_due_work(self) -> bool:
        return self.has_backlog or any(self.ranked.values())

    def next_poll(self) -> float:
        times = [backlog.next_poll() for backlog in self.backlogs.values()]
        return min(times + [backlog.next_poll() for backlog in self.ranked.values()], default=float("inf"))

    def hurry(self, queues: Iterable[str] | None = None) -> None:
        """Safe from any thread."""
        backlogs = self.backlogs
        for name in list(backlogs) if queues is None else queues:
            if backlog := backlogs.get(name):
                backlog.hurry()
            if (ranked := self.ranked.get(name)) is not None:
                ranked.hurry()

    def announce(self, queues: Collection[str]) -> None:
        """`hurry`, for work that a call has just stored. Safe from any thread."""
        for backlog in filter(None, map(self.backlogs.get, queues)):
            backlog.announce()
        self.hurry(queues)

    def was_lone(self, queue: str) -> bool:
        """Whether the queue's last poll followed news and found one task, so that another at once would be wasted."""
        backlog = self.backlogs.get(queue)
        return self._is_paced and backlog is not None and backlog.is_lone_news and queue not in self.ranked

    def forget(self) -> None:
        self.backlogs, self.ranked = {}, {}

    def keep_only(self, queues: Collection[str]) -> None:
        """Drop the backlogs of queues that are paused."""
        if self.backlogs.keys() - queues:
            self.backlogs = {name: backlog for name, backlog in self.backlogs.items() if name in queues}
            self.ranked = {name: backlog for name, backlog in self.ranked.items() if name in queues}

    def offer(self, queue: Queue, record: Record, wake: int) -> None:
        hint, definition = Due(record.id, record.handler, wake, record.rank, record.rev), record.definition
        if not definition.is_ranked and (backlog := self.backlogs.get(queue.name)):
            backlog.offer(hint)
        elif (ranked := self.ranked.get(queue.name)) is not None:
            hint.priority, hint.group, hint.since = (
                definition.priority,
                group_key(definition.group),
                record.waiting_since,
            )
            ranked.offer(queue, hint)

    def line(self, queue: Queue, most: int, room_of: Callable[[str], Room] | None, now: int) -> deque[CallHints]:
        """A queue's calls in the order in which to claim them. It may be the backlog's own deque."""
        plain = self.backlogs[queue.name].calls
        if queue.batch_size or not (ranked := self.ranked.get(queue.name)):
            return plain
        if self._is_paced and queue.group_concurrency == 1 and ranked.needs_newer_poll():
            return deque()
        due = (call[0] for call in takewhile(lambda call: call[0].wake <= now, plain))
        calls: deque[CallHints] = deque((hint,) for hint in ranked.first(most, due, self._usable(), room_of, now))
        calls.extend(islice((call for call in plain if call[0].wake > now), most - len(calls)))
        return calls

    def refresh(self, queues: Collection[Queue], now: int, wanted: int, spare: int, ahead: bool, hasty: bool) -> None:
        """Poll the queues whose turn it is, for `wanted` calls beyond `spare` hints that will be of no use.

        With `ahead`, include work that is about to be due. If `hasty`, stop after `VISITING_TIME`.
        """
        clock, step = self._context.clock, self._context.store.queues_per_poll
        began = clock.monotonic()
        for queue in queues:
            if queue.name not in self.backlogs:
                self.backlogs[queue.name] = Backlog(self._context, self._membership, queue.name)
            if queue.name in self.ranked_queues:
                if queue.name not in self.ranked:
                    self.ranked = self.ranked | {queue.name: RankedBacklog(self._context, self._membership, queue.name)}
                self.ranked[queue.name].refresh(queue, now, ahead)
        stale = [queue for queue in queues if self.backlogs[queue.name].wants_poll(now, began)]
        stale.sort(key=lambda queue: self.backlogs[queue.name].urgency(began))
        for start in range(0, len(stale), step):
            group = stale[start : start + step]
            while group:
                group = self._poll(group, now, wanted, spare, ahead)
            if hasty and clock.monotonic() - began > VISITING_TIME:
                break

    def check_batch(self, queue: Queue, batch: CallHints, now: int) -> dict[str, Record] | None:
        """The batch's records, if all are still due. A batch that was claimed short would have to be handed back."""
        records = self._context.store.read([hint.id for hint in batch])
        if sum(record.wake is not None and record.wake <= now for record in records.values()) == len(batch):
            return records
        if (ranked := self.ranked.get(queue.name)) is not None:
            for hint in batch:
                ranked.tried(hint, records.get(hint.id), was_leased=False)
        if backlog := self.backlogs.get(queue.name):
            backlog.calls.clear()
            backlog.hurry()
        return None

    def next_batch_time(self, queue: Queue, oldest: int, now: int) -> int:
        """When to look again at a queue of batches whose oldest job is due."""
        for _ in range(_BATCH_CHECKS):
            self.backlogs.pop(queue.name, None)
            self.ranked.pop(queue.name, None)
            self.refresh([queue], now, 1, 0, ahead=False, hasty=False)
            if not (calls := self.backlogs[queue.name].calls):
                break
            if self.check_batch(queue, calls[0], now):
                return now
        return min(batch_wait_ends(queue, oldest) or now + SECOND, now + SECOND)

    def _is_first_burst(self, hints: list[Due], now: int) -> bool:
        """Whether many tasks are about to fall due together, for a handler that this node has yet to time.

        The node cannot lease them ahead, but it can read them while it waits.
        """
        is_dense = len(hints) >= FEWEST_HINTS and now < hints[0].wake == hints[FEWEST_HINTS - 1].wake
        return is_dense and not self._estimates.has_timed(hints[0].handler)

    def _poll(self, queues: Sequence[Queue], now: int, wanted: int, spare: int, ahead: bool) -> list[Queue]:
        """Returns the queues that need a wider poll."""
        context = self._context
        began = context.clock.monotonic()
        longest = max(min(_LONGEST_LEAD, context.lease // 10), AHEAD) if ahead else 0
        wanted = min(wanted, _HINTS_A_POLL // len(queues))
        limits = {queue.name: self.backlogs[queue.name].begin_poll(queue, wanted) + spare for queue in queues}
        for queue in queues:
            if queue.max_concurrency and ahead:
                limits[queue.name] += min(self._estimates.calls_behind(queue), wanted)
            if self.backlogs[queue.name].awaits_first_burst:
                limits[queue.name] = max(limits[queue.name], _HINTS_A_POLL // len(queues))
        if index := context.store.index_upkeep:
            for queue in queues:
                is_strict = queue.batch_size or queue.max_concurrency == 1
                index.set_share(queue.name, None if is_strict else self._membership.share(queue.name))
        found = context.store.due(limits, context.handlers, now + longest)
        if ahead and any(len(hints) > BURST and hints[0].wake <= now for hints in found.values()):
            # Nodes that started since the last heartbeat would otherwise race this one for the same large claim.
            self._membership.refresh()
        again, is_usable = [], self._usable()
        for queue in queues:
            backlog, hints, wait = self.backlogs[queue.name], list(filter(is_usable, found[queue.name])), None
            if queue.batch_size and (ranked := self.ranked.get(queue.name)):
                hints = ranked.first(
                    limits[queue.name], [hint for hint in hints if hint.wake <= now], is_usable, None, now
                )
            if queue.batch_size is None:
                # Four times the write's time: the records are read first, and their calls are set up afterwards.
                lead = AHEAD + int(len(hints) * 4 * self._estimates.write_cost * SECOND)
                wait = backlog.fill(queue, hints, now, longest if backlog.awaits_first_burst else min(lead, longest))
                backlog.awaits_first_burst = not queue.has_limits and self._is_first_burst(hints, now)
            elif backlog.fill_batches(queue, queue.batch_size, hints[: limits[queue.name]], now):
                again.append(queue)
            backlog.end_poll(now, began, wait, len(hints))
        return again
