"""Warnings about a scheduling call that succeeded, but will not do what its caller expects."""

from contextlib import suppress

from ..engine.cluster.membership import read_reports
from ..engine.context import NodeContext
from ..errors import StoreError
from ..model.journals import has_steps
from ..model.payloads import is_same_task
from ..model.record import Record
from ..model.registration import Request
from ..runtime.logs import about, log
from ..stores.protocols import Store
from ..timing.times import SECOND, utc_text

# A call that is simply repeated asks for a slightly later time.
_SAME_TIME = SECOND


class Advisor:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._routes: set[tuple[str, str]] = set()  # each queue and handler is looked up once in a process's life

    def check(self, request: Request, stored: Record, store: Store | None = None) -> None:
        if stored.status == "marker":
            return
        if (request.queue, request.handler) not in self._routes:
            self._check_route(request, stored.id, store or self._context.store)
        if stored.is_job:
            if not request.generated_id and (surprise := _surprise(request, stored, self._context.clock.micros())):
                log.warning("job %r %s", stored.id, surprise, extra=about(task=stored.id))
        elif stored.status == "completed" and stored.first is None:
            log.warning("task %r has no slice left, so it will never run", stored.id, extra=about(task=stored.id))

    def _check_route(self, request: Request, id: str, store: Store) -> None:
        context, queue, handler = self._context, request.queue, request.handler
        self._routes.add((queue, handler))
        if handler in context.handlers and queue in context.served():
            return
        with suppress(StoreError):  # the task is stored, and the call must say so
            reports = read_reports(store, context.clock.micros())
            # With no node at all, this is usually a script that runs before the first one starts.
            if reports and not any(report.can_run(queue, handler) for report in reports):
                message = "no live node serves the queue %r with the handler %r, so task %r waits until one does"
                log.warning(message, queue, handler, id, extra=about(task=id))


def _surprise(request: Request, stored: Record, now: int) -> str | None:
    """How the stored job differs from the one that was asked for."""
    if request.only_new:
        return None  # its caller is told, and a repeated call is expected
    differs = not is_same_task(request, stored.replacement or stored)
    if differs and request.definition.version < stored.definition.version:
        return f"has the higher version {stored.definition.version}, so it keeps its stored definition"
    if request.replaces:
        return None
    remedy = "use enqueue(task, replace=True), or --replace on the command line"
    if differs:
        state = "between two steps" if stored.state == "waiting" and has_steps(stored) else stored.state
        return f"is {state}, so it keeps its stored definition, and the new one will not run; {remedy}"
    if stored.state in ("failed", "cancelled"):
        return f"is {stored.state}, so it will not run; {remedy}"
    attempt = stored.current
    if stored.state == "waiting" and attempt and abs(max(attempt.slice, now) - max(request.time, now)) > _SAME_TIME:
        return f"keeps its time of {utc_text(attempt.slice)}; to move it, {remedy}"
    return None
