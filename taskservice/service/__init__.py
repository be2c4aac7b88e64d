"""`TaskService`, a facade over a registry, a client, a reader, an admin, a monitor and a node runner."""

from .blueprint import Blueprint
from .facade import TaskService, components, operations
from .operations import Operations

__all__ = ["Blueprint", "Operations", "TaskService", "components", "operations"]
