"""`run`: a node for an application's service."""

import logging
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from enum import StrEnum
from typing import Annotated

import typer

from ..presenting.parsing import optional_duration
from ..runtime.logs import about, log
from ..runtime.signals import let_children_terminate
from ..runtime.threads import new_thread
from ..service import TaskService, operations
from ..timing.times import optional_micros
from .application import load_service
from .exits import Code, fail
from .log_lines import LogFormat, log_to_stderr
from .reloading import is_reloaded, run_with_reload

_STOP_SIGNALS = signal.SIGTERM, signal.SIGINT
_WATCH_EVERY = 0.05


class Level(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def run(
    target: Annotated[
        str, typer.Argument(metavar="MODULE:SERVICE", help="The TaskService, or a function that makes it: app:service.")
    ],
    queue: Annotated[list[str] | None, typer.Option("--queue", "-q", help="Serve only this queue. Repeatable.")] = None,
    url: Annotated[str | None, typer.Option(help="The store, for a service that names none.")] = None,
    drain_timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long a stop waits for runs. Default: until they end.")
    ] = None,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, metavar="PORT", help="Serve /metrics and /health on this port.")
    ] = None,
    metrics_host: Annotated[str, typer.Option(help="The address for --metrics-port.")] = "127.0.0.1",
    log_level: Annotated[
        Level | None, typer.Option(case_sensitive=False, help="Default: info. debug logs every run.")
    ] = None,
    log_format: Annotated[
        LogFormat | None,
        typer.Option(
            case_sensitive=False, help="Replaces the application's root log handlers. Default: those, or text."
        ),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, max=2000, help="Handler calls at once. Default: the service's.")
    ] = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Start again when a Python file in this folder changes. For development.")
    ] = False,
) -> None:
    """Run a node. SIGTERM or Ctrl-C lets runs finish; a second one stops at once."""
    timeout = optional_duration(drain_timeout, "--drain-timeout")
    optional_micros(timeout, "--drain-timeout", allow_zero=True)
    level = logging.getLevelNamesMapping()[log_level.upper()] if log_level else None
    if reload and not is_reloaded():
        log_to_stderr(level, log_format)
        return run_with_reload()
    service = load_service(target, url)
    log_to_stderr(level, log_format)
    if (queue or workers) and operations(service).background is not None:
        option = "--queue" if queue else "--workers"
        raise ValueError(f"{target} calls start() as it is imported, so {option} cannot apply: remove that call")
    if workers:
        operations(service).set_workers(workers)
    if metrics_port is not None:
        from ..metrics import serve_metrics

        port = serve_metrics(service, port=metrics_port, host=metrics_host).port
        host = f"[{metrics_host}]" if ":" in metrics_host else metrics_host
        log.info("metrics at http://%s:%d/metrics", host, port, extra=about(service.node))
    # Polled, because a signal handler can safely take no lock, and gevent's queues have one.
    signals: deque[int] = deque()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda received, _: signals.append(received))
    let_children_terminate()
    _start(service, queue or None)
    background = operations(service).background
    assert background is not None
    if _next_signal(signals, lambda: background.is_alive):
        _drain(service, signals, timeout)
    elif background.node.draining:  # the application called shutdown()
        service.shutdown()
    else:
        fail("the node's loop has ended unexpectedly")
    log.info("stopped", extra=about(service.node))


def _start(service: TaskService, queues: list[str] | None) -> None:
    ops, extra = operations(service), about(service.node)
    configured = ops.configured_queues()
    service.start(queues=queues)
    served, handlers = ops.served_queues(), ops.handler_names()
    log.info("queues: %s; handlers: %s", ", ".join(served), ", ".join(handlers), extra=extra)
    if not handlers:
        log.warning("the service has no handlers, so this node runs nothing", extra=extra)
    for name in sorted(set(served) - configured):
        log.warning(
            "the application does not configure the queue %r; it gets the stored settings, or else the defaults",
            name,
            extra=extra,
        )


def _next_signal(signals: deque[int], keep_waiting: Callable[[], bool]) -> bool:
    while keep_waiting():
        if signals:
            signals.popleft()
            return True
        time.sleep(_WATCH_EVERY)
    return False


def _drain(service: TaskService, signals: deque[int], timeout: timedelta | None) -> None:
    extra, background = about(service.node), operations(service).background
    assert background is not None
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout.total_seconds())
    background.stop(None)
    log.info("draining: runs in progress may finish; signal again to stop at once", extra=extra)
    draining = new_thread("drain", service.shutdown)
    draining.start()
    signalled = _next_signal(signals, lambda: draining.is_alive() and time.monotonic() < deadline)
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    cut_short = draining.is_alive() and not background.node.is_idle
    service.shutdown(0)
    if cut_short:
        cause = "a second signal" if signalled else "the drain timeout"
        log.warning("stopped by %s; unfinished runs start again on another node", cause, extra=extra)
        logging.shutdown()
        print(end="", flush=True)
        # A normal exit would wait for any thread that a hung handler has started.
        os._exit(Code.FAILED)
