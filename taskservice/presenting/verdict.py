"""The answer of the overview and of `status` to one question: did everything that should have run, run?"""

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from ..api.views import QueueStatus, Status
from ..timing.times import to_timedelta
from .survey import BEHIND, JOBS_READ, Findings
from .wording import counted, duration

ALL_RAN = "Everything that should have run did"
# "failed" needs a person, "owed" may still succeed by itself, and "skipped" is only worth knowing.
Style = Literal["failed", "owed", "skipped"]
Kind = Literal[
    "problem",
    "unknown_upstream",
    "failed_slices",
    "failed_jobs",
    "corrupt_tasks",
    "late_slices",
    "owed_slices",
    "retrying_jobs",
    "overdue_jobs",
    "late_run",
    "queue_behind",
    "skipped_slices",
    "expired_jobs",
    "paused_tasks",
    "queue_paused",
    "queue_unserved",
    "no_node",
    "unchecked_jobs",
]


@dataclass(frozen=True)
class Finding:
    kind: Kind
    style: Style
    text: str
    subject: str = ""  # the task or the queue, if it is about one
    count: int = 1


@dataclass(frozen=True)
class Verdict:
    style: Literal["failed", "owed", "succeeded"]
    headline: str
    findings: list[Finding]

    def abridged(self, most_of_a_kind: int) -> list[Finding]:
        shown = []
        for _, group in groupby(self.findings, key=lambda finding: finding.kind):
            alike = list(group)
            shown += alike[:most_of_a_kind]
            if rest := alike[most_of_a_kind:]:
                shown.append(replace(rest[0], text=f"and {len(rest):,} more like that"))
        return shown


def verdict(status: Status, found: Findings, needs_node: bool = True) -> Verdict:
    unfinished = [*_problems(status), *_unfinished(status, found)]
    findings = [*unfinished, *_not_run(status, found), *_unserved(status, found, needs_node)]
    if not found.read_all_jobs:
        text = f"There are too many jobs to check each one for a failed attempt: {JOBS_READ} of a queue were checked"
        findings.append(Finding("unchecked_jobs", "skipped", text))
    if not status.health:
        return Verdict("failed", "Due work is not moving", findings)
    if failed := {finding.kind for finding in findings if finding.style == "failed"}:
        return Verdict("failed", "Some work is late" if failed == {"late_slices"} else "Some work has failed", findings)
    if unfinished:
        return Verdict("owed", "Some work has yet to run", findings)
    if found.skipped_lately or found.expired_jobs:
        return Verdict("owed", "Some work was skipped", findings)
    if any(finding.style == "owed" for finding in findings):
        return Verdict("owed", "Some work has no node" if status.nodes else "Nothing is running", findings)
    if found.skipped_slices and found.read_all_jobs:
        return Verdict("succeeded", "Everything that should have run in the last day did", findings)
    return Verdict("succeeded", "No work is out of attempts or behind" if findings else ALL_RAN, findings)


def _problems(status: Status) -> list[Finding]:
    stalls = [Finding("problem", "failed", text[:1].upper() + text[1:]) for text in status.health.problems]
    return stalls + [
        Finding("unknown_upstream", "failed", f"Task {id!r} is after {upstream!r}, which does not exist", id)
        for id, upstream in status.unknown_upstreams
    ]


def _unfinished(status: Status, found: Findings) -> list[Finding]:
    held = f", {status.held_slices:,} of them held" if status.held_slices else ""
    findings = _counts(
        ("failed_slices", "failed", status.failed_slices, "slice", "out of attempts"),
        ("failed_jobs", "failed", status.failed_jobs, "job", "out of attempts"),
        ("corrupt_tasks", "failed", status.corrupt, "task", "corrupt and set aside"),
        ("late_slices", "failed", status.late_slices, "slice", "past the deadline"),
        ("owed_slices", "owed", status.owed_slices, "slice", f"owed{held}"),
        ("retrying_jobs", "owed", found.retrying_jobs, "job", "being retried"),
        ("overdue_jobs", "owed", found.overdue_jobs, "job", "paused or waiting for other jobs"),
    )
    findings += [Finding("late_run", "owed", f"Task {id!r} is running late", id) for id in found.overdue_runs]
    return findings + [
        Finding("queue_behind", "owed", f"Queue {queue.name!r} is {duration(queue.lag)} behind", queue.name)
        for queue in status.queues
        if queue.lag >= to_timedelta(BEHIND) and status.health
    ]


def _not_run(status: Status, found: Findings) -> list[Finding]:
    style: Style = "owed" if found.skipped_lately else "skipped"
    when = "and not backfilled" if found.skipped_lately else "more than a day ago"
    more = "" if found.counted_all_skipped else "or more "
    return _counts(
        ("skipped_slices", style, found.skipped_slices, "slice", f"{more}skipped {when}"),
        ("expired_jobs", "owed", found.expired_jobs, "job", "expired in the last day"),
        ("paused_tasks", "skipped", found.paused_tasks, "task", "paused"),
    ) + [_pause_of(queue) for queue in status.queues if queue.paused]


def _pause_of(queue: QueueStatus) -> Finding:
    until = f" until {queue.paused_until:%Y-%m-%d %H:%M:%S} UTC" if queue.paused_until else ""
    return Finding("queue_paused", "skipped", f"Queue {queue.name!r} is paused{until}", queue.name)


def _unserved(status: Status, found: Findings, needs_node: bool) -> list[Finding]:
    findings = [
        Finding("queue_unserved", "owed", f"Queue {queue.name!r} has work waiting, and no node", queue.name)
        for queue in status.queues
        if not queue.nodes and (queue.lag or queue.name in found.queues_with_jobs)
    ]
    if needs_node and not status.nodes:
        findings.append(Finding("no_node", "owed", "No node is running, so nothing will start"))
    return findings


def _counts(*rows: tuple[Kind, Style, int, str, str]) -> list[Finding]:
    return [Finding(kind, style, f"{counted(n, noun)} {rest}", count=n) for kind, style, n, noun, rest in rows if n]
