"""`schedule` and `enqueue`."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Any

import typer

from ..api.json_values import MAX_JSON_BYTES
from ..api.retry import Retry
from ..api.task import Task
from ..presenting.parsing import optional_duration, parse_payload
from ..presenting.wording import is_job
from ..service import TaskService, operations
from ..timing.parsing import parse_duration, parse_time
from ..timing.times import duration_micros, to_micros
from .connecting import Json, Url, Yes, confirm, connected, known_task
from .documents import print_json
from .terminal import logs_as_warnings, say, warn
from .wording import moment, schedule_of

Handler = Annotated[str, typer.Argument(metavar="HANDLER", help="The name of the handler that nodes call.")]
NewId = Annotated[str | None, typer.Option("--id", help="The task's id. Default: a generated one.")]
Payload = Annotated[str | None, typer.Option(metavar="JSON", help="JSON; @FILE reads a file and @- standard input.")]
Queue = Annotated[str | None, typer.Option("--queue", "-q", help="Default: the job's declared queue, or `default`.")]
Timeout = Annotated[str | None, typer.Option(metavar="DURATION", help="How long a run may take.")]
After = Annotated[list[str] | None, typer.Option(metavar="ID", help="Wait for this task. Repeatable.")]
Priority = Annotated[int | None, typer.Option(metavar="N", help="-100 to 100; higher starts first.")]
Group = Annotated[str | None, typer.Option(help="Groups take turns, and can have limits.")]

# Room for indentation and wide encodings.
_MAX_PAYLOAD_FILE = 16 * MAX_JSON_BYTES


def schedule(
    handler: Handler,
    every: Annotated[
        str | None, typer.Option("--every", "--interval", metavar="DURATION", help="The interval, such as 15m.")
    ] = None,
    cron: Annotated[str | None, typer.Option(metavar="EXPRESSION", help="A cron expression, in quotes.")] = None,
    tz: Annotated[str | None, typer.Option(metavar="ZONE", help="The zone for --cron. Default: UTC.")] = None,
    id: NewId = None,
    payload: Payload = None,
    queue: Queue = None,
    start: Annotated[str, typer.Option(metavar="TIME", help="The first slice is the first after this.")] = "now",
    until: Annotated[str | None, typer.Option(metavar="TIME", help="No slice lies after this.")] = None,
    anchor: Annotated[str | None, typer.Option(metavar="TIME", help="Count intervals from here, or 'start'.")] = None,
    catch_up: Annotated[
        str | None, typer.Option(metavar="POLICY", help="Past slices to run: all, latest, none or a number.")
    ] = None,
    jitter: Annotated[str | None, typer.Option(metavar="DURATION", help="Delay each run by up to this.")] = None,
    ordered: Annotated[bool, typer.Option("--ordered", help="Hold later slices until a failed one succeeds.")] = False,
    max_attempts: Annotated[int | None, typer.Option(metavar="N", help="Then a slice goes to the failed list.")] = None,
    timeout: Timeout = None,
    lookback: Annotated[str | None, typer.Option(metavar="DURATION", help="The length of run.window.")] = None,
    version: Annotated[
        int | None, typer.Option(metavar="N", help="A lower version never replaces a higher one.")
    ] = None,
    after: After = None,
    partial: Annotated[bool, typer.Option("--partial", help="Run without inputs that were skipped.")] = False,
    refresh: Annotated[bool, typer.Option(help="Run a slice again when one of its inputs changes.")] = True,
    delay: Annotated[str | None, typer.Option(metavar="DURATION", help="Start this long after a slice's time.")] = None,
    deadline: Annotated[str | None, typer.Option(metavar="DURATION", help="After this a slice is late.")] = None,
    on_late: Annotated[str | None, typer.Option(metavar="HANDLER", help="Gets a job about late slices.")] = None,
    retries: Annotated[int | None, typer.Option(metavar="N", help="Tries before a slice waits for its replay.")] = None,
    priority: Priority = None,
    group: Group = None,
    yes: Yes = False,
    url: Url = None,
    json: Json = False,
) -> None:
    """Add a recurring task, or replace the one with that id."""
    if (every is None) == (cron is None):
        raise ValueError("give either --every or --cron; for a single run, use `taskservice enqueue`")
    now, zone = datetime.now(UTC), tz or "local"
    options: dict[str, Any] = {"catch_up": int(catch_up) if catch_up and catch_up.strip().isdecimal() else catch_up}
    if anchor is not None:
        options["anchor"] = "start" if anchor.strip().lower() == "start" else parse_time(anchor, now, name="--anchor")
    with logs_as_warnings():
        task = Task(
            handler,
            id=id,
            interval=optional_duration(every, "--every"),
            cron=cron,
            tz=None if cron is None and tz is None else tz or "UTC",
            payload=json_option(payload, "--payload"),
            queue=queue,
            jitter=optional_duration(jitter, "--jitter"),
            until=None if until is None else parse_time(until, now, zone, name="--until", ahead=True),
            ordered=ordered,
            max_attempts=max_attempts,
            timeout=optional_duration(timeout, "--timeout"),
            lookback=optional_duration(lookback, "--lookback"),
            version=version,
            after=after or (),
            partial=partial,
            refresh=refresh,
            delay=optional_duration(delay, "--delay"),
            deadline=optional_duration(deadline, "--deadline"),
            on_late=on_late,
            retry=None if retries is None else Retry(retries),
            priority=priority,
            group=group,
            **options,
        )
    time = parse_time(start, now, zone, name="--start", ahead=True)
    to_micros(time, "--start")
    if task.until and task.until <= time:
        raise ValueError(f"--until ({moment(task.until)}) is not after the start ({moment(time)})")
    with connected(url, create=True) as service, logs_as_warnings():
        _check_replacement(service, task, yes)
        _report(service, service.schedule_task(time, task).run().id, json)
        for upstream in task.after:
            if service.get(upstream) is None:
                warn(f"No recurring task has the id {upstream!r}, so every slice is held until one does.")


def enqueue(
    handler: Handler,
    payload: Payload = None,
    queue: Queue = None,
    delay: Annotated[str | None, typer.Option("--in", "--delay", metavar="DURATION", help="Run after this.")] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Run at this time.")] = None,
    id: NewId = None,
    unique_key: Annotated[str | None, typer.Option(help="Add nothing if a job with this key is waiting.")] = None,
    retries: Annotated[
        int | None, typer.Option(metavar="N", help="Default: the job's retry policy, or its queue's.")
    ] = None,
    timeout: Timeout = None,
    after: After = None,
    priority: Priority = None,
    group: Group = None,
    expires: Annotated[str | None, typer.Option(metavar="DURATION", help="Cancel it if it starts no sooner.")] = None,
    debounce: Annotated[
        str | None, typer.Option(metavar="DURATION", help="With --unique-key: run this long after the last call.")
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="With --id: move a waiting job, or run one that has ended again.")
    ] = False,
    yes: Yes = False,
    url: Url = None,
    json: Json = False,
) -> None:
    """Add a job, which runs once."""
    if delay is not None and at is not None:
        raise ValueError("give --in or --at, not both")
    task = Task(
        handler,
        id=id,
        payload=json_option(payload, "--payload"),
        queue=queue,
        unique_key=unique_key,
        retry=None if retries is None else Retry(retries),
        timeout=optional_duration(timeout, "--timeout"),
        after=after or (),
        priority=priority,
        group=group,
        expires=optional_duration(expires, "--expires"),
        debounce=optional_duration(debounce, "--debounce"),
    )
    wait = parse_duration("0" if delay is None else delay, "--in")
    duration_micros(wait, "--in", allow_zero=True)
    time = None if at is None else parse_time(at, datetime.now(UTC), name="--at", ahead=True)
    with connected(url, create=True) as service, logs_as_warnings():
        if replace:
            wait = max(time - datetime.now(UTC), timedelta()) if time else wait
            stored = service.enqueue(task, wait, replace=True).run()
        else:
            _check_replacement(service, task, yes)
            stored = (service.schedule_task(time, task) if time else service.enqueue(task, wait)).run()
        if stored is not None and time and service.get(stored.id) is None:
            raise ValueError(f"task {stored.id!r} has already finished for that time: choose another time or id")
        if stored is not None:
            _report(service, stored.id, json)
        elif json:
            print_json(None)
        else:
            say(f"Nothing added: a job with the key {unique_key!r} is waiting.")


def json_option(text: str | None, name: str) -> Any:
    if text is None:
        return None
    data: str | bytes = text
    if text.startswith("@"):
        with sys.stdin.buffer if text == "@-" else Path(text[1:]).expanduser().open("rb") as file:
            data = file.read(_MAX_PAYLOAD_FILE + 1)
        if len(data) > _MAX_PAYLOAD_FILE:
            raise ValueError(f"{name} is too large: the limit is {MAX_JSON_BYTES:,} bytes of JSON")
    return parse_payload(data, name)


def _check_replacement(service: TaskService, task: Task, yes: bool) -> None:
    state = service.get(task.id) if task.id else None
    if state is None or is_job(state.task) != is_job(task):
        return
    old, live = state.task, state.status in ("waiting", "active")
    if is_job(old) and state.status == "failed":
        raise ValueError(
            f"the id {old.id!r} belongs to a failed job; give --replace, or correct it with `retry ID --payload JSON`"
        )
    if is_job(old) and not live and state.status != "corrupt":
        raise ValueError(
            f"the id {old.id!r} belongs to a {state.status} job until that is purged; choose another, or give --replace"
        )
    if old.version > task.version and state.status != "cancelled":
        raise ValueError(f"task {old.id!r} has version {old.version}: to replace it, give --version {old.version}")
    if live and old != task:
        confirm(f"Replace the whole definition of {old.id!r} ({old.handler!r}, {schedule_of(old)})?", yes)


def _report(service: TaskService, id: str, json: bool) -> None:
    state = known_task(service, id)
    task = state.task
    if json:
        print_json(state)
    elif not is_job(task):
        upcoming = f"next slice {moment(task.time_slice)}" if task.time_slice else "it has no slice to come"
        say(f"Scheduled {id!r}: {schedule_of(task)}; {'it is paused' if state.paused else upcoming}.")
    else:
        say(f"Enqueued {id!r} for {moment(task.time_slice)}.")
    if not operations(service).reports():  # otherwise the service itself has warned, if none of them can run the task
        store = operations(service).store_description
        warn(f"No node has the handler {task.handler!r} for the queue {task.queue!r} in {store}.")
