"""The demo's last part: an hour that waits for its minutes. It runs in memory, so that an hour takes no time."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from .. import Fail, Run, TaskService
from ..testing import ManualClock

_HOUR = timedelta(hours=1)
_BAD_MINUTE = 42


def show_pipeline(say: Callable[[str, str], None]) -> bool:
    """Returns whether the hour was held, and then added up all its minutes."""
    start = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - _HOUR
    clock, is_source_down = ManualClock(start), True
    minutes_done: set[datetime] = set()
    minutes_found: list[int] = []
    was_disabled = logging.root.manager.disable
    logging.disable()  # the failure is told below
    try:
        with TaskService("memory://", clock=clock) as service:

            @service.every(60)
            def minutes(run: Run) -> None:
                if is_source_down and run.time_slice.minute == _BAD_MINUTE:
                    raise Fail("the source is down")
                minutes_done.add(run.time_slice)

            @service.every(_HOUR, after=["minutes"])
            def hours(run: Run) -> None:
                minutes_found.append(len(minutes_done))

            say("", "")
            say("A pipeline: 'hours' is after 'minutes'. In memory, on a clock that skips ahead", "bold")
            service.tick()
            for _ in range(60):
                clock.advance(timedelta(minutes=1))
                service.tick()
            if minutes_found:
                return False
            say(
                f"  HELD: {len(minutes_done)} of the hour's 60 minutes have succeeded. explain('hours') says:", "yellow"
            )
            for line in str(service.explain("hours")).splitlines():
                say(f"    {line}", "")
            is_source_down = False
            service.retry("minutes")
            service.tick()
    finally:
        logging.disable(was_disabled)
    for found in minutes_found:
        say(f"  RELEASED by retry('minutes'): the hour ran, and found {found} of 60 minutes", "bold green")
    return minutes_found == [60]
