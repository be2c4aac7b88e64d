"""Values in words. Times are shown in a form that commands read back."""

from datetime import UTC, datetime, timedelta

from ..api.retry import Retry, backoff_of
from ..api.task import Task
from ..model import tracebacks
from ..presenting.wording import compact_duration, counted
from ..timing.times import to_timedelta

_SUMMARY_LENGTH = 200


def moment(time: datetime | None) -> str:
    return "-" if time is None else time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def length(duration: timedelta | None) -> str:
    return "-" if duration is None else compact_duration(duration)


def slice_range(first: datetime, last: datetime, count: int | None) -> str:
    return moment(first) if first == last else f"{moment(first)} to {moment(last)} ({counted(count, 'slice')})"


def cut(text: str) -> str:
    return text if len(text) <= _SUMMARY_LENGTH else f"{text[:_SUMMARY_LENGTH]}..."


def error_summary(error: str | None) -> str:
    return cut(tracebacks.summary(error or ""))


def retry_policy(retry: Retry) -> str:
    policy = backoff_of(retry)
    wait, cap = length(to_timedelta(policy.wait)), length(to_timedelta(policy.cap))
    return f"{counted(policy.times, 'time')}; the wait starts at {wait} and grows {policy.factor:g}-fold up to {cap}"


def schedule_of(task: Task) -> str:
    if task.interval:
        return f"every {length(task.interval)}"
    return f"{task.cron} ({task.tz})" if task.cron else "once"
