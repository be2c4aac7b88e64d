"""A worker process's way to its node's service."""

from typing import Any, Protocol

from ...api.task import Task


class NodeLink(Protocol):
    def enqueue(self, task: Task, options: dict[str, Any]) -> Task | None:
        """It waits until the node has stored the job."""

    def store_url(self) -> str:
        """Raises `ValueError` if the store cannot share a transaction."""


current: NodeLink | None = None  # set in a worker process, for the length of a call
