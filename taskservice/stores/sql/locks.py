"""Locks that `threading` lacks."""

from __future__ import annotations

import queue
import threading
from collections import deque

from ...errors import StoreError


class Turns:
    """A semaphore that gives up with an error. It is a queue of tokens, because `Semaphore` is written in Python."""

    def __init__(self, count: int, timeout: float, refusal: str) -> None:
        self._timeout, self._refusal = timeout, refusal
        self._tokens: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(count):
            self._tokens.put(None)

    def __enter__(self) -> None:
        try:
            self._tokens.get(timeout=self._timeout)
        except queue.Empty:
            raise StoreError(self._refusal) from None

    def __exit__(self, *_: object) -> None:
        self._tokens.put(None)


class FairLock:
    """Served in the order of arrival. With a plain lock, a thread that writes in a loop can starve the others."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._queue: deque[threading.Lock] = deque()  # the first is the holder's

    def __enter__(self) -> None:
        turn = threading.Lock()
        try:
            with self._guard:
                if self._queue:
                    turn.acquire()
                self._queue.append(turn)
            turn.acquire()
        except BaseException:  # such as KeyboardInterrupt
            self._leave(turn)
            raise

    def __exit__(self, *_: object) -> None:
        self._leave(self._queue[0])

    def _leave(self, turn: threading.Lock) -> None:
        with self._guard:
            if turn in self._queue:
                held = turn is self._queue[0]
                self._queue.remove(turn)
                if held and self._queue:
                    self._queue[0].release()


class SharedLock:
    """Any number of threads can hold it by `with`, except between `exclude` and `admit`. It is reentrant."""

    def __init__(self) -> None:
        self._guard = threading.RLock()
        self._changed = threading.Condition(self._guard)
        self._holders: list[int] = []  # threads, once for each time that they hold it
        self._excluders = 0

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._guard:
            while self._excluders and thread not in self._holders:
                self._changed.wait()
            self._holders.append(thread)

    def __exit__(self, *_: object) -> None:
        with self._guard:
            self._holders.remove(threading.get_ident())
            if self._excluders:
                self._changed.notify_all()

    def exclude(self) -> None:
        """Keep new holders out, and wait for the present ones. Call `admit` even if this raises."""
        with self._changed:
            self._excluders += 1
            while self._holders:
                self._changed.wait()

    def admit(self) -> None:
        with self._changed:
            self._excluders -= 1
            self._changed.notify_all()
