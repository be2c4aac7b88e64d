"""Commands about durable steps: `steps`, `send`, and the `--from-step` of `retry`."""

import json as jsonlib
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Annotated

import typer

from ..api.checks import check_name
from ..api.steps import Step
from ..api.views import Page
from ..presenting.steps import children, delivery_notice, forgotten_from, names_of, rewind_effects
from ..presenting.wording import counted
from ..service import TaskService, operations
from ..timing.parsing import parse_time
from .adding import json_option
from .connecting import Id, Json, Url, confirm, connected
from .exits import fail
from .paging import Everything, Limit, Token, offer_more, pages_of, print_pages, print_pages_as_json
from .terminal import coloured, say, warn
from .wording import cut, error_summary, length, moment

_SIGNALS_NAMED = 10


def steps(
    id: Id,
    time_slice: Annotated[
        str | None,
        typer.Option("--slice", metavar="TIME", help="Default: the oldest that has begun, or the last success."),
    ] = None,
    errors: Annotated[bool, typer.Option("--errors", help="Print each failure's traceback instead.")] = False,
    limit: Limit = 50,
    page: Token = None,
    everything: Everything = False,
    url: Url = None,
    json: Json = False,
) -> None:
    """Show the steps of a job or a slice, in the order in which they started."""
    slice = None if time_slice is None else parse_time(time_slice, datetime.now(UTC), name="--slice")
    with connected(url) as service:
        record = operations(service).record(id)
        if record.is_job and slice is not None:
            raise ValueError(f"--slice is for recurring tasks, and {id!r} is a job")
        pages = pages_of(partial(service.steps, id, slice), limit, page, everything)
        if json:
            print_pages_as_json(pages)
        elif errors:
            _print_errors(pages)
        else:
            headers = "STEP", "KIND", "STATUS", "ATTEMPTS", "STARTED", "TOOK", "NOTE"
            print_pages(pages, headers, _row, "No steps are recorded.")
            if record.is_job:
                _print_unread(service, id)


def send(
    id: Id,
    signal: Annotated[str, typer.Argument(metavar="SIGNAL", help="The name that the job receives it by.")],
    value: Annotated[
        str | None, typer.Argument(metavar="VALUE", help="JSON, @FILE, or @- for standard input. Default: null.")
    ] = None,
    key: Annotated[str | None, typer.Option(help="A second signal with this name and key is dropped.")] = None,
    url: Url = None,
) -> None:
    """Send a job a signal. It is kept until the job reads it."""
    decoded = json_option(value, "VALUE")
    with connected(url) as service:
        delivery = operations(service).steps.deliver(id, signal, decoded, key)
    if delivery == "ended":
        fail(f"job {id!r} has ended, so it takes no signal")
    say(delivery_notice(delivery, repr(id), repr(signal.strip())))


def retry_from_step(service: TaskService, id: str, step: str, yes: bool) -> None:
    ops, name = operations(service), check_name(step, "--from-step")
    before = ops.record(id)
    try:
        record, stored = ops.steps.preview_rewind(id, name)
    except ValueError as error:
        if before.is_job and (before.status == "live" or before.lease):
            fail(error)
        raise
    forgotten = forgotten_from(stored, name)
    names, rest = names_of(forgotten)
    listed = ", ".join(filter(None, [*map(repr, names), rest]))
    count = counted(len(forgotten), "step")
    confirm(f"Run {id!r} again, and forget {count}: {listed}? {rewind_effects(forgotten)}", yes)
    if not ops.steps.rewind(id, name, as_of=record):
        fail(f"job {id!r} has run again since it was read, so it was left alone; run this again")
    say(f"Forgot {count}. {id!r} runs again from {name!r}.")


def _row(step: Step) -> Sequence[object]:
    timing = moment(step.started), length(step.duration)
    return step.name, step.kind, coloured(step.status), step.attempts or None, *timing, _note(step) or None


def _note(step: Step) -> str:
    parts = [error_summary(step.error)]
    if step.children:
        parts.append(children(len(step.children)))
    if step.status == "succeeded" and step.result is not None:
        parts.append(cut(jsonlib.dumps(step.result, ensure_ascii=False)))
    if step.status == "waiting" and step.signal:
        parts.append(f"for the signal {step.signal!r}")
    if step.due:
        parts.append(f"{'tried again at' if step.kind == 'step' else 'until'} {moment(step.due)}")
    return "; ".join(filter(None, parts))


def _print_errors(pages: Iterator[Page[Step]]) -> None:
    count = 0
    for page in pages:
        for step in page:
            if step.error:
                count += 1
                say(f"Step {step.name!r}, {step.status}:\n{step.error}")
    if not count:
        warn("None of these steps has an error.", "")
    offer_more(page.next)


def _print_unread(service: TaskService, id: str) -> None:
    if names := Counter(signal.name for signal in operations(service).steps.unread_signals(id)):
        listed = ", ".join(f"{count:,} of {name!r}" for name, count in names.most_common(_SIGNALS_NAMED))
        say(f"{counted(names.total(), 'unread signal')}: {listed}{', ...' * (len(names) > _SIGNALS_NAMED)}")
