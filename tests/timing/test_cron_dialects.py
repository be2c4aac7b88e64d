"""Syntax from other schedulers, and converting theirs to ours."""

import logging
from datetime import UTC, datetime, timedelta

import pytest

import taskservice
from taskservice import Task, TaskService
from taskservice.api import cron as public
from taskservice.model.schedule import Schedule
from taskservice.timing.cron import Cron


def matches(expr, count):
    cron, times = Cron(expr), [datetime(2025, 1, 1, tzinfo=UTC) - timedelta(seconds=1)]
    while len(times) <= count:
        times.append(cron.next_after(times[-1]))
    assert [cron.previous_before(time) for time in times[2:]] == times[1:-1]
    return times[1:]


@pytest.mark.parametrize(
    ("days", "dates", "words"),
    [
        ("15W * *", "01-15 02-14 03-14 04-15 05-15 06-16", "on the weekday nearest the 15th day of the month"),
        ("1W 2,6 *", "02-03 06-02", "on the weekday nearest the 1st day of the month in February and June"),
        ("31W * *", "01-31 03-31 05-30 07-31 08-29", "on the weekday nearest the 31st day of the month"),
        ("L-2 * *", "01-29 02-26 03-29 04-28", "on the 3rd to last day of the month"),
        ("L-30 * *", "01-01 03-01 05-01", "on the 31st to last day of the month"),
        ("L-2W * *", "01-29 02-26 03-28", "on the weekday nearest the 3rd to last day of the month"),
        ("L-2 * 5L", "01-29 01-31", "on the 3rd to last day of the month and on the last Friday of the month"),
        ("13 * +fri", "06-13 02-13 03-13", "on the 13th day of the month if that falls on Friday"),
        ("* * sat-mon", "01-04 01-05 01-06 01-11", "on Saturday, Sunday, and Monday"),
        ("* * fri-tue/2", "01-03 01-05 01-07 01-10", "on Friday, Sunday, and Tuesday"),
        ("1 dec-feb *", "01-01 02-01 12-01", "on the first day of December, January, and February"),
        ("31-1 * *", "01-01 01-31 02-01 03-01", "on the 31st and the first day of month"),
    ],
)
def test_days(days, dates, words):
    expr = f"0 9 {days}"
    assert [f"{time:%m-%d}" for time in matches(expr, len(dates.split()))] == dates.split()
    assert Cron(expr).describe() == f"At 09:00 {words}"


def test_hours_wrap():
    assert [time.hour for time in matches("0 22-6 * * *", 10)] == [0, 1, 2, 3, 4, 5, 6, 22, 23, 0]
    assert [time.hour for time in matches("0 22-6/3 * * *", 4)] == [1, 4, 22, 1]


@pytest.mark.parametrize(
    ("dialect", "theirs", "ours"),
    [
        ("celery", "0 9 1-7 * tue", "0 9 * * tue#1"),
        ("celery", "0, 15, 30 * * * *", "0,15,30 * * * *"),
        ("celery", "0 9 13 * Friday", "0 9 13 * +fri"),
        ("celery", "*/15 22-2 */2 january-march */2", "*/15 22-2 */2 jan-mar +sun,tue,thu,sat"),
        ("celery", "0 0 * * fri-mon/2", "0 0 * * sun,fri"),
        ("quartz", "0 10 10 ? * 2-6", "10 10 * * mon-fri"),
        (" Quartz", "30  15 10 ? * 6L 2030-2035", "30 15 10 * * fril 2030-2035"),
        ("quartz", "0 15 10 ? * 1#3", "15 10 * * sun#3"),
        ("quartz", "0 0 0 ? * L", "0 0 * * sat"),
        ("quartz", "0 0 0 ? * 6-2", "0 0 * * sun,mon,fri,sat"),
        ("quartz", "0 0 0 ? * 2/2", "0 0 * * mon,wed,fri"),
        ("quartz", "5 /15 22-6 L-2 * ? *", "5 0/15 22-6 l-2 * *"),
        ("spring", "0 0 9 1-7 * MON", "0 9 * * mon#1"),
        ("spring", "0 0 9 1-7,15-21 * 0", "0 9 * * sun#1,sun#3"),
        ("spring", "1 0 9 13 * 5", "1 0 9 13 * +fri"),
        ("spring", "0 0 9 */2 * MON-FRI", "0 9 */2 * +mon-fri"),
        ("spring", "0 0 9 ? * */2", "0 9 * * sun,mon,wed,fri"),
        ("spring", "0 0 9 * * SUN-TUE", "0 9 * * sun-tue"),
        ("spring", "0 0 9 * * 5L", "0 9 * * fril"),
        ("spring", "@Weekly", "@weekly"),
        ("aws", "0 8 ? * MON-FRI *", "0 8 * * mon-fri"),
        ("aws", "cron(0/10 20-2 ? * 3#2 2031)", "0 0/10 20-2 * * tue#2 2031"),
        ("aws", "0 9 3W * ? *", "0 9 3w * *"),
    ],
)
def test_convert(dialect, theirs, ours):
    assert Cron.convert(theirs, dialect) == ours
    assert Cron(ours).warning is None


@pytest.mark.parametrize(
    ("dialect", "expr", "cause"),
    [
        ("quarz", "* * * * * ?", "did you mean 'quartz'"),
        ("celery", "0 0 9 * * 1", "expected 5 fields"),
        ("celery", "0 9 * * 7", "0-6 from Sunday"),
        ("celery", "0 9 L * *", "use 1-31"),
        ("celery", "5/20 * * * *", "a step needs"),
        ("quartz", "0 9 * * 1", "expected 6 fields"),
        ("quartz", "0 0 9 ? * 0", "1-7 from Sunday"),
        ("quartz", "0 0 9 1 * 2", "must be ?"),
        ("quartz", "0 0 9 ? * MON/2", "list the values"),
        ("spring", "0 0 9 31W * *", "can leave the month"),
        ("spring", "0 0 9 1 * MON#2", "never occurs on day-of-week"),
        ("aws", "rate(5 minutes)", "use an interval"),
        ("aws", "0 25 * * ? *", "AWS cron expression .* bad hour field"),
    ],
)
def test_what_cannot_be_converted(dialect, expr, cause):
    with pytest.raises(ValueError, match=cause):
        Cron.convert(expr, dialect)


@pytest.mark.parametrize(
    ("expr", "advice"),
    [
        ("0 8 ? * MON-FRI *", r"looks like AWS .* '0 8 \* \* mon-fri'"),
        ("cron(0 12 * * ? *)", "looks like AWS"),
        ("0 0 0 ? * L", "looks like Quartz"),
        ("H/15 * * * *", "Jenkins.*jitter"),
        ("0 H(0-7) * * *", "Jenkins.*jitter"),
        ("rate(1 hour)", "use an interval"),
        ("0 25 * * thu", "use 0-23$"),
    ],
)
def test_a_refusal_names_the_likely_dialect(expr, advice):
    with pytest.raises(ValueError, match=advice):
        Cron(expr)


@pytest.mark.parametrize(
    ("expr", "warning"),
    [
        ("0 10 10 ? * 2-6", 'Tuesday through Saturday". In Quartz it means "At 10:10 on Monday through Friday"'),
        ("0 0 9 ? * 6#3 2030", "In Quartz"),
        ("0 0 9 1-7 * MON", 'In Spring it means "At 09:00 on the first Monday of the month"'),
        ("0 0 9 ? * */2", "In Spring"),
    ],
)
def test_ambiguous_expressions(expr, warning):
    assert warning in Cron(expr).warning


@pytest.mark.parametrize(
    "expr", ["0 9 1-7 * 1", "0 9 ? * 2-6", "0 0 9 * * 1-5", "0 0 9 ? * mon-fri", "0 0 9 ? * 1-7", "0 0 9 1-7 * mon *"]
)
def test_plain_expressions(expr):
    assert Cron(expr).warning is None


def test_the_author_is_warned_once_and_a_reader_never(caplog):
    public._warn_once.cache_clear()
    with caplog.at_level(logging.WARNING, "taskservice"), TaskService("memory://") as service:
        Schedule(cron="0 0 9 ? * 2").after(0)
        service.weekly_on("mon", "09:00:30", id="weekly")(print)
        service.monthly_on("last", "09:00:30", id="monthly")(print)
        assert caplog.messages == []
        service.cron("0 0 9 ? * 2", id="declared")(print)
        Task("again", cron="0 0 9 ? * 2")
        taskservice.Cron("0 0 9 ? * 3")
    assert caplog.messages == [Cron("0 0 9 ? * 2").warning, Cron("0 0 9 ? * 3").warning]


@pytest.mark.parametrize(("expr", "ours"), [("0, 15, 30 * * * *", "0,15,30"), ("0 9 1-7 * tuesday", "tue#1")])
def test_a_refused_celery_expression_comes_with_its_conversion(expr, ours):
    with pytest.raises(ValueError, match=f"It looks like Celery cron.*{ours}"):
        Cron(expr)
