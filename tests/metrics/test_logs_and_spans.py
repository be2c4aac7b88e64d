import logging

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from taskservice import Snooze, Task
from tests.support import START, at, on

pytestmark = on("sqlite")


@pytest.fixture
def spans(monkeypatch):
    # OpenTelemetry lets a process set its provider only once.
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    return exporter.get_finished_spans


def fail_once(run):
    if (run.time_slice, run.attempt) == (at("13:02"), 1):
        raise RuntimeError("no rates")


def run_two_turns(service, clock, handler):
    service.handler("bill")(handler)
    service.schedule_task(START, Task("bill", id="acme", interval=60)).run()
    for _ in range(2):
        clock.advance(60)
        service.tick()


def test_records_of_runs_carry_task_slice_and_node(service, clock, caplog):
    caplog.set_level(logging.DEBUG, "taskservice")
    run_two_turns(service, clock, fail_once)
    assert [(r.levelname, r.task, r.time_slice, r.node) for r in caplog.records if r.task] == [
        ("ERROR", "acme", at("13:02"), service.node),
        ("DEBUG", "acme", at("13:02"), service.node),
        ("DEBUG", "acme", at("13:03"), service.node),
    ]
    assert "RuntimeError: no rates" in caplog.text


def test_one_format_fits_every_record(service, caplog):
    caplog.set_level(logging.DEBUG, "taskservice")
    service.events.subscribe(lambda event: 1 / 0)
    service.handler("work")(lambda run: None)
    service.enqueue(Task("work")).run()
    service.tick()
    service.start()
    formatter = logging.Formatter("%(node)s %(task)s %(time_slice)s %(message)s")
    lines = [formatter.format(record) for record in caplog.records]
    assert any(line.startswith(f"{service.node} None None node {service.node} started") for line in lines)
    assert any("a subscriber or hook raised" in line for line in lines)


def test_each_run_has_a_span(service, clock, spans):
    run_two_turns(service, clock, fail_once)
    seen = [
        (span.attributes["taskservice.time_slice"], span.attributes["taskservice.attempt"], span.status.is_ok)
        for span in spans()
    ]
    first, second = at("13:02").isoformat(), at("13:03").isoformat()
    assert seen == [(first, 1, False), (first, 2, True), (second, 1, True)]
    failed = spans()[0]
    assert failed.name == "run bill"
    assert (failed.attributes["taskservice.task"], failed.attributes["taskservice.node"]) == ("acme", service.node)
    assert failed.events[0].attributes["exception.message"] == "no rates"


def query(run):
    trace.get_tracer("app").start_span("query").end()


async def async_query(run):
    query(run)


@pytest.mark.parametrize("handler", [query, async_query])
def test_a_handlers_spans_are_children_of_its_run(service, spans, handler):
    service.handler("work")(handler)
    service.enqueue(Task("work")).run()
    service.tick()
    child, run = spans()
    assert child.parent.span_id == run.context.span_id


def test_a_snooze_is_no_error(service, spans):
    @service.handler("work")
    def snooze(run):
        raise Snooze(60)

    service.enqueue(Task("work")).run()
    service.tick()
    assert [span.status.is_ok for span in spans()] == [True]


def test_a_run_past_its_timeout_is_an_error(service, clock, spans):
    service.handler("work")(lambda run: clock.advance(2))
    service.enqueue(Task("work", timeout=1)).run()
    service.tick()
    assert [span.status.is_ok for span in spans()] == [False]


def test_a_runs_span_keeps_the_trace_state_of_its_origin(service, spans):
    state = trace.TraceState([("vendor", "a b"), ("ot", "th:8")])
    origin = trace.SpanContext(1, 2, is_remote=True, trace_flags=trace.TraceFlags(1), trace_state=state)
    service.handler("work")(lambda run: None)
    with trace.use_span(trace.NonRecordingSpan(origin)):
        service.enqueue(Task("work")).run()
    service.tick()
    (span,) = spans()
    assert (span.parent.span_id, span.context.trace_state.to_header()) == (2, "vendor=a b,ot=th:8")


@pytest.mark.parametrize(("batch_size", "own"), [(None, {"message.id": "a"}), (1, {"batch.message_count": 1})])
def test_a_span_has_the_attributes_of_a_consumer(service, spans, batch_size, own):
    service.queue("mail", batch_size=batch_size)
    service.handler("work")(lambda run: None)
    service.enqueue(Task("work", id="a", queue="mail")).run()
    service.tick()
    found = {name: value for name, value in spans()[0].attributes.items() if name.startswith("messaging.")}
    common = {"system": "taskservice", "operation.type": "process", "operation.name": "run", "destination.name": "mail"}
    assert found == {f"messaging.{name}": value for name, value in (common | own | {"client.id": service.node}).items()}
