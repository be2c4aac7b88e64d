"""The verdict as the overview shows it: each finding is a link."""

from dataclasses import dataclass

from ..api.views import Status
from ..presenting import verdict as shared
from ..presenting.survey import Findings
from .rendering import address

_MOST_OF_A_KIND = 3
_ADDRESSES: dict[shared.Kind, str] = {
    "problem": "queues",
    "failed_slices": address("tasks", which="owing"),
    "failed_jobs": address("jobs", status="failed"),
    "corrupt_tasks": address("tasks", which="corrupt"),
    "late_slices": address("tasks", which="late"),
    "owed_slices": address("tasks", which="owing"),
    "retrying_jobs": "jobs",
    "overdue_jobs": "jobs",
    "skipped_slices": address("tasks", which="skipped"),
    "expired_jobs": address("jobs", status="cancelled"),
    "paused_tasks": address("tasks", which="paused"),
    "no_node": "nodes",
    "unchecked_jobs": "jobs",
}


@dataclass(frozen=True)
class Summary:
    style: str
    headline: str
    links: list[tuple[str, str]]  # text and address


def verdict(status: Status, found: Findings) -> Summary:
    answer = shared.verdict(status, found)
    links = [(finding.text, _address(finding)) for finding in answer.abridged(_MOST_OF_A_KIND)]
    return Summary(answer.style, answer.headline, links)


def _address(finding: shared.Finding) -> str:
    if finding.kind.startswith("queue_"):
        return address("queue", name=finding.subject)
    return address("task", id=finding.subject) if finding.subject else _ADDRESSES[finding.kind]
