"""The one path by which a node takes work, under `start()`, `tick()` and the simulation alike."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from ...api.queues import Queue
from ...model import runs
from ...model.record import Record
from ...repository.pipelines import deliver, may_have_news
from ...stores.candidates import Candidate
from ..calls import Choice
from ..cluster.membership import Membership
from ..context import POLL, NodeContext
from ..guard import Guard
from ..leases import Leases
from ..limits.limiter import Limiter
from ..reporter import Reporter
from .gate import Gate
from .horizon import Horizon
from .misfits import Misfits
from .poller import Poller
from .prefetch import Prefetch, Room
from .suspects import Suspects
from .taker import Taker

Capacity = Callable[[Queue | None], int]

# A task that raised an error on this node is tried again after so many seconds, or as soon as its record changes.
_AFTER_AN_ERROR = 60.0
# A node gets no new key while it runs, so this only lets it forget the tasks that others have run.
_WITHOUT_ITS_KEY = 600.0
_LOOK_AHEAD = 250


class Claimer:
    def __init__(
        self, context: NodeContext, membership: Membership, leases: Leases, guard: Guard, reporter: Reporter
    ) -> None:
        self._context = context
        self._membership = membership
        self._leases = leases
        self._guard = guard
        self._gate = Gate(context, guard)
        self._suspects = Suspects(context, leases)
        self._misfits = Misfits(context, membership)
        self.prefetch = Prefetch(context, leases)
        self.limiter = Limiter(context, membership, leases)
        self.poller = Poller(context, membership, self.limiter)
        self.taker = Taker(context, leases, guard, reporter)
        self.horizon = Horizon(context.clock)

    def claim(self, queues: Mapping[str, Queue], capacity: Capacity) -> bool:
        """Lease and start some of what is due. Says whether to call again at once."""
        self.poller.update(queues, retry=self._suspects.update())
        self.poller.hurry(self.limiter.update(queues.values()))
        has_more = False
        for own, sharing in _by_workers(queues.values()).items():
            if room := self.prefetch.room(own, capacity(sharing[0] if own else None)):
                has_more |= self._claim(sharing, room)
        self.limiter.give_back()
        self.follow_up(self.poller.stuck_behind_batches(queues.values()))
        return has_more

    def follow_up(self, written: list[Record]) -> None:
        """Tell the dependents of these records what has happened."""
        if written:
            told = deliver(self._context.store, written, self._context.clock.micros(), skip_locked=True)
            self.poller.hurry({record.queue for record in told})
            self.horizon.note_written([*written, *told])
            self.horizon.admit(record.id for record in told if record.journals)

    def next_look(self) -> float:
        """Seconds until there may be something to claim."""
        return min(self.poller.wait(), self.limiter.wait())

    def _claim(self, queues: list[Queue], room: Room) -> bool:
        store, clock = self._context.store, self._context.clock
        offered, has_polled_all = self.poller.poll(queues, room.size, self.horizon.due_by())
        chosen = room.fill(offered)
        self.poller.note_chosen(offered, chosen)
        if not chosen:
            self.prefetch.learn_claim(offered, [], 0.0, asked=0)
            return not has_polled_all
        began = clock.monotonic()
        with self.prefetch.beside_long_calls():
            read = store.read([candidate.id for choice in chosen for candidate in choice.candidates])
            records = dict(read)
            ready = [choice for choice in chosen if self._is_ready(choice, records)]
            self._pass_over_unreadable(chosen, records)
            self.prefetch.learn_lost(chosen, self._lacking_a_worker(chosen, records))
            verdicts = self._gate.examine(ready, records)
            permitted = self.poller.still_first(self.limiter.acquire(ready), self.horizon.due_by())
            self.poller.hurry({choice.queue.name for choice in set(ready).difference(permitted)})
            self.taker.take(permitted, records, verdicts)
            self.follow_up(
                [record for id, record in records.items() if may_have_news(record) and record.rev > read[id].rev]
            )
        self.horizon.note_written(records.values())
        self._note_results(permitted, records, clock.monotonic() - began)
        self.prefetch.learn_claim(offered, permitted, clock.monotonic() - began, asked=len(chosen))
        # Tasks that need a free worker are still first in line, and another poll at once would only find them again.
        is_stuck = not ready and not any(choice.has_worker for choice in chosen)
        return not has_polled_all or (not is_stuck and self.poller.wait() <= 0)

    def _is_ready(self, choice: Choice, records: Mapping[str, Record]) -> bool:
        """Whether the records bear out the index, and this node may run them now. A batch goes whole or not at all."""
        now, is_ready = self._context.clock.micros(), True
        for candidate in choice.candidates:
            record = records.get(candidate.id)
            if record is None or candidate.id in self._leases.held or not _is_still_due(candidate, record, now):
                if record is None or record.rev <= candidate.rev or candidate.id in self._leases.held:
                    self.poller.pass_over(choice.queue.name, candidate, POLL)
                is_ready = False
            elif not self.horizon.includes(record):
                self.poller.pass_over(choice.queue.name, candidate, float("inf"))
                is_ready = False
            elif record.key_ids and self._guard.is_unreadable(record):
                self.poller.pass_over(choice.queue.name, candidate, _WITHOUT_ITS_KEY)
                is_ready = False
            elif record.misfit and (wait := self._misfits.wait(record)):
                self.poller.pass_over(choice.queue.name, candidate, wait)
                is_ready = False
            elif runs.needs_free_worker(record) and not choice.queue.batch_size:
                is_ready = choice.has_worker and self._suspects.admit(record, choice.queue)
                if choice.has_worker and not is_ready:
                    self.poller.pass_over(choice.queue.name, candidate, float("inf"))
        if not is_ready:
            self.poller.hurry([choice.queue.name])
        return is_ready

    def _pass_over_unreadable(self, chosen: list[Choice], records: Mapping[str, Record]) -> None:
        """A task without its key is seldom alone, and under a limit each poll would get past only one or two."""
        unreadable = {id for id, record in records.items() if record.key_ids and self._guard.is_unreadable(record)}
        if not unreadable:
            return
        for queue in sorted({choice.queue.name for choice in chosen if choice.candidates[0].id in unreadable}):
            ahead = {one.id: one for one in self.poller.look_ahead(queue, _LOOK_AHEAD, self.horizon.due_by())}
            for id, record in self._context.store.read(list(ahead)).items():
                if self._guard.is_unreadable(record):
                    self.poller.pass_over(queue, ahead[id], _WITHOUT_ITS_KEY)

    def _lacking_a_worker(self, chosen: list[Choice], records: Mapping[str, Record]) -> list[Choice]:
        now = self._context.clock.micros()
        return [
            choice
            for choice in chosen
            if not choice.has_worker and (record := records.get(choice.candidates[0].id))
            if runs.needs_free_worker(record) and runs.is_claimable(record, now)
        ]

    def _note_results(self, tried: list[Choice], records: Mapping[str, Record], seconds: float) -> None:
        """`records` are as the claim has left them."""
        now = self._context.clock.micros()
        for queue, handler in {(choice.queue.name, choice.call.handler) for choice in tried if choice.call}:
            self._membership.note_progress(queue, handler, now)
        self.poller.note_leased(choice for choice in tried if choice.call)
        for choice in tried:
            for candidate in () if choice.call else choice.candidates:
                self.poller.hurry([choice.queue.name, records[candidate.id].queue])
                if records[candidate.id].rev <= candidate.rev:
                    # It is locked, or has an upstream task that is. The longer a try takes, the rarer it is.
                    has_failed = self._guard.failure(candidate.id, records[candidate.id].rev)
                    self.poller.pass_over(
                        choice.queue.name, candidate, _AFTER_AN_ERROR if has_failed else POLL + 4 * seconds
                    )


def _is_still_due(candidate: Candidate, record: Record, now: int) -> bool:
    """A task that is due anew has another place in the order. A corrupt one goes on, to be set aside."""
    has_moved = record.rev != candidate.rev and record.wake != candidate.wake
    return record.status == "corrupt" or (runs.is_claimable(record, now) and not has_moved)


def _by_workers(queues: Iterable[Queue]) -> dict[str | None, list[Queue]]:
    """By the name of a queue that has its own workers, or None for those that share the service's."""
    sharing: dict[str | None, list[Queue]] = defaultdict(list)
    for queue in queues:
        sharing[queue.name if queue.workers else None].append(queue)
    return sharing
