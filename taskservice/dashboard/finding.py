"""Searching tasks and filtering jobs. No index has what they match, so both scan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ..api.views import Page, TaskState
from ..model.record import Record
from ..repository.filters import Filter, checked_filter
from ..service import Operations
from ..service.accounts import Account

JOB_FILTERS = ("q", "handler", "group", "error")
_NAMED_ELSEWHERE = 3
# Tabs that narrow the live tasks, and have no listing of their own.
NARROWED: dict[str, Callable[[Record, int], object]] = {
    "late": lambda record, now: Account(record, now).late,
    "paused": lambda record, _: record.paused,
}


@dataclass(frozen=True, kw_only=True)
class TaskSearch(Filter):
    text: str
    which: str
    now: int

    def matches_definition(self, record: Record) -> bool:
        fields = record.id, record.handler, record.queue, record.definition.group or ""
        return any(self.text.casefold() in field.casefold() for field in fields) and (
            self.which not in NARROWED or bool(NARROWED[self.which](record, self.now))
        )


@dataclass(frozen=True, kw_only=True)
class JobFilter(Filter):
    """It never matches a recurring task, so a button among jobs leaves failed slices alone."""

    text: str

    @property
    def narrows(self) -> bool:
        return bool(self.text or self.handler or self.group or self.error)

    def matches_definition(self, record: Record) -> bool:
        return record.is_job and self.text.casefold() in record.id.casefold() and super().matches_definition(record)


def job_filter(query: Mapping[str, str]) -> JobFilter:
    text, handler, group, error = (query.get(name, "").strip() for name in JOB_FILTERS)
    only = checked_filter(handler or None, group or None, error or None) or Filter(None, None, None)
    return JobFilter(only.handler, only.group, only.error, text=text)


def matches_elsewhere(ops: Operations, search: TaskSearch, has_rows: bool) -> dict[str, Page[TaskState]]:
    """The first matches under Live and Ended. Live always looks in Ended, and other tabs if they have no rows."""
    if has_rows and search.which != "live":
        return {}
    tabs = (which for which in ("live", "ended") if which != search.which)
    found = {which: ops.tasks(which, _NAMED_ELSEWHERE, None, replace(search, which=which)) for which in tabs}
    return {which: page for which, page in found.items() if page.items}


def page_with_rows(fetch: Callable[[str | None], Page[TaskState]], token: str | None) -> Page[TaskState]:
    """The page that `token` leads to or, if its rows have gone, the nearest that has some."""
    page = fetch(token)
    if not page and token and bool(page.previous) != bool(page.next):
        nearest = fetch(page.previous or page.next)
        if nearest or not (nearest.previous and nearest.next):
            return Page(nearest.items, nearest.next if page.next else None, nearest.previous if page.previous else None)
    return page
