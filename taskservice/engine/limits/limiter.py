"""One limiter for all four limits. It takes permits before a claim, and gives back what is no longer needed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from ...api.queues import Queue
from ...model.codec import pack
from ...repository.permits import UNKNOWN, Limit, Permit, decode_permits, limits_of
from ...repository.shared import edit_many_shared
from ...timing.times import SECOND
from ..calls import Choice
from ..cluster.membership import Membership
from ..context import NodeContext, Periodic
from ..leases import Leases
from .expiries import Expiries
from .holdings import Holding, Offer, Slots, Tokens, slot_permit
from .refusals import Refusals

# Seconds until a node asks again for a permit that another node may give back at any moment.
_ASK_AGAIN, _ASK_AGAIN_FOR_A_GROUP = 0.05, 0.25
# A node that has waited this long for a queue's permits is left one. It renews its request this often.
_TURN = 1.0
_FORGET_EVERY = 60.0

_Asked = Mapping[Holding, list[Choice]]


class _Answer(NamedTuple):
    offer: Offer
    waiting_since: int
    wait: float | None  # seconds until it is worth asking again, if the key is now full


class Limiter:
    """It belongs to the thread that runs the node's steps. `renewal.py` extends slots from the other thread."""

    def __init__(self, context: NodeContext, membership: Membership, leases: Leases) -> None:
        self._context = context
        self._membership = membership
        self._leases = leases
        self._expiries = Expiries(context)
        self._holdings: dict[tuple[str, str], Holding] = {}  # by shared value and key
        self._unsettled: dict[Holding, None] = {}
        self._refusals: dict[Limit, Refusals] = {}
        self._running: Counter[tuple[str, str]] = Counter()  # by queue and key
        self._reopened: set[str] = set()
        self._forgetting = Periodic(context.clock, _FORGET_EVERY)

    def update(self, queues: Iterable[Queue]) -> set[str]:
        """Call this before each claim. Returns the queues in which a limit that was full may have room again."""
        self._count_running(queues)
        reopened, self._reopened = self._reopened, set()
        reopened.update(limit.queue for limit, refusals in self._refusals.items() if refusals.remove_ended())
        if self._forgetting.is_due():
            self._forgetting.done()
            self._expiries.forget_ended()
            self._holdings = {
                key: held for key, held in self._holdings.items() if held in self._unsettled or not held.is_empty
            }
        return reopened

    def room(self, queue: Queue, most: int) -> int:
        """How many calls the queue as a whole may add, as far as this node knows without asking the store."""
        for limit in _limits(queue):
            if not limit.by_group:
                most = min(most, self._room(limit, ""))
        return most

    def holds_back(self, queue: Queue) -> Callable[[str], bool]:
        """A test for the groups that may add no call."""
        limits = [limit for limit in _limits(queue) if limit.by_group]
        return lambda group: group != "" and any(self._room(limit, group) <= 0 for limit in limits)

    def wait(self, queue: str | None = None) -> float:
        """Seconds until a full limit, of that queue or of any, is next worth asking about."""
        waits = (refusals.wait for limit, refusals in self._refusals.items() if queue in (None, limit.queue))
        return 0.0 if self._reopened else min(waits, default=float("inf"))

    def ask_again(self) -> None:
        """End the refusals that another node could have ended since. Those for tokens that were used still stand."""
        for limit, refusals in self._refusals.items():
            refusals.remove_ended(within=_ASK_AGAIN_FOR_A_GROUP if limit.per else float("inf"))

    def acquire(self, choices: list[Choice]) -> list[Choice]:
        """Those that every limit of their queue permits, in order."""
        queues = {choice.queue.name: choice.queue for choice in choices}
        limits = {name: _limits(queue) for name, queue in queues.items()}
        for step in range(max(map(len, limits.values()), default=0)):
            asked: dict[Holding, list[Choice]] = defaultdict(list)
            for choice in choices:
                for limit in limits[choice.queue.name][step : step + 1]:
                    if choice.group or not limit.by_group:
                        asked[self._holding(limit, choice.group if limit.by_group else "")].append(choice)
            refused: set[Choice] = set()
            for holding, offer in self._write(asked).items():
                refused.update(asked[holding][offer.granted :])
            choices = [choice for choice in choices if choice not in refused]
        return choices

    def give_back(self) -> None:
        """Call this after each claim. A slot that has been committed, and that the claim did not use, comes free."""
        if self._unsettled:
            self._count_running(())
            self._write({holding: [] for holding in self._unsettled if self._has_surplus(holding)})

    def give_back_all(self) -> None:
        """For a node that will make no claim for a while."""
        for holding in self._unsettled:
            if holding.waiting_since:
                self._refusals[holding.limit].remove(holding.key)
        self.give_back()

    def _has_surplus(self, holding: Holding) -> bool:
        has_stopped_waiting = holding.waiting_since and holding.key not in self._refusals.get(holding.limit, ())
        return holding.is_in_doubt or bool(has_stopped_waiting) or holding.has_surplus(self._running_in(holding))

    def _room(self, limit: Limit, key: str) -> int:
        if key in self._refusals.get(limit, ()):
            return 0
        return limit.size - (0 if limit.per else self._running.get((limit.queue, key), 0))

    def _running_in(self, holding: Holding) -> int:
        return self._running.get((holding.limit.queue, holding.key), 0)

    def _count_running(self, queues: Iterable[Queue]) -> None:
        """A call keeps its slot until its commit."""
        names = {queue.name for queue in queues if queue.has_limits} | {held.limit.queue for held in self._unsettled}
        calls = (*self._leases.calls, *self._leases.uncommitted) if names else ()
        self._running = Counter(
            (call.queue.name, key) for call in calls if call.queue.name in names for key in {"", call.group}
        )

    def _holding(self, limit: Limit, key: str) -> Holding:
        name = limit.shared_key(key), key
        if (holding := self._holdings.get(name)) is None:
            kind = Slots if limit.per is None else Tokens
            holding = self._holdings[name] = kind(self._context, self._expiries, limit, key)
        holding.limit = limit  # a deploy may have changed its size
        return holding

    def _write(self, asked: _Asked) -> dict[Holding, Offer]:
        """Store what each holding needs for its running calls, and for those of its choices that have room."""
        by_value: dict[str, dict[str, Holding]] = defaultdict(dict)
        for holding in asked:
            by_value[holding.limit.shared_key(holding.key)][holding.key] = holding
            self._unsettled[holding] = None
        answers: dict[Holding, _Answer] = {}
        try:
            edit_many_shared(
                self._context.store, by_value, lambda name, old: self._edit(old, by_value[name], asked, answers)
            )
        except Exception:
            for holding in asked:
                holding.is_in_doubt = True
            raise
        for holding, (offer, waiting_since, wait) in answers.items():
            holding.take(offer, asked[holding][: offer.granted])
            holding.is_in_doubt, holding.waiting_since = False, waiting_since
            self._note_wait(holding.limit, holding.key, wait)
            if holding.is_settled and not waiting_since:
                del self._unsettled[holding]
        return {holding: answer.offer for holding, answer in answers.items()}

    def _edit(
        self, value: bytes | None, holdings: dict[str, Holding], asked: _Asked, answers: dict[Holding, _Answer]
    ) -> bytes | None:
        """The new contents of one shared value. The permits of other keys stay as they are until they end."""
        context, limit, cutoff = self._context, next(iter(holdings.values())).limit, self._expiries.cutoff
        permits = decode_permits(value, limit, context.clock.micros(), context.lease)
        rest = [permit for permit in permits if permit.key not in holdings and permit.expiry > cutoff]
        unknown = self._expiries.live(permit for permit in rest if permit.key == UNKNOWN)
        before: dict[str, list[Permit]] = {key: [] for key in holdings}
        for permit in permits:
            if permit.key in holdings:
                before[permit.key].append(permit)
        after: list[Permit] = []
        for key, holding in holdings.items():
            others = self._expiries.live(permit for permit in before[key] if permit.holder != context.node)
            own = [permit for permit in before[key] if permit.holder == context.node and permit.count]
            if unknown and limit.per is None:  # the damage has taken the slots of this node's running calls
                own = [slot_permit(context, key, self._running_in(holding), 0)]
            answer = answers[holding] = self._answer(holding, own, others + unknown, len(asked[holding]))
            after += others + answer.offer.permits + self._request(key, answer.waiting_since, before[key])
        if limit.by_group and any(
            answers[holding].offer.granted < len(asked[holding]) for holding in holdings.values()
        ):
            self._note_full_groups(limit, rest)
        if Counter(after) == Counter(permit for found in before.values() for permit in found) and not unknown:
            return value
        return pack(rest + after)

    def _answer(self, holding: Holding, own: list[Permit], others: list[Permit], asked: int) -> _Answer:
        limit, running, now = holding.limit, self._running_in(holding), self._context.clock.micros()
        since = min(holding.waiting_since or now, now - int(_TURN * SECOND))
        ahead = sum(0 < permit.waiting_since < since for permit in others)
        free = free_permits(limit, others) - ahead
        offer = holding.offer(own, free, running, asked)
        # A node that can run all that this one can will get to its tasks, so only unlike nodes need to take turns.
        must_wait = asked and not offer.granted and not limit.by_group and not self._membership.is_uniform(limit.queue)
        waiting_since = (holding.waiting_since or now) if must_wait else 0
        if sum(permit.count for permit in offer.permits) < free:
            return _Answer(offer, waiting_since, None)
        # This node's own slots need no timer, because it knows when it commits their calls.
        blocking = others + (offer.permits if limit.per else [])
        if limit.per is None and (offer.granted == asked or not others):
            return _Answer(offer, waiting_since, None)
        return _Answer(offer, waiting_since, self._wait(limit, blocking))

    def _request(self, key: str, waiting_since: int, stored: list[Permit]) -> list[Permit]:
        """The permit without a count by which this node asks for its turn. It is written again only as it ages."""
        if not waiting_since:
            return []
        context, span = self._context, int(3 * _TURN * SECOND)
        now = context.clock.micros()
        kept = [old for old in stored if (old.holder, old.waiting_since) == (context.node, waiting_since)]
        is_fresh = kept and kept[0].expiry - now > span / 2
        return kept if is_fresh else [Permit(key, context.node, 0, now + span, span, False, waiting_since)]

    def _note_full_groups(self, limit: Limit, permits: list[Permit]) -> None:
        """After one refusal, the other full groups of that shared value need not each be asked for."""
        by_key: dict[str, list[Permit]] = defaultdict(list)
        for permit in permits:
            if permit.key not in self._refusals.get(limit, ()) and (limit.per or permit.holder != self._context.node):
                by_key[permit.key].append(permit)
        for key, of_key in by_key.items():
            if free_permits(limit, live := self._expiries.live(of_key)) <= 0:
                self._note_wait(limit, key, self._wait(limit, live))

    def _wait(self, limit: Limit, blocking: list[Permit]) -> float:
        """Seconds until one of the permits that fill a key has ended, or may have been given back."""
        again = _ASK_AGAIN_FOR_A_GROUP if limit.by_group else _ASK_AGAIN
        lefts = ((self._expiries.seconds_left(permit), permit.is_final) for permit in blocking)
        wait = min((left if is_final else min(left, again) for left, is_final in lefts), default=again)
        return wait if limit.by_group else min(wait, _TURN)

    def _note_wait(self, limit: Limit, key: str, wait: float | None) -> None:
        if limit not in self._refusals:
            # On a manual clock a token expires when that clock is moved, whereas a slot can come free at any time.
            self._refusals[limit] = Refusals(self._expiries.steady if limit.per else self._context.clock.monotonic)
        if wait is not None:
            self._refusals[limit].add(key, wait)
        elif self._refusals[limit].remove(key):
            self._reopened.add(limit.queue)


def free_permits(limit: Limit, others: list[Permit]) -> int:
    return limit.size - sum(permit.count for permit in others)


def _limits(queue: Queue) -> list[Limit]:
    return list(limits_of(queue.name, queue).values()) if queue.has_limits else []
