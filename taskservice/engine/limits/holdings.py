"""What one node holds for one key of one limit: slots, or tokens. Nothing here reaches the store."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ...repository.permits import Limit, Permit
from ...timing.times import SECOND
from ..calls import NEVER, Choice, Deadline
from ..context import NodeContext
from .expiries import Expiries, skew_margin

# Slots are written again once a tenth of their time has passed, so that a new claim gets nearly a whole lease.
_FRESH = 0.9
# A handler's first line comes a moment after the node has read the clock for it.
_START_MARGIN = SECOND // 100
# Tokens that expire within this share of a rate's span are stored as one, which keeps the shared value small.
_MERGE_WITHIN = 100


class Offer(NamedTuple):
    """What a node would hold, given the stored permits. It counts once it has been stored."""

    permits: list[Permit]
    granted: int  # how many more calls they allow
    start_by: Deadline = NEVER


class Holding(ABC):
    def __init__(self, context: NodeContext, expiries: Expiries, limit: Limit, key: str) -> None:
        self._context = context
        self._expiries = expiries
        self.limit = limit
        self.key = key
        self.waiting_since = 0  # if it has asked other nodes to leave it a permit
        self.is_in_doubt = False  # a write has raised an error, and may yet apply

    @abstractmethod
    def offer(self, stored: Sequence[Permit], free: int, running: int, asked: int) -> Offer:
        """`stored` are this node's permits in the store, and `free` is what the other nodes leave of the limit."""

    @abstractmethod
    def take(self, offer: Offer, choices: Sequence[Choice]) -> None:
        """The offer has been stored. Bind these choices, which are those that it has granted, to its terms."""

    @abstractmethod
    def has_surplus(self, running: int) -> bool:
        """Whether the store has more for this node than it needs."""

    @property
    @abstractmethod
    def is_settled(self) -> bool:
        """Whether it will have nothing to give back until it asks again."""

    @property
    @abstractmethod
    def is_empty(self) -> bool: ...


class Slots(Holding):
    """No task's lease outlasts its slot, so a dead node's slots and its runs end together."""

    count = 0

    def offer(self, stored: Sequence[Permit], free: int, running: int, asked: int) -> Offer:
        now, lease = self._context.clock.micros(), self._context.lease
        had, expiry = (stored[0].count, stored[0].expiry) if stored else (0, 0)
        # A running call keeps its slot even if none is free, as when a deploy lowers the limit.
        count = max(min(running + asked, free), min(running, had))
        # Only a write that changes the value keeps one that is in doubt from applying later.
        if self.is_in_doubt or expiry - now < lease * _FRESH:
            expiry = max(now + lease, expiry + 1)
        permits = [slot_permit(self._context, self.key, count, expiry)] if count else []
        return Offer(permits, max(count - running, 0))

    def take(self, offer: Offer, choices: Sequence[Choice]) -> None:
        self.count = sum(permit.count for permit in offer.permits)
        for choice in choices:
            choice.limit_lease(offer.permits[0].expiry)

    def has_surplus(self, running: int) -> bool:
        return self.count > running

    @property
    def is_settled(self) -> bool:
        return not self.count

    @property
    def is_empty(self) -> bool:
        return not self.count


def slot_permit(context: NodeContext, key: str, count: int, expiry: int) -> Permit:
    return Permit(key, context.node, count, expiry, context.lease + skew_margin(context))


class Tokens(Holding):
    """A token must be used within a fifth of a lease. Once it has been, it counts only from the start of its run.

    The node's memory says what it holds, and each write replaces what the store had.
    """

    def __init__(self, context: NodeContext, expiries: Expiries, limit: Limit, key: str) -> None:
        super().__init__(context, expiries, limit, key)
        self._used: list[Permit] = []
        self._unused: list[tuple[Permit, Sequence[Choice]]] = []
        self._has_changed = self._has_read = False

    def offer(self, stored: Sequence[Permit], free: int, running: int, asked: int) -> Offer:
        context = self._context
        if not self._has_read:
            # A service that has ticked and is then started has a new limiter under the same node name.
            self._used, self._has_read = [replace(permit, is_final=True) for permit in stored], True
        self._settle()
        permits = self._expiries.live([*self._used, *(permit for permit, _ in self._unused)])
        granted = max(min(asked, free - sum(permit.count for permit in permits)), 0)
        start_by = context.deadline_in(context.skew_allowance())
        if granted:
            span = context.skew_allowance() + self._span
            permits.append(Permit(self.key, context.node, granted, context.clock.micros() + span, span))
        return Offer(permits, granted, start_by)

    def take(self, offer: Offer, choices: Sequence[Choice]) -> None:
        self._used, self._has_changed = [permit for permit in offer.permits if permit.is_final], False
        if choices:
            self._unused.append((offer.permits[-1], choices))
        for choice in choices:
            choice.limit_start(offer.start_by)

    def has_surplus(self, running: int) -> bool:
        self._settle()
        return self._has_changed

    @property
    def is_settled(self) -> bool:
        return not self._unused and not self._has_changed

    @property
    def is_empty(self) -> bool:
        return self.is_settled and not self._expiries.live(self._used)

    @property
    def _span(self) -> int:
        per = self.limit.per or 0
        return per if self._context.clock.manual else per + min(_START_MARGIN, per // 50)

    def _settle(self) -> None:
        """Once each of a permit's calls has started or never will, it counts those that did, from the last start."""
        waiting = []
        for permit, choices in self._unused:
            calls = [choice.call for choice in choices if choice.call]
            if any(call.started is None and not call.reports for call in calls):
                waiting.append((permit, choices))
                continue
            self._has_changed = True
            if starts := [call.started for call in calls if call.started]:
                self._add_used(len(starts), max(wall for wall, _ in starts), max(steady for _, steady in starts))
        self._unused = waiting

    def _add_used(self, count: int, wall: int, monotonic: float) -> None:
        expiry = wall + self._span
        ends = expiry / SECOND if self._context.clock.manual else monotonic + self._span / SECOND
        step = self._span // _MERGE_WITHIN
        if self._used and self._used[-1].expiry // step == expiry // step:
            last = self._used.pop()
            count, expiry, ends = count + last.count, max(expiry, last.expiry), max(ends, self._expiries.end_of(last))
        left = max(round((ends - self._expiries.steady()) * SECOND), 0)
        self._used.append(Permit(self.key, self._context.node, count, expiry, left, is_final=True))
        self._expiries.note_end(self._used[-1], ends)
