"""Cron expressions of Quartz, Spring, AWS and Celery: converting them, and telling when one may be theirs."""

import re
from contextlib import suppress

from ..errors import did_you_mean
from .cron_fields import ANY, MACROS, CronFields
from .cron_syntax import DAY, DAY_NAMES, LAST, MONTH_NAMES, WEEKDAY, Field, NthWeekday, Term, parse_field, values_of
from .cron_words import describe

DIALECTS = {"quartz": "Quartz", "spring": "Spring", "aws": "AWS", "celery": "Celery"}

_QUARTZ_WEEKDAY = Field("day-of-week", range(1, 8), "1-7 from Sunday, sun-sat, 6L or mon#2", DAY_NAMES, cycle=7)
_CELERY_DAY = Field("day-of-month", DAY.values, "1-31")
_CELERY_WEEKDAY = Field("day-of-week", range(7), "0-6 from Sunday, or sun-sat", DAY_NAMES)
# Celery reads only the first three letters of a name.
_LONG_NAME = re.compile(rf"\b({'|'.join(DAY_NAMES + MONTH_NAMES)})[a-z]+", re.IGNORECASE)
_JENKINS_HASH = re.compile(r"(^|[ ,])h($|[ ,/(])")


def convert(expr: str, dialect: str) -> str:
    """Our expression for the same times as a lower-case one of that dialect."""
    if dialect not in DIALECTS:
        raise ValueError(f"unknown cron dialect {dialect[:40]!r}; {did_you_mean(dialect, DIALECTS)}")
    try:
        if dialect == "spring" and expr in MACROS:
            return expr
        readers = {"quartz": _from_quartz, "spring": _from_spring, "aws": _from_aws, "celery": _from_celery}
        fields = readers[dialect](expr)
        if fields[6] == "*":
            fields = fields[1:6] if fields[0] == "0" else fields[:6]
        converted = " ".join(fields)
        CronFields(converted)
    except ValueError as error:
        raise ValueError(f"{DIALECTS[dialect]} cron expression {expr!r}: {error}") from None
    return converted


def ambiguity(expr: str, fields: CronFields) -> str | None:
    """A warning, if an expression that we accept means other days in a scheduler that accepts it too."""
    texts = expr.split()
    if len(texts) < 6 or texts[5].startswith("+"):
        return None
    # Quartz needs a "?" in one day field, and Spring has no year field.
    for dialect, possible in (("quartz", texts[3] == "?"), ("spring", len(texts) == 6)):
        with suppress(ValueError):
            if possible and not fields.has_same_days(theirs := CronFields(converted := convert(expr, dialect))):
                remedy = "write the days by name" if dialect == "quartz" else "add * as a year field"
                return (
                    f'The cron expression {expr!r} is read as "{describe(fields)}". In {DIALECTS[dialect]} it means '
                    f'"{describe(theirs)}": for that, write {converted!r}. To keep this reading and silence the '
                    f"warning, {remedy}."
                )
    return None


def advice(expr: str) -> str:
    """The end of the error for an expression that we refuse: where it may come from, and what to write instead."""
    if _JENKINS_HASH.search(expr):
        return ". Jenkins's H is not supported: write a fixed time, and spread the load with jitter"
    if expr.startswith("rate("):
        return ". For an AWS rate, use an interval"
    texts = expr.split()
    aws = expr.startswith("cron(") or (len(texts) == 6 and ("?" in (texts[2], texts[4]) or texts[5][:4].isdigit()))
    celery = ", " in expr or any(len(name[0]) > 4 for name in _LONG_NAME.finditer(expr))
    for dialect, likely in (("aws", aws), ("quartz", "?" in texts[3:6:2]), ("celery", celery), ("spring", True)):
        with suppress(ValueError):
            if likely:
                return (
                    f". It looks like {DIALECTS[dialect]} cron: Cron.convert(expr, {dialect!r}) and "
                    f"`taskservice cron --from {dialect}` turn it into {convert(expr, dialect)!r}"
                )
    return ""


def _from_aws(expr: str) -> list[str]:
    if expr.startswith("rate("):
        raise ValueError("a rate is not a cron schedule; use an interval")
    wrapped = re.fullmatch(r"cron ?\((.*)\)", expr)
    texts = (wrapped[1] if wrapped else expr).split()
    if len(texts) != 6:
        raise ValueError(f"expected 6 fields (minute hour day-of-month month day-of-week year), got {len(texts)}")
    return _from_quartz(" ".join(["0", *texts]))


def _from_celery(expr: str) -> list[str]:
    """The fields are in the order of `crontab.from_string`, which is not that of `crontab`'s own arguments."""
    texts = _LONG_NAME.sub(r"\1", re.sub(" ?, ?", ",", expr)).split()
    if len(texts) != 5:
        raise ValueError(f"expected 5 fields (minute hour day_of_month month_of_year day_of_week), got {len(texts)}")
    if any(re.search(r"(^|,)\w+/", text) for text in texts):
        raise ValueError("a step needs * or a range before it, as in 5-59/20")
    minute, hour, day, month, weekday = texts
    parse_field(_CELERY_DAY, day)  # Celery has no L, W or ?
    if weekday != "*":
        terms = parse_field(_CELERY_WEEKDAY, weekday)
        day, weekday = (day, _by_name(terms, 0)) if day == "*" else _on_both_days(day, terms)
    return ["0", minute, hour, day, month, weekday, "*"]


def _from_quartz(expr: str) -> list[str]:
    texts = expr.split()
    if len(texts) not in (6, 7):
        raise ValueError(f"expected 6 fields with seconds first, or 7 with a year last, got {len(texts)}")
    # "/15" starts at the field's least value.
    starts = "0", "0", "0", "1", "1", "1", "*"
    texts = [re.sub(r"(^|,)/", rf"\g<1>{start}/", text) for start, text in zip(starts, [*texts, "*"], strict=False)]
    day, month, weekday = texts[3:6]
    if day not in ANY and weekday not in ANY:
        raise ValueError("one of day-of-month and day-of-week must be ?")
    if re.search(r"[a-z]/", f"{month} {weekday}"):
        raise ValueError("a step after a name does not mean the same in every version; list the values instead")
    texts[3] = "*" if day in ANY else day
    # On its own, L is the last day of the week.
    texts[5] = "*" if weekday in ANY else _by_name(parse_field(_QUARTZ_WEEKDAY, "7" if weekday == "l" else weekday), 1)
    return texts


def _from_spring(expr: str) -> list[str]:
    texts = expr.split()
    if len(texts) != 6:
        raise ValueError(f"expected 6 fields with seconds first, got {len(texts)}")
    day, weekday = ("*" if text in ANY else text for text in (texts[3], texts[5]))
    if re.search(r"(2[89]|3[01])w", day):
        raise ValueError("Spring's W can leave the month after day 27, and ours cannot; use LW or an earlier day")
    if weekday != "*":
        # Spring's week runs from Monday (1) to Sunday (7), except that Sunday is 0 where a range starts.
        numbered = re.sub(r"(^|,)7-", r"\g<1>0-", weekday.replace("sun", "7")).replace("*", "1-7")
        terms = parse_field(WEEKDAY, numbered)
        weekday = _by_name(terms, 0)
        if day != "*":
            day, weekday = _on_both_days(day, terms)
    return [*texts[:3], day, texts[4], weekday, "*"]


def _on_both_days(day: str, weekday_terms: list[Term]) -> tuple[str, str]:
    """Day fields that must both match. Whole weeks of the month become `mon#1`, which every release can read."""
    day_terms = parse_field(DAY, day)
    days = values_of(day_terms)
    weeks = sorted({(number + 6) // 7 for number in days})
    whole_weeks = days == tuple(number for number in DAY.values if (number + 6) // 7 in weeks)
    if not whole_weeks or any(term.rule for term in day_terms + weekday_terms):
        return day, f"+{_by_name(weekday_terms, 0)}"
    if len(weeks) == 5:
        return "*", _by_name(weekday_terms, 0)
    weekdays = sorted({number % 7 for number in values_of(weekday_terms)})
    return "*", ",".join(f"{DAY_NAMES[weekday].lower()}#{week}" for week in weeks for weekday in weekdays)


def _by_name(terms: list[Term], sunday: int) -> str:
    """A day-of-week field in names, which mean the same in every dialect. `sunday` is its number in the terms."""
    names = [name.lower() for name in DAY_NAMES]
    days = sorted({(number - sunday) % 7 for number in values_of(terms)})
    parts = [names[day] for day in days]
    if len(days) > 2 and days[-1] - days[0] == len(days) - 1:
        parts = [f"{parts[0]}-{parts[-1]}"]
    for rule in (term.rule for term in terms if isinstance(term.rule, NthWeekday)):
        parts.append(names[rule.weekday] + ("l" if rule.nth == LAST else f"#{rule.nth}"))
    return ",".join(parts)
