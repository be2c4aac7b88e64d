"""The due tasks of one queue that have a priority or a group, and when to poll for more.

No store can order them, so the node keeps them all in memory. It polls often for what is new, and reads the whole
lane again as seldom as that is costly: a large one a page at a time.
"""

from collections.abc import Callable, Iterable
from contextlib import closing
from functools import cache, partial
from itertools import islice

from ...api.queues import Queue
from ...model.limits import GROUP_OWNERS, RANKED, group_shard
from ...model.record import Record
from ...stores.protocols import Due
from ...timing.times import SECOND
from ..cluster.membership import Membership
from ..context import NodeContext
from .backlog import AHEAD
from .lane_sweep import PAGE, LaneSweep
from .ranking import Ranking, Room
from .sharing import HEAD_START

MOST_RANKED = 500_000
# A poll for what is new reaches back this far, for writers that are slow or whose clocks are behind.
_OVERLAP = 3 * SECOND
# Just after a bulk enqueue that is costly. Then only some polls do, and the others reach back this far.
_SHORT_OVERLAP, _LONGEST_SHORT_POLLING = SECOND // 4, 3.0
# How many times as long as it took a read rests: one of the whole lane, one that found stale hints, and a poll.
_SCAN_REST, _STALE_REST, _POLL_REST = 50, 10, 4
_IDLE_POLL_REST = 30
_LONGEST_PAUSE = 1.0
# A hint can come before its record does. Its group waits this long for that, so as to start in order.
_RECORD_WAIT, _LOOK_AGAIN = 5 * SECOND, 0.02
# Less than the time for which a group waits after a claim that was lost or handed back.
_OUTDATED = SECOND * 3 // 2


class RankedBacklog:
    def __init__(self, context: NodeContext, membership: Membership, queue: str) -> None:
        self._context = context
        self._membership = membership
        self._queue = queue
        self._ranking = Ranking()
        self._poll_at = self._scanned_at = self._cost_a_hint = 0.0
        self._polled_through: int | None = None
        self._overlapped_through, self._overlap_at = 0, 0.0  # the last poll with the whole overlap, and the next
        self._has_news = self._has_stale = self._was_outdated = False
        self._offers: set[str] = set()
        self._unconfirmed: dict[tuple[str, int], float] = {}  # by task and revision: when to try such a hint again
        self._sharing: tuple[int, bool] | None = None
        self._handlers = context.handlers
        pages = context.store.lane_pages
        self._sweep = pages and LaneSweep(context, pages, queue, _SCAN_REST, MOST_RANKED)

    def __len__(self) -> int:
        return len(self._ranking)

    @property
    def has_turns(self) -> bool:
        return self._ranking.has_turns

    def hurry(self) -> None:
        self._has_news = True

    def needs_newer_poll(self) -> bool:
        """After a freeze, a group's first job may be due again and not be here.

        It never says so twice in a row, or a store that is always slow would stop the queue.
        """
        age = self._context.clock.micros() - (self._polled_through or 0)
        self._was_outdated = age > _OUTDATED and not self._was_outdated
        self._has_news |= self._was_outdated
        return self._was_outdated

    def next_poll(self) -> float:
        """By the monotonic clock."""
        return 0.0 if self._ranking.has_turns else min(self._poll_at, self._ranking.next_wakeup())

    def refresh(self, queue: Queue, now: int, ahead: bool) -> None:
        context, clock = self._context, self._context.clock
        began, handlers = clock.monotonic(), context.handlers
        is_cheap = self._cost_a_hint * len(self) < 0.002
        if began < self._poll_at and not (self._has_news and (is_cheap or not ahead or queue.group_concurrency == 1)):
            return
        self._has_news = False
        if (sharing := (self._membership.size, queue.limits_groups)) != self._sharing:
            self._sharing = sharing
            self._add(queue, self._ranking.hints())
        rest = self._cost_a_hint * len(self) * (_STALE_REST if self._has_stale else _SCAN_REST)
        # Each stale hint costs a claim, so those are not left to the slow sweep.
        sweep = self._sweep if ahead and len(self) > PAGE and not self._has_stale else None
        is_rested = sweep is None and began >= self._scanned_at + rest
        is_whole = self._polled_through is None or handlers != self._handlers or is_rested
        # A group's order rests on seeing a slow writer's job before the one after it.
        is_short = not is_whole and ahead and began < self._overlap_at and queue.group_concurrency != 1
        through = (self._polled_through or 0) if is_short else self._overlapped_through
        since = None if is_whole else min(through, now) - (_SHORT_OVERLAP if is_short else _OVERLAP)
        hints = context.store.ranked(self._queue, handlers, since, now + AHEAD * ahead, MOST_RANKED)
        due = [hint for hint in hints if hint.wake <= now]
        if self._unconfirmed:
            self._unconfirmed = {key: at for key, at in self._unconfirmed.items() if at > began}
            due = [hint for hint in due if (hint.id, hint.rev) not in self._unconfirmed]
        if is_whole and len(hints) < MOST_RANKED:
            self._ranking.keep_only({hint.id for hint in due} | self._offers)
        self._add(queue, due)
        ended = clock.monotonic()
        self._polled_through, self._handlers = now, handlers
        if not is_short:
            short_polling = min((ended - began) * _POLL_REST, _LONGEST_SHORT_POLLING) * (len(hints) > PAGE)
            self._overlapped_through, self._overlap_at = now, ended + short_polling
        pause = context.store.idle_poll * context.poll_factor
        if is_whole:
            self._scanned_at, self._has_stale, self._cost_a_hint = ended, False, (ended - began) / max(len(due), 100)
        else:
            slowed = (ended - began) * (_POLL_REST if due else _IDLE_POLL_REST)
            pause = max(pause, min(slowed, _LONGEST_PAUSE / 2))
        coming = min(((hint.wake - now) / SECOND for hint in hints if hint.wake > now), default=pause)
        self._poll_at = ended + min(pause, coming, _LONGEST_PAUSE)
        if sweep and not is_whole:
            found, gone = sweep.read(self._ranking.ids, now)
            for id in gone - self._offers:
                self._ranking.remove(id)
            self._add(queue, found)

    def first(
        self,
        count: int,
        plain: Iterable[Due],
        is_usable: Callable[[Due], bool],
        room_of: Callable[[str], Room] | None,
        now: int,
    ) -> list[Due]:
        """The next tasks to claim, with those of `plain` in their turns."""

        def may_take(hint: Due, is_foreign: bool) -> bool:
            return is_usable(hint) and not (is_foreign and max(hint.wake, min(hint.rev, now)) + HEAD_START > now)

        with closing(self._ranking.in_order(plain, may_take, room_of, self._context.clock.monotonic())) as hints:
            return list(islice(hints, count))

    def offer(self, queue: Queue, hint: Due) -> None:
        """As `Backlog.offer`."""
        self._offers.add(hint.id)
        self._add(queue, [hint])

    def tried(self, hint: Due, record: Record | None, was_leased: bool) -> None:
        """Take note of a task's record, as a claim left it."""
        clock = self._context.clock
        self._offers.discard(hint.id)
        if was_leased:
            self._ranking.had_turn(hint)
        elif record is None or record.rev < hint.rev:
            # A hint that is ahead of a task that is not due is most likely from a write that was refused.
            now = clock.micros()
            may_be_first = record is None or (record.wake is not None and record.wake <= now)
            if (age := abs(now - hint.rev)) < _RECORD_WAIT:
                look_at = clock.monotonic() + max(_LOOK_AGAIN, age / SECOND / 10)
                if hint.group and may_be_first:
                    self._ranking.rest(hint, look_at)
                    return
                self._unconfirmed[hint.id, hint.rev] = look_at
        elif (record.rev, record.wake, record.lane) == (hint.rev, hint.wake, self._queue + RANKED):
            return  # it is still due, and still has its place
        self._has_stale |= not was_leased
        self._ranking.remove(hint.id)

    def _add(self, queue: Queue, hints: list[Due]) -> None:
        if self._sweep:
            self._sweep.saw(hints)
        if self._membership.size == 1 or queue.max_concurrency is not None or queue.batch_size:
            self._ranking.add(hints, is_foreign=False)
            return
        owns, by_group = partial(self._membership.owns, self._queue), queue.limits_groups
        # A group with limits has one owner, so that nodes do not contend for its shared value.
        owns_group = cache(lambda handler, group: owns(handler, str(group_shard(group, GROUP_OWNERS))))
        own: list[Due] = []
        foreign: list[Due] = []
        for hint in hints:
            is_own = owns_group(hint.handler, hint.group) if by_group and hint.group else owns(hint.handler, hint.id)
            (own if is_own else foreign).append(hint)
        self._ranking.add(own, is_foreign=False)
        self._ranking.add(foreign, is_foreign=True)
