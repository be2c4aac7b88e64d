"""Under gevent a thread is a greenlet. This gives the package's greenlets two properties of real threads.

They do not run on in a forked child, where they would repeat the parent's runs and read from its sockets. And each has
its own running event loop, which asyncio keeps for each real thread. Both are done as greenlets switch, and only in a
process that gevent has patched.
"""

import _thread
import asyncio
import os
import selectors
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary

from .logs import log

T = TypeVar("T")
# A key in `spawn_tree_locals`, which gevent shares with the greenlets that a greenlet spawns.
_PID = "taskservice.pid"
# The running loop, and its hooks for async generators.
_AsyncState = tuple[Any, Any]
_NO_LOOP: _AsyncState = None, (None, None)


def is_patched() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


def start_real_thread(target: Callable[..., object], *args: object) -> None:
    """For work that must go on while a greenlet computes without yielding."""
    start = (
        sys.modules["gevent.monkey"].get_original("_thread", "start_new_thread")
        if is_patched()
        else _thread.start_new_thread
    )
    start(target, args)


def block_on(wait: Callable[[], T]) -> T:
    """Make a call that gevent does not know to block, and let the other greenlets run meanwhile."""
    result: T = sys.modules["gevent"].get_hub().threadpool.apply(wait) if is_patched() else wait()
    return result


class _Tracer:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self._hub = sys.modules["gevent"].get_hub()
        self._suspended: WeakKeyDictionary[Any, _AsyncState] = WeakKeyDictionary()
        self._outside: _AsyncState | None = None  # the application's, while one of these greenlets runs
        self._parked: set[Any] = set()  # collecting a greenlet would run its `finally` blocks
        self._previous = sys.modules["greenlet"].settrace(self._on_switch)

    def enter(self, state: _AsyncState) -> None:
        if self._outside is None:
            self._outside = _swap(state)

    def _on_switch(self, event: str, greenlets: tuple[Any, Any]) -> None:
        origin, target = greenlets
        if self._previous is not None:
            self._previous(event, greenlets)
        if target in self._parked:
            return
        if target is self._hub:
            if self._outside is not None:
                self._suspended[origin], self._outside = _swap(self._outside), None
        elif (getattr(target, "spawn_tree_locals", None) or {}).get(_PID, self.pid) != self.pid:
            self._unwind_and_park(target, sys._getframe().f_back)  # noqa: SLF001
        elif (state := self._suspended.pop(target, None)) is not None:
            self.enter(state)

    def _unwind_and_park(self, greenlet: Any, frame: FrameType | None) -> None:
        """Throw into gevent's frames, so that they stop watching sockets, and suspend it before any other frame runs.

        A watcher that was left would fire for ever. A handler's `finally` block would undo its parent's work.
        """
        self._parked.add(greenlet)
        while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "gevent":
            if isinstance(selector := frame.f_locals.get("self"), selectors.BaseSelector):
                selector.close()  # its watchers outlast a wait
            frame = frame.f_back
        usual_trace = sys.gettrace()

        def park(*_: object) -> NoReturn:
            sys.settrace(usual_trace)
            sys.modules["greenlet"].settrace(self._on_switch)  # raising has removed it
            if len(self._parked) == 1:
                log.warning("taskservice's greenlets stop in a forked child: call start() here to run a node")
            while True:
                sys.call_tracing(self._hub.switch, ())

        if frame is None:  # it has not started
            park()
        frame.f_trace = park
        sys.settrace(lambda *_: None)
        raise sys.modules["greenlet"].GreenletExit


def _swap(state: _AsyncState) -> _AsyncState:
    previous = asyncio._get_running_loop(), sys.get_asyncgen_hooks()  # noqa: SLF001
    asyncio._set_running_loop(state[0])  # noqa: SLF001
    sys.set_asyncgen_hooks(*state[1])
    return previous


_tracers: WeakKeyDictionary[Any, _Tracer] = WeakKeyDictionary()  # by hub, of which each real thread has one


def adopt_current() -> None:
    """Called first on each of the package's threads."""
    if is_patched():
        gevent = sys.modules["gevent"]
        hub = gevent.get_hub()
        if hub not in _tracers:
            _tracers[hub] = _Tracer()
        gevent.getcurrent().spawn_tree_locals = {_PID: os.getpid()}
        _tracers[hub].enter(_NO_LOOP)


def stop_inherited() -> None:
    """In a forked child. As with threads, only the greenlet that forked goes on."""
    for tracer in _tracers.values():
        tracer.pid = os.getpid()
    if _tracers and _PID in (getattr(current := sys.modules["gevent"].getcurrent(), "spawn_tree_locals", None) or {}):
        current.spawn_tree_locals = {_PID: os.getpid()}
