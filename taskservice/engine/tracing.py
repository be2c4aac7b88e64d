"""An OpenTelemetry span for each call of a handler, if the application has set up tracing."""

import sys
from contextlib import AbstractContextManager
from typing import Any

from .work import Work


def span_for(work: Work, node: str) -> AbstractContextManager[Any] | None:
    # An application that traces has imported this module, so there is no need to pay for it here.
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    run = work.runs[0]
    attributes = {
        "taskservice.task": run._record.id,
        "taskservice.time_slice": run.time_slice.isoformat(),
        "taskservice.attempt": run.attempt,
        "taskservice.queue": work.queue.name,
        "taskservice.node": node,
        "taskservice.runs": len(work.runs),
    }
    span: AbstractContextManager[Any] = trace.get_tracer("taskservice").start_as_current_span(
        f"run {work.handler}", kind=trace.SpanKind.CONSUMER, attributes=attributes
    )
    return span
