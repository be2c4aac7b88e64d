"""Where calls that were leased behind a queue's concurrency slots wait for one of them."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ..calls import Call


@dataclass(slots=True)
class _Line:
    slots: int = 0  # never more than the node holds in the shared value, for as long as these calls' leases last
    waiting: OrderedDict[Call, None] = field(default_factory=OrderedDict)
    passed: set[Call] = field(default_factory=set)  # given to the workers, and not ended
    uncollected: set[Call] = field(default_factory=set)  # those two kinds, and those that have just ended

    def advance(self) -> list[Call]:
        calls = []
        while self.waiting and has_free_slot(self):
            calls.append(self.waiting.popitem(last=False)[0])
            self.passed.add(calls[-1])
        return calls


class Usage(NamedTuple):
    calls: int  # that the node has not collected
    slots: int  # the most that those can use from now on
    waiting: list[Call]


class SlotLines:
    """A queue has a line only while it has such calls. Workers call `leave`, and the renewal thread `is_waiting`."""

    def __init__(self, dispatch: Callable[[list[Call]], None]) -> None:
        self._dispatch = dispatch
        self._lock = threading.Lock()
        self.by_queue: dict[str, _Line] = {}

    def allow(self, queue: str, slots: int) -> None:
        """From now on, this many of the queue's calls may be with the workers at once."""
        with self._lock:
            self.by_queue.setdefault(queue, _Line()).slots = slots

    def enter(self, calls: list[Call]) -> list[Call]:
        """Returns the calls that may go to the workers now."""
        free = []
        with self._lock:
            for call in calls:
                if call.queue.max_concurrency and (line := self.by_queue.get(call.queue.name)):
                    line.uncollected.add(call)
                    line.waiting[call] = None
                    free += line.advance()
                else:
                    free.append(call)
        return free

    def leave(self, call: Call) -> bool:
        """A call has ended, or was taken back. Says whether another has its slot now."""
        if (line := self.by_queue.get(call.queue.name)) is None:
            return False
        with self._lock:
            line.waiting.pop(call, None)
            line.passed.discard(call)
            following = line.advance()
        if following:
            self._dispatch(following)
        return bool(following)

    def collect(self, finished: list[Call]) -> None:
        """The node no longer counts these among its running calls."""
        for call in finished if self.by_queue else ():
            if line := self.by_queue.get(call.queue.name):
                line.uncollected.discard(call)
                if call.started is None:  # no worker calls `leave` for a call that was taken back
                    self.leave(call)

    def usage(self) -> dict[str, Usage]:
        """By queue. It also drops the lines that are empty."""
        with self._lock:
            self.by_queue = {queue: line for queue, line in self.by_queue.items() if line.uncollected}
            return {queue: _usage(line) for queue, line in self.by_queue.items()}

    def is_waiting(self, call: Call) -> bool:
        line = self.by_queue.get(call.queue.name)
        return line is not None and call in line.waiting

    @property
    def has_waiting(self) -> bool:
        return any(line.waiting for line in self.by_queue.values())


def has_free_slot(line: _Line) -> bool:
    return len(line.passed) < line.slots


def _usage(line: _Line) -> Usage:
    slots = max(len(line.passed), min(len(line.passed) + len(line.waiting), line.slots))
    return Usage(len(line.uncollected), slots, list(line.waiting))
