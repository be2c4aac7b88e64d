"""The overview and the lists. Apart from totals and searches, what a page reads does not grow with the store."""

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ..api.checks import check_name
from ..api.views import Page, TaskState
from ..model.spans import FOREVER
from ..presenting.cached_read import CachedRead
from ..service import TaskService, operations
from ..service.reader import is_among
from ..timing.times import to_datetime, to_timedelta
from .finding import JOB_FILTERS, NARROWED, TaskSearch, job_filter, matches_elsewhere, page_with_rows
from .limits import Groups, busiest_groups, group_limits, limits
from .plot import plot
from .rendering import render
from .slices import Slices
from .summary import verdict
from .survey import Survey

# How long a page waits for totals over the whole store before it shows the last ones.
PATIENCE = 1.0
ROWS, COLUMNS = 20, 40
_JOBS_A_PAGE = 50
_QUEUES_CACHED = 32
_LONGEST_ID = 800


class Pages:
    def __init__(self, service: TaskService, slices: Slices) -> None:
        self._service = service
        self._slices = slices
        self._survey = CachedRead(Survey(service).take)
        self._oldest = CachedRead(operations(service).oldest_wakes)
        self._counts = CachedRead(service.counts)
        self._groups = lru_cache(_QUEUES_CACHED)(self._groups_of)

    def expire_totals(self) -> None:
        self._survey.expire()
        self._oldest.expire()
        self._counts.expire()
        self._groups.cache_clear()

    def overview(self, request: Request) -> Response:
        ops = operations(self._service)
        live, survey = self._service.tasks(page_size=ROWS), self._survey.get(PATIENCE)
        ranks = survey.value[1].ranks if survey else {}
        ids = heapq.nlargest(ROWS, ranks, key=ranks.__getitem__)
        records = ops.records(ids)
        states = _merged(ops.states([records[id] for id in ids if id in records]), live)
        rows = self._slices.rows(states[:ROWS], COLUMNS)
        activity = plot((report.stats for report in ops.reports()), ops.now())
        totals = answer = None
        if survey:
            status, findings = survey.value
            # The totals may be older than the grid, and must not contradict it.
            owed = max(status.owed_slices, sum(row.owed for row in rows))
            failed = max(status.failed_slices, sum(row.failed for row in rows))
            totals = replace(status, owed_slices=owed, failed_slices=failed)
            answer = verdict(totals, findings)
        more = bool(live.next) or len(states) > ROWS
        return render(
            request, "overview.html", status=survey, totals=totals, verdict=answer, rows=rows, more=more, plot=activity
        )

    def tasks(self, request: Request) -> Response:
        ops, query = operations(self._service), request.query_params
        which, typed, token = query.get("which", "live").strip().lower(), query.get("q", ""), query.get("page")
        text, now, listed = typed.strip(), ops.now(), "live" if which in NARROWED else which
        only = TaskSearch(None, None, None, text=text, which=which, now=now) if text or which in NARROWED else None
        listing = page_with_rows(lambda token: ops.tasks(listed, ROWS, token, only), token)
        states, elsewhere = listing.items, None
        stopped_early = only is not None and bool(listing.next) and len(listing) < ROWS
        if only and text and not token and len(typed.encode()) <= _LONGEST_ID:
            # The index finds these at once, however far the scan is from them.
            if stopped_early and which == "live":
                states = _merged(states, self._service.tasks(prefix=text, page_size=ROWS))
            if exact := ops.find(typed) or ops.find(text):
                if is_among(listed, exact, now) and only.matches_definition(exact):
                    states = _merged(ops.states([exact]), states)
                else:
                    elsewhere = exact
        rows = self._slices.rows(states, COLUMNS)
        others = matches_elsewhere(ops, only, bool(rows)) if only and text and not token else {}
        return render(
            request,
            "tasks.html",
            which=which,
            text=text,
            rows=rows,
            listing=listing,
            stopped_early=stopped_early,
            elsewhere=elsewhere,
            others=others,
        )

    def queues(self, request: Request) -> Response:
        ops = operations(self._service)
        store, now = ops.store, ops.now()
        settings, pauses = ops.queue_settings(), ops.queue_pauses()
        counts, oldest, reports = self._counts.get(PATIENCE), self._oldest.get(PATIENCE), ops.reports()
        details = {
            name: {
                "lag": to_timedelta(0 if wake is None else max(now - wake, 0)),
                "nodes": sum(name in r.queues for r in reports),
            }
            for name, wake in (oldest.value if oldest else {}).items()
        }
        used = {name: limits(store, name, stored, now) for name, stored in settings.items() if stored}
        return render(request, "queues.html", counts=counts, details=details, limits=used, pauses=pauses)

    def queue(self, request: Request) -> Response:
        ops, name = operations(self._service), check_name(request.query_params.get("name", ""), "queue")
        store, now = ops.store, ops.now()
        stored = ops.queue_settings()
        if name not in stored and name not in ops.queue_names():
            raise HTTPException(404)
        settings, pause = stored.get(name), ops.queue_pauses().get(name)
        counts, groups = self._counts.get(PATIENCE), self._groups(name).get(PATIENCE)
        return render(
            request,
            "queue.html",
            name=name,
            paused=pause is not None,
            until=to_datetime(pause.until) if pause and pause.until < FOREVER else None,
            counts=counts.value.get(name, {}) if counts else {},
            nodes=[report.node for report in ops.reports() if name in report.queues],
            limits=limits(store, name, settings, now) if settings else [],
            is_from_later_release=name in stored and settings is None,
            groups=groups,
            use_of=lambda group: group_limits(store, name, group, settings, now) if settings else [],
        )

    def jobs(self, request: Request) -> Response:
        ops, query = operations(self._service), request.query_params
        queue, status = query.get("queue", "").strip() or None, query.get("status", "waiting").strip().lower()
        filters = {name: query.get(name, "").strip() for name in JOB_FILTERS}
        listing: Page[TaskState]
        elsewhere = None
        try:
            only, error = job_filter(query), ""
        except ValueError as mistake:
            listing, error = Page([]), str(mistake)
        else:
            fetch = partial(ops.jobs, queue, status, _JOBS_A_PAGE, only=only if only.narrows else None)
            listing = page_with_rows(fetch, query.get("page"))
            if only.text and len(only.text.encode()) <= _LONGEST_ID and (exact := ops.find(only.text)):
                elsewhere = (
                    exact if not exact.is_job or exact.state != status or queue not in (None, exact.queue) else None
                )
        stopped_early = any(filters.values()) and bool(listing.next) and len(listing) < _JOBS_A_PAGE
        counts = None if any(filters.values()) else self._counts.get(PATIENCE)
        totals = Counter[str]()
        for name, of_queue in counts.value.items() if counts else ():
            totals.update(of_queue if queue in (None, name) else {})
        is_whole = not (listing.next or listing.previous)
        # The totals may be older than the list, and must not contradict it.
        totals[status] = len(listing) if is_whole else max(totals[status], len(listing) + 1)
        return render(
            request,
            "jobs.html",
            400 if error else 200,
            queue=queue,
            status=status,
            listing=listing,
            filters=filters,
            error=error,
            counts=counts,
            totals=totals,
            is_whole=is_whole,
            elsewhere=elsewhere,
            is_unknown_queue=queue is not None and not listing and queue not in ops.queue_names(),
            stopped_early=stopped_early,
        )

    def _groups_of(self, queue: str) -> CachedRead[Groups]:
        ops = operations(self._service)
        return CachedRead(lambda: busiest_groups(ops.store, queue, ops.now()))


def _merged(*groups: Iterable[TaskState]) -> list[TaskState]:
    return list({state.id: state for group in groups for state in group}.values())
