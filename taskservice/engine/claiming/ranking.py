"""Putting a queue's due tasks in order: by priority, then groups in turn, then oldest first."""

import heapq
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, KeysView
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from ...stores.protocols import Due

_age, _line_of = attrgetter("since", "rank"), attrgetter("priority", "group")


class Room(NamedTuple):
    """What a group's limits allow, as far as the node knows without asking the store."""

    calls: int
    wait: float = 0.0  # if it is full, and no run on this node will change that: seconds until it is worth asking


class _Level(NamedTuple):
    """Lower levels are served first."""

    urgency: int  # minus the priority
    is_foreign: bool  # in another node's share


_PLAIN = _Level(0, False)


class Ranking:
    """Holds every due task of a queue that has a priority or a group. The others take their turns as one group."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[_Level, str]] = {}
        self._lines: dict[tuple[_Level, str], OrderedDict[str, Due]] = {}
        self._unsorted: set[tuple[_Level, str]] = set()
        # For each level, its groups in the order of their turns. One that must wait is in `_resting` instead.
        self._turns: dict[_Level, OrderedDict[str, None]] = {_PLAIN: OrderedDict({"": None})}
        self._resting: dict[tuple[_Level, str], float] = {}
        self._wakeups: list[tuple[float, _Level, str]] = []

    def __len__(self) -> int:
        return len(self._places)

    @property
    def ids(self) -> KeysView[str]:
        return self._places.keys()

    def hints(self) -> list[Due]:
        return [hint for line in self._lines.values() for hint in line.values()]

    def next_wakeup(self) -> float:
        return self._wakeups[0][0] if self._wakeups else float("inf")

    @property
    def has_turns(self) -> bool:
        """Whether any task is in a group that is not resting."""
        return len(self._resting) < len(self._lines)

    def add(self, hints: Iterable[Due], is_foreign: bool) -> None:
        """Add or update tasks. Each read of the lane brings them all here again, so a known one must cost little."""
        places, lines = self._places, self._lines
        for (priority, group), neighbours in groupby(hints, _line_of):
            place = _Level(-priority, is_foreign), group
            line = lines.get(place)
            for hint in neighbours:
                if line and (known := line.get(hint.id)) and (known == hint or _age(known) == _age(hint)):
                    line[hint.id] = hint
                    continue
                if hint.id in places:
                    self.remove(hint.id)
                if not line:
                    line = lines[place] = OrderedDict()
                    self._turns.setdefault(place[0], OrderedDict())[group] = None
                elif _age(line[next(reversed(line))]) > _age(hint):
                    self._unsorted.add(place)
                line[hint.id] = hint
                places[hint.id] = place

    def remove(self, id: str) -> None:
        if (place := self._places.pop(id, None)) is None:
            return
        del self._lines[place][id]
        if not self._lines[place]:
            del self._lines[place]
            self._resting.pop(place, None)
            self._turns[place[0]].pop(place[1], None)
            self._turns[_PLAIN].setdefault("")

    def keep_only(self, ids: set[str]) -> None:
        for id in self._places.keys() - ids:
            self.remove(id)

    def had_turn(self, hint: Due) -> None:
        """Send the task's group to the back."""
        level, group = self._places.get(hint.id, (_PLAIN, ""))
        if group in self._turns[level]:
            self._turns[level].move_to_end(group)

    def rest(self, hint: Due, until: float) -> None:
        if (place := self._places.get(hint.id)) and hint.group:
            self._rest(*place, until)

    def in_order(
        self,
        plain: Iterable[Due],
        may_take: Callable[[Due, bool], bool],
        room_of: Callable[[str], Room] | None,
        now: float,
    ) -> Generator[Due, None, None]:
        """The tasks in the order in which they should start. Nothing may be added or removed while this is in use.

        `may_take` is told whether the task is in another node's share. `room_of` is for a queue with group limits.
        """
        self._wake(now)
        given: Counter[str] = Counter()
        for level in sorted(self._turns):
            waiting: deque[Iterator[Due]] = deque()
            for group in self._groups(level, room_of, now):
                if level == _PLAIN and not group:
                    tasks = iter(plain)
                else:
                    tasks = self._tasks(
                        level, group, may_take, room_of(group).calls if room_of and group else None, given
                    )
                if (hint := next(tasks, None)) is not None:
                    yield hint
                    waiting.append(tasks)
            while waiting:
                if (hint := next(waiting[0], None)) is None:
                    waiting.popleft()
                else:
                    yield hint
                    waiting.rotate(-1)

    def _groups(self, level: _Level, room_of: Callable[[str], Room] | None, now: float) -> Iterator[str]:
        full: list[tuple[str, float]] = []
        try:
            for group in self._turns[level]:
                if room_of and group and (wait := room_of(group).wait):
                    full.append((group, now + wait))
                else:
                    yield group
        finally:
            for group, until in full:
                self._rest(level, group, until)

    def _tasks(
        self, level: _Level, group: str, may_take: Callable[[Due, bool], bool], room: int | None, given: Counter[str]
    ) -> Iterator[Due]:
        if (level, group) in self._unsorted:
            self._unsorted.remove((level, group))
            self._lines[level, group] = OrderedDict(
                (hint.id, hint) for hint in sorted(self._lines[level, group].values(), key=_age)
            )
        for hint in self._lines[level, group].values():
            if room is not None and given[group] >= room:
                return
            if may_take(hint, level.is_foreign):
                given[group] += 1
                yield hint
            elif room is not None:
                return  # in a limited group, no task may pass an older one

    def _rest(self, level: _Level, group: str, until: float) -> None:
        self._turns[level].pop(group, None)
        self._resting[level, group] = until
        heapq.heappush(self._wakeups, (until, level, group))

    def _wake(self, now: float) -> None:
        while self._wakeups and self._wakeups[0][0] <= now:
            until, level, group = heapq.heappop(self._wakeups)
            if self._resting.get((level, group)) == until:
                del self._resting[level, group]
                self._turns[level][group] = None
