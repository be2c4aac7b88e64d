"""Asking the store for each queue's candidates, and when to ask again."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil

from ...api.queues import Queue
from ...model import runs
from ...model.record import Record
from ...stores.candidates import Candidate, Found, Search
from ...stores.turns import GroupTurns
from ...timing.times import SECOND
from ..calls import Choice
from ..cluster.membership import Membership
from ..context import VISITING_TIME, NodeContext
from ..limits.limiter import Limiter
from . import ordering
from .batches import Batches
from .sharing import Sharing

# After a claim, a queue is polled again this soon. Each further poll doubles that, up to the store's `idle_poll`.
_SHORTEST_PAUSE = 0.02
# A slow poll is followed by a pause so many times as long, up to a second, which bounds what polls cost.
_REST, _LONGEST_REST = 10, 1.0

# By queue, its calls in claim order.
Offered = dict[str, deque[Choice]]


@dataclass
class _QueueState:
    batches: Batches
    turns: GroupTurns = field(default_factory=GroupTurns)
    passed_over: dict[str, Candidate] = field(default_factory=dict)
    passed_until: dict[str, float] = field(default_factory=dict)
    pause: float = _SHORTEST_PAUSE
    poll_at: float = 0.0  # by the monotonic clock
    served_at: float = 0.0  # likewise, when a claim last chose one of its calls
    has_news: bool = False  # any thread may set this
    has_backlog: bool = False  # its last poll found more than the node could take
    is_unfinished: bool = False  # its last poll could not yet tell what to claim
    is_full: bool = False  # its limits allowed no call when it was last due for a poll

    @property
    def place(self) -> tuple[float, float]:
        """Lower goes first. Queues that got no call in the last claim all have the same `poll_at`."""
        return self.poll_at, self.served_at


class Poller:
    def __init__(self, context: NodeContext, membership: Membership, limiter: Limiter) -> None:
        self._context = context
        self._membership = membership
        self._limiter = limiter
        self._sharing = Sharing(membership)
        self._states: dict[str, _QueueState] = {}

    @property
    def has_backlog(self) -> bool:
        """Whether due work is waiting for this node. Work that a limit holds back is not."""
        return any(state.has_backlog and not state.is_full for state in self._states.values())

    def wait(self) -> float:
        """Seconds until a queue is due for a poll."""
        times = (
            0.0 if state.has_news else state.poll_at
            for state in self._states.values()
            if state.has_news or not state.is_full
        )
        return min(times, default=float("inf")) - self._context.clock.monotonic()

    def hurry(self, queues: Iterable[str] | None = None) -> None:
        """These queues, or all, may have new work. Safe from any thread."""
        states = self._states
        for name in states if queues is None else queues:
            if state := states.get(name):
                state.has_news = True

    def update(self, queues: Collection[str], retry: Collection[str]) -> None:
        """Keep to these queues, and offer again the tasks in `retry` and those whose time to be passed over is up."""
        if self._states.keys() != set(queues):
            self._states = {
                name: self._states.get(name) or _QueueState(Batches(self._context, self._membership)) for name in queues
            }
        now = self._context.clock.monotonic()
        for state in self._states.values():
            for id in [id for id, until in state.passed_until.items() if until <= now or id in retry]:
                del state.passed_over[id], state.passed_until[id]
                state.has_news = True

    def forget_refusals(self) -> None:
        for state in self._states.values():
            state.passed_over, state.passed_until = {}, {}

    def pass_over(self, queue: str, candidate: Candidate, seconds: float) -> None:
        """Leave it out of the polls for so long, unless its record changes."""
        state = self._states[queue]
        state.passed_over[candidate.id] = candidate
        state.passed_until[candidate.id] = self._context.clock.monotonic() + seconds

    def poll(self, queues: Sequence[Queue], room: int, now: int) -> tuple[Offered, bool]:
        """Poll the queues whose time it is, for `room` calls in all. Also says whether it finished them all."""
        began, at_once = self._context.clock.monotonic(), self._context.store.queues_per_poll
        due = self._due_for_a_poll(queues, room, began)
        calls = ceil(room / max(sum(self._states[queue.name].has_backlog for queue in due), 1))
        offered: Offered = {}
        seen: set[str] = set()
        for start in range(0, len(due), at_once):
            if start and self._context.clock.monotonic() - began > VISITING_TIME:
                return offered, False
            offered |= self._poll(due[start : start + at_once], calls, now, seen)
        return offered, not any(self._states[queue.name].is_unfinished for queue in due)

    def stuck_behind_batches(self, queues: Iterable[Queue]) -> list[Record]:
        batches = (self._states[queue.name].batches for queue in queues if queue.batch_size)
        return [record for of_queue in batches for record in of_queue.ended_with_news()]

    def look_ahead(self, queue: str, limit: int, now: int) -> list[Candidate]:
        """The next candidates that are not passed over, whatever the queue's limits allow."""
        search = Search(limit, passed_over=self._states[queue].passed_over)
        return self._context.store.candidates({queue: search}, self._context.handlers, now, now)[queue].candidates

    def still_first(self, choices: list[Choice], now: int) -> list[Choice]:
        """Leave out those that would overtake an older task where order is promised. They must have their slots.

        The slot's last holder may have handed back an older task since the poll. A poll is also no snapshot, so it can
        see a task that is stored meanwhile and miss an older one stored with it. A second poll sees both kinds.
        It is part of the same claim, because by the next one other queues may have taken the free workers.
        """
        ordered: dict[str, list[Choice]] = defaultdict(list)
        for choice in choices:
            if choice.queue.keeps_order(choice.group):
                ordered[choice.queue.name].append(choice)
        if not ordered:
            return choices
        searches = {name: self._search_again(of_queue) for name, of_queue in ordered.items()}
        found = self._context.store.candidates(searches, self._context.handlers, now, now)
        overtaking: set[Choice] = set()
        for name, of_queue in ordered.items():
            overtaking.update(ordering.overtaking(of_queue, found[name].candidates))
        return [choice for choice in choices if choice not in overtaking]

    def note_chosen(self, offered: Offered, chosen: list[Choice]) -> None:
        """`offered` has what is left. A queue that has had a call goes behind those that have not."""
        served, now = {choice.queue.name for choice in chosen}, self._context.clock.monotonic()
        for name, left in offered.items():
            state = self._states[name]
            state.has_backlog |= bool(left)
            if state.has_backlog:
                state.poll_at = now if name in served else 0.0
            elif name in served:
                state.poll_at = min(state.poll_at, now + _SHORTEST_PAUSE)
            if name in served:
                state.pause, state.served_at = _SHORTEST_PAUSE, now

    def note_leased(self, choices: Iterable[Choice]) -> None:
        for choice in choices:
            if turns := self._states[choice.queue.name].turns:  # it is empty until the queue has groups
                for candidate in choice.candidates:
                    turns[candidate.priority].had_turn(candidate.group)

    def has_batch(self, queue: Queue, now: int) -> bool:
        """Whether a queue with batches has one that is ready."""
        batches = Batches(self._context, self._membership)
        while True:
            search = Search(batches.limit(queue))
            found = self._context.store.candidates({queue.name: search}, self._context.handlers, now, now)[queue.name]
            for batch in batches.ready(queue, found.candidates, now):
                records = self._context.store.read([candidate.id for candidate in batch]).values()
                if sum(runs.is_claimable(record, now) for record in records) == len(batch):
                    return True
            if found.is_finished and batches.limit(queue) <= search.limit:
                return False

    def _due_for_a_poll(self, queues: Sequence[Queue], room: int, now: float) -> list[Queue]:
        """Those that have waited longest come first. Of those with a backlog, no more than could get a call."""
        due, backlogs = [], 0
        for queue in sorted(queues, key=lambda queue: self._states[queue.name].place):
            state = self._states[queue.name]
            if not state.has_news and now < state.poll_at:
                continue
            state.is_full = self._limiter.room(queue, 1) <= 0
            if state.is_full:
                state.has_news, state.poll_at = False, 0.0
            elif (backlogs := backlogs + state.has_backlog) <= room or not state.has_backlog:
                due.append(queue)
        return due

    def _poll(self, queues: Sequence[Queue], calls: int, now: int, seen: set[str]) -> Offered:
        context, began = self._context, self._context.clock.monotonic()
        longest_pause = context.store.idle_poll * context.poll_factor
        searches = {queue.name: self._search(queue, calls) for queue in queues}
        found = context.store.candidates(searches, context.handlers, now, now + int(longest_pause * SECOND))
        ended, offered = context.clock.monotonic(), {}
        for queue in queues:
            state = self._states[queue.name]
            of_queue = found[queue.name]
            unseen = of_queue._replace(candidates=_each_task_once(of_queue.candidates, seen))
            state.has_news |= len(unseen.candidates) < len(of_queue.candidates)  # the one left out may be the true one
            choices, next_wake = self._choices(queue, unseen, searches[queue.name].limit, now)
            state.pause = min(2 * state.pause, longest_pause)
            state.poll_at = began + max(state.pause, min((ended - began) * _REST, _LONGEST_REST))
            if state.is_unfinished:
                state.has_news = True
            if next_wake is not None:
                state.poll_at = min(state.poll_at, ended + (next_wake - context.clock.micros()) / SECOND)
            if choices:
                offered[queue.name] = choices
        return offered

    def _search(self, queue: Queue, calls: int) -> Search:
        state = self._states[queue.name]
        state.has_news = False  # news that comes from here on leads to another poll
        if index := self._context.store.index_upkeep:
            index.set_share(queue.name, self._sharing.share(queue))
        if queue.batch_size:
            return Search(state.batches.limit(queue), state.turns, state.passed_over, is_strict=queue.is_strict)
        limit = self._limiter.room(queue, calls) * self._sharing.nodes(queue)
        is_held_back = self._limiter.holds_back(queue)
        return Search(limit, state.turns, state.passed_over, is_held_back, queue.most_in_a_group, queue.is_strict)

    def _search_again(self, choices: list[Choice]) -> Search:
        queue = choices[0].queue
        state = self._states[queue.name]
        return Search(
            state.batches.limit(queue) if queue.batch_size else len(choices),
            passed_over=state.passed_over,
            most_in_a_group=queue.most_in_a_group,
            is_strict=queue.is_strict,
            only=ordering.groups_by_priority(choices),
        )

    def _choices(self, queue: Queue, found: Found, limit: int, now: int) -> tuple[deque[Choice], int | None]:
        """What this node may take of what was found, and when that will next change by itself."""
        state, candidates, next_wake = self._states[queue.name], found.candidates, found.next_wake
        state.has_backlog, state.is_unfinished = len(candidates) >= limit, not found.is_finished
        if not candidates:
            return deque(), next_wake
        if queue.batch_size:
            calls = state.batches.ready(queue, candidates, now)[: self._limiter.room(queue, limit)]
            state.is_unfinished = state.batches.limit(queue) > limit
        else:
            own, next_open = self._sharing.own_first(queue, candidates, now)
            calls = [(candidate,) for candidate in own]
            next_wake = min(filter(None, (next_wake, next_open)), default=None)
        state.has_backlog &= bool(calls)
        return deque([Choice(queue, call) for call in calls]), next_wake


def _each_task_once(candidates: list[Candidate], seen: set[str]) -> list[Candidate]:
    """Adds to `seen`. A poll is no snapshot, so a task whose queue, priority or group has changed can be found twice.

    One lease would then start two calls.
    """
    unseen = []
    for candidate in candidates:
        if candidate.id not in seen:
            seen.add(candidate.id)
            unseen.append(candidate)
    return unseen
