"""May this start now? Every limit on a queue's due work is a `Rule`, and the node asks them all through `Admission`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence

from ...api.queues import Queue
from ..calls import Call
from .planner import Choice
from .ranking import Room


class Rule(ABC):
    """Only `admit`, `extend` and `release` reach the store. Only `extend` is called from the renewal thread."""

    @abstractmethod
    def governs(self, queue: Queue) -> bool: ...

    def update(self) -> None:
        """Take note of the calls that have started or ended since the last claim."""
        return None

    def waiting(self) -> Collection[Call]:
        """The calls that it has admitted and still keeps from the workers."""
        return ()

    def room(self, queue: Queue, running: int) -> int | None:
        """The most calls worth asking for, if it limits the queue as a whole."""
        return None

    def group_room(self, queue: Queue, group: str) -> Room | None:
        """The same for one group, if it limits groups."""
        return None

    def wait(self, queue: Queue) -> float | None:
        """Seconds until something that it has refused may start, if it knows."""
        return None

    @abstractmethod
    def admit(self, choices: list[Choice]) -> list[Choice]:
        """Those that may be claimed, with their limits filled in. It also gives up what it no longer needs."""

    def extend(self, queues: Collection[str], calls: Sequence[Call]) -> dict[Call, int | None]:
        """Until when each call of these queues may be renewed, or None if not at all. Those left out have no limit."""
        return {}

    @abstractmethod
    def release(self) -> None:
        """Give up, now, all that no running call needs."""

    @abstractmethod
    def forget_refusals(self) -> None: ...


class Admission:
    """All the rules together. A queue that has no limit costs nothing here.

    In one that has, each call is admitted by a claim: it is not leased far ahead, nor chained to the call before it.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules

    def update(self) -> None:
        for rule in self._rules:
            rule.update()

    def waiting(self) -> set[Call]:
        return {call for rule in self._rules for call in rule.waiting()}

    def room(self, queue: Queue, running: int, most: int) -> int:
        rooms = (rule.room(queue, running) for rule in self._governing(queue))
        return min([most, *(room for room in rooms if room is not None)])

    def group_rooms(self, queue: Queue) -> Callable[[str], Room] | None:
        """What each group may start, or None if the queue has no limit on groups."""
        rules = self._governing(queue)

        def room_of(group: str) -> Room:
            rooms = [room for rule in rules if (room := rule.group_room(queue, group)) is not None]
            return Room(min(room.calls for room in rooms), max(room.wait for room in rooms))

        return room_of if queue.limits_groups else None

    def wait(self, queue: Queue) -> float | None:
        """Seconds until a rate lets held work start. None if a slot may come free at any time."""
        if queue.max_concurrency or queue.group_concurrency:
            return None
        return min((wait for rule in self._governing(queue) if (wait := rule.wait(queue)) is not None), default=None)

    def admit(self, choices: list[Choice]) -> list[Choice]:
        limited = [choice for choice in choices if choice.queue.has_limits]
        refused: set[int] = set()
        for rule in self._rules:
            asked = [choice for choice in limited if id(choice) not in refused and rule.governs(choice.queue)]
            refused |= set(map(id, asked)) - set(map(id, rule.admit(asked)))
        return [choice for choice in choices if id(choice) not in refused] if refused else choices

    def extend(self, queues: Collection[str], calls: Sequence[Call]) -> dict[Call, int | None]:
        limits: dict[Call, int | None] = {}
        for rule in self._rules:
            for call, until in rule.extend(queues, calls).items():
                earlier = limits.get(call, until)
                limits[call] = None if until is None or earlier is None else min(until, earlier)
        return limits

    def release(self) -> None:
        for rule in self._rules:
            rule.release()

    def forget_refusals(self) -> None:
        for rule in self._rules:
            rule.forget_refusals()

    def _governing(self, queue: Queue) -> list[Rule]:
        return [rule for rule in self._rules if rule.governs(queue)] if queue.has_limits else []
