"""Simulated time, processes and threads. Only one greenlet runs at once, in an order that the seed decides."""

from heapq import heappop, heappush
from itertools import count
from random import Random

from greenlet import GreenletExit, getcurrent, greenlet

from taskservice.timing.clock import Clock
from taskservice.timing.times import SECOND


class World:
    def __init__(self, random: Random, start: int, trace=None):
        self.random = random
        self.start = self.now = start  # true time, which is also Cassandra's
        self.trace = trace
        self.processes = []
        self._agenda = []
        self._order = count()

    def after(self, delay, action, *arguments):
        heappush(self._agenda, (self.now + delay, next(self._order), action, arguments))

    def run_for(self, duration):
        end, agenda = self.now + duration, self._agenda
        while agenda and agenda[0][0] <= end:
            self.now, _, action, arguments = heappop(agenda)
            action(*arguments)
        self.now = end

    def between(self, least, most):
        """A duration in microseconds, given its bounds in seconds."""
        return int(self.random.uniform(least, most) * SECOND)

    def chance(self, probability):
        return self.random.random() < probability

    def say(self, who, what):
        if self.trace:
            self.trace(f"{(self.now - self.start) / SECOND:11.6f} {who:9} {what}")

    def close(self):
        for process in self.processes:
            process.alive = False
            for thread in process.threads:
                thread.throw()
        # A node that was killed still holds its claims, and is their clock. The garbage collector does not track
        # a claim, so it would never free that cycle, nor the rest of the seed.
        for process in self.processes:
            vars(process).clear()


class Process(Clock):
    """Threads that freeze and die together, and their clock."""

    def __init__(self, world, name):
        self.world = world
        self.name = name
        self.alive = True
        self.threads = []
        self.skew = 0
        self.frozen_until = self.cut_off_until = 0
        self._monotonic_zero = world.now - 1000 * SECOND
        world.processes.append(self)

    def micros(self):
        return self.world.now + self.skew

    def monotonic(self):
        return (self.world.now - self._monotonic_zero) / SECOND

    def spawn(self, function):
        thread = Thread(function)
        thread.parent, thread.process = _root(), self
        self.threads.append(thread)
        self.world.after(0, self._resume, thread, 0)
        return thread

    def sleep(self, duration):
        """Let others run. `wake` ends the sleep early, and with no duration only it does."""
        if not self.alive and getcurrent().is_doomed:
            raise GreenletExit
        thread = getcurrent()
        if duration is not None:
            self.world.after(duration, self._resume, thread, thread.naps)
        try:
            thread.parent.switch()
        except GreenletExit:
            thread.is_doomed = True  # the engine catches whatever a handler raises
            raise

    def wake(self, thread):
        self.world.after(20, self._resume, thread, thread.naps)

    def freeze(self, duration, suspend=False):
        """In a suspend, the monotonic clock stands still too."""
        until = max(self.frozen_until, self.world.now + duration)
        if suspend:
            self._monotonic_zero += until - max(self.frozen_until, self.world.now)
        self.frozen_until = until

    def _resume(self, thread, nap):
        if not self.alive or nap != thread.naps:
            return
        world = self.world
        if self.frozen_until > world.now:
            world.after(self.frozen_until - world.now + world.random.randrange(500), self._resume, thread, nap)
        else:
            thread.naps += 1
            thread.switch()


class Event:
    """A `threading.Event` for one waiting thread of a process."""

    def __init__(self, process):
        self._process = process
        self._is_set = False
        self._waiter = None

    def set(self):
        self._is_set = True
        if self._waiter:
            self._process.wake(self._waiter)

    def wait(self, timeout=None):
        if not self._is_set:
            self._waiter = getcurrent()
            self._process.sleep(None if timeout is None else int(timeout * SECOND))
            self._waiter = None


class Thread(greenlet):
    naps = 0
    process = None
    is_doomed = False
    call = None  # the user's call that it is making


def _root():
    thread = getcurrent()
    return thread.parent if isinstance(thread, Thread) else thread
