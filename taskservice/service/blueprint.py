"""`Blueprint`: declarations that need no service yet."""

from functools import cache
from typing import Any
from weakref import ref

from reactivex import Observable

from ..api.task import Task
from ..engine.running import node_link
from ..engine.running.pool import running_context
from .components import Components
from .declarations import Declaration, Declarations
from .facade import TaskService
from .observables import Notifier, Single


class Blueprint(Declarations):
    """Jobs, handlers, queues and schedules, for a module that imports no service. Give it to `service.include`.

    It has each declaring method of a `TaskService`. Any number of services may include it, in turn or at once.
    `job.enqueue` uses the service that is running the current handler, or else the newest open one that included it.
    """

    _can_be_included = True

    def __init__(self) -> None:
        super().__init__()
        self._services: list[ref[Components]] = []
        # A service that refuses one of the other declarations must not be sent the jobs.
        self._add(self._note_service, is_last=True)

    def _note_service(self, parts: Components) -> None:
        self._services = [*map(ref, self._open_services()), ref(parts)]

    def _open_services(self) -> list[Components]:
        return [parts for service in self._services if (parts := service()) and not parts.connection.closed]

    def _apply(self, declaration: Declaration) -> None:
        """Only a service applies them."""

    def _enqueue(self, task: Task, **options: Any) -> Observable[Task | None]:
        if (link := node_link.current) is not None:
            return _enqueue_from_worker(link, task, options)
        if (context := running_context()) is None:
            if not (services := self._open_services()):
                raise RuntimeError(
                    f"job {task.handler!r} cannot be enqueued, because no open TaskService has included its blueprint: "
                    "call service.include(blueprint) first, and keep the service"
                )
            context = services[-1].context
        observable: Observable[Task | None] = context.enqueue(task, **options)
        return observable


def _enqueue_from_worker(link: node_link.NodeLink, task: Task, options: dict[str, Any]) -> Observable[Task | None]:
    """A worker process has no service. Its node stores the job, unless it belongs in the handler's own transaction."""
    if options.get("connection") is not None:
        return _service_at(link.store_url()).enqueue(task, **options)
    single: Single[Task | None] = Single(Notifier("callbacks"))
    single.settle(link.enqueue(task, options))
    return single


@cache
def _service_at(url: str) -> TaskService:
    return TaskService(url)
