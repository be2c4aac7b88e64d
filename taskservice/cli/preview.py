"""`cron`: what an expression means, and when it comes next."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from ..timing.cron import Cron
from ..timing.parsing import parse_time
from ..timing.zones import zone
from .connecting import Json
from .documents import print_json
from .terminal import say, table, warn
from .wording import moment


def cron(
    expression: Annotated[list[str], typer.Argument(metavar="EXPRESSION", help="In quotes: '30 9 * * mon-fri'.")],
    tz: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Paris, +05:30 or local.")] = "UTC",
    count: Annotated[int, typer.Option("--count", "-n", min=1, max=1000, metavar="N", help="How many times.")] = 5,
    after: Annotated[str, typer.Option(metavar="TIME", help="Look from here.")] = "now",
    dialect: Annotated[
        str | None, typer.Option("--from", metavar="DIALECT", help="Convert it from quartz, spring, aws or celery.")
    ] = None,
    json: Json = False,
) -> None:
    """Preview a cron expression: in words, with its next times in a zone."""
    try:
        text = " ".join(expression)
        parsed = Cron(text if dialect is None else Cron.convert(text, dialect), tz)
    except ValueError as error:
        hint = "\nPut the expression in quotes, or the shell turns * into file names." if len(expression) > 1 else ""
        raise ValueError(f"{error}{hint}") from None
    if warning := parsed.warning:
        warn(warning)
    times = [parse_time(after, datetime.now(UTC), parsed.tz, name="--after", ahead=True)]
    while len(times) <= count and (following := parsed.next_after(times[-1])):
        times.append(following)
    local = [time.astimezone(zone(parsed.tz)) for time in times[1:]]
    if json:
        upcoming = [time.isoformat() for time in local]
        print_json({"expression": parsed.expr, "tz": parsed.tz, "description": parsed.describe(), "next": upcoming})
        return
    if dialect is not None:
        say(f"Write it as: {parsed.expr}")
    say(f"{parsed.describe()} ({parsed.tz})", "bold")
    table((), [(f"{time:%a} {time.isoformat(' ')}", moment(time)) for time in local])
    if len(local) < count:
        say(f"It never matches after {moment(times[-1])}.")
