"""Worker processes, for CPU-bound handlers and for timeouts that kill."""

import asyncio
import inspect
import multiprocessing
import os
import pkgutil
import signal
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, Literal

import msgspec

from ..checks import encode_json
from ..clock import Clock
from ..model.record import Record, encode
from ..queues import Handler, Queue
from ..run import Deadline, Fail, Run, Snooze
from ..times import to_timedelta
from .faults import RemoteError, describe
from .work import Work

_CHECK_EVERY = 0.02


class _Order(msgspec.Struct):
    """Call `handler`; or, with none, move the lease deadline of the call in progress."""

    lease: Deadline
    handler: str | None = None
    records: list[Record] = []
    batch: bool = False


class _Answer(msgspec.Struct):
    kind: Literal["started", "returned", "raised", "fail", "snooze"]
    text: str = ""
    delay: int = 0
    gave_way: bool = False


class _Child:
    def __init__(self, queue: Queue) -> None:
        # Forking a process that has threads can copy a held lock.
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        payload_type = queue.payload_decoder and queue.payload_decoder.type
        self.process = context.Process(target=_serve, args=(theirs, payload_type), daemon=True)
        with theirs:
            self.process.start()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Processes:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._idle: dict[str, list[_Child]] = defaultdict(list)

    def run(self, handler: Handler, work: Work, on_start: Callable[[], None]) -> Any:
        name = _importable_name(handler)
        child = self._take(work.queue)
        try:
            answer = self._converse(child, name, work, on_start)
        except (EOFError, OSError):
            child.kill()
            raise RuntimeError(f"the worker process died with exit code {child.process.exitcode}") from None
        except BaseException:
            child.kill()
            raise
        with self._lock:
            self._idle[work.queue.name].append(child)
        work.runs[0]._gave_way |= answer.gave_way
        if answer.kind == "snooze":
            raise Snooze(to_timedelta(answer.delay))
        if answer.kind != "returned":
            raise Fail(answer.text) if answer.kind == "fail" else RemoteError(answer.text)
        return msgspec.json.decode(answer.text)

    def close(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, defaultdict(list)
        for children in idle.values():
            for child in children:
                child.kill()

    def _take(self, queue: Queue) -> _Child:
        with self._lock:
            while self._idle[queue.name]:
                child = self._idle[queue.name].pop()
                if child.process.is_alive():
                    return child
                child.kill()
        return _Child(queue)

    def _converse(self, child: _Child, name: str, work: Work, on_start: Callable[[], None]) -> _Answer:
        lease = self._lease(work)
        records = [run._record for run in work.runs]
        child.pipe.send_bytes(encode(_Order(lease, name, records, work.queue.batch_size is not None)))
        while True:
            if child.pipe.poll(_CHECK_EVERY):
                answer = msgspec.msgpack.decode(child.pipe.recv_bytes(), type=_Answer)
                if answer.kind != "started":
                    return answer
                on_start()  # the timeout does not count the import of the application
            if any(run.cancelled for run in work.runs):
                raise RuntimeError("the worker process was killed")
            if (renewed := self._lease(work)) != lease:
                lease = renewed
                child.pipe.send_bytes(encode(_Order(lease)))

    def _lease(self, work: Work) -> Deadline:
        return Deadline(2**62, float("inf")) if self._clock.manual else min(run._lease for run in work.runs)


def _importable_name(handler: Handler) -> str:
    qualname = getattr(handler, "__qualname__", "<unnamed>")
    if "<" in qualname or inspect.ismethod(handler):
        raise Fail(f"the process executor needs a function at the top level of a module, not {handler!r}")
    return f"{handler.__module__}:{qualname}"


def _serve(pipe: Connection, payload_type: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C drains the node; it must not break its runs
    calls: SimpleQueue[tuple[_Order, list[Run]]] = SimpleQueue()
    threading.Thread(target=_listen, args=(pipe, calls), daemon=True).start()
    while True:
        order, runs = calls.get()
        answer = _call(pipe, order, runs, payload_type)
        answer.gave_way = any(run._gave_way for run in runs)
        pipe.send_bytes(encode(answer))


def _listen(pipe: Connection, calls: SimpleQueue[tuple[_Order, list[Run]]]) -> None:
    runs: list[Run] = []
    with suppress(EOFError, OSError):
        while True:
            order = msgspec.msgpack.decode(pipe.recv_bytes(), type=_Order)
            if order.handler:
                runs = [Run(record, Clock(), order.lease) for record in order.records]
                calls.put((order, runs))
            for run in runs:
                run._lease = order.lease
    os._exit(1)  # the node is gone, and another will take its lease


def _call(pipe: Connection, order: _Order, runs: list[Run], payload_type: Any) -> _Answer:
    try:
        handler = pkgutil.resolve_name(order.handler or "")
        for run in runs if payload_type else ():
            run._payload = msgspec.json.decode(run._record.payload, type=payload_type)
        pipe.send_bytes(encode(_Answer("started")))
        result = handler(runs if order.batch else runs[0])
        if inspect.iscoroutine(result):
            result = asyncio.run(result)
    except Snooze as snooze:
        return _Answer("snooze", delay=snooze.delay)
    except BaseException as error:
        return _Answer("fail" if isinstance(error, Fail) else "raised", describe(error))
    with suppress(TypeError, ValueError):
        return _Answer("returned", encode_json(result, "result").decode())
    return _Answer("returned", "null")
