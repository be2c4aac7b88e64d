"""A distributed time-slice task service."""

from .cron import Cron
from .errors import LeaseLost, SchemaError, ServiceClosed, StoreError, TaskServiceError, UnknownTask
from .events import Event
from .retry import Retry
from .run import Fail, Run, Snooze, Window
from .service import TaskService
from .task import Task
from .views import Health, HistoryEntry, LeaseInfo, NodeInfo, Page, QueueStatus, SliceRange, Status, TaskState

__all__ = [
    "Cron",
    "Event",
    "Fail",
    "Health",
    "HistoryEntry",
    "LeaseInfo",
    "LeaseLost",
    "NodeInfo",
    "Page",
    "QueueStatus",
    "Retry",
    "Run",
    "SchemaError",
    "ServiceClosed",
    "SliceRange",
    "Snooze",
    "Status",
    "StoreError",
    "Task",
    "TaskService",
    "TaskServiceError",
    "TaskState",
    "UnknownTask",
    "Window",
]
