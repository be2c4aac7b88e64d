"""One `TaskService` for each backend in a process. Django makes a backend object for each thread and request."""

import os
import threading

from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections
from django.tasks.backends.base import BaseTaskBackend

from ..api.checks import MAX_NAME_LENGTH
from ..service import TaskService, operations
from . import catalog, testing_hooks
from .options import Options, read_options
from .running import fresh_connections, run_task

_SHUTDOWN_TIMEOUT = 10


class Binding:
    """A service, the options that it was made with, and how much of the catalog it has been given."""

    def __init__(self, alias: str, options: Options) -> None:
        self.alias = alias
        self.options = options
        self.database = _database_name()
        self.service = TaskService(options.url, **options.keywords)
        self.service.around(fresh_connections)
        if options.is_for_tests:
            # A worker process would load the real settings, and so reach the real database, store and mail server.
            operations(self.service).keep_to_threads()
        self._tasks = self._steps = 0

    def catch_up(self, queues: set[str]) -> None:
        ops = operations(self.service)
        while self._steps < len(catalog.steps):
            alias, step = catalog.steps[self._steps]
            self._steps += 1  # first, as the step may itself ask for the service
            if alias == self.alias:
                step(self.service)
        if self._tasks < len(catalog.tasks):
            tasks = dict(catalog.tasks)
            for name, task in tasks.items():
                if task.backend == self.alias:
                    self.service.handler(name)(run_task)
                elif (
                    name == task.module_path and len(sent := catalog.handler_name(task, self.alias)) <= MAX_NAME_LENGTH
                ):
                    self.service.handler(sent)(run_task)
            ops.know_queues(task.queue_name for task in tasks.values() if task.backend == self.alias)
            self._tasks = len(tasks)
        ops.know_queues(queues)


_bindings: dict[str, Binding] = {}
_lock = threading.RLock()


def binding_for(backend: BaseTaskBackend) -> Binding:
    alias = backend.alias
    watch_test_databases()
    testing_hooks.after_each_test(_clear_test_stores)
    catalog.discover()
    try:
        options = read_options(backend.options)
        binding, outdated = _bind(alias, options)
    except (TypeError, ValueError) as error:
        raise ImproperlyConfigured(f'TASKS["{alias}"]: {error}') from None
    if outdated:  # outside the lock, which its runs may need
        outdated.service.shutdown(_SHUTDOWN_TIMEOUT)
    with _lock:
        try:
            binding.catch_up(backend.queues)
        except BaseException:
            _bindings.pop(alias, None)  # or the next call would get a service that is half set up
            raise
    return binding


def watch_test_databases() -> None:
    testing_hooks.real_database()  # The first call notes it.
    testing_hooks.before_dropping_databases(_shut_down_services)
    testing_hooks.mind_sqlite_logs()


def _bind(alias: str, options: Options) -> tuple[Binding, Binding | None]:
    """The binding for these options, and the one that it replaces."""
    with _lock:
        found = _bindings.get(alias)
        if found and found.options == options and not operations(found.service).is_closed:
            return found, None
        _bindings[alias] = Binding(alias, options)
        return _bindings[alias], found


def _shut_down_services() -> None:
    """PostgreSQL will not drop or copy a database that a service is connected to."""
    for binding in list(_bindings.values()):
        binding.service.shutdown(_SHUTDOWN_TIMEOUT)


def _clear_test_stores(database_is_flushed: bool) -> None:
    """Any other store may be a real one, and so may the database that a service was made for before the tests."""
    for binding in list(_bindings.values()):
        in_flushed_database = database_is_flushed and binding.options.joins and binding.database == _database_name()
        in_memory = binding.options.url.startswith("memory://")
        if (in_flushed_database or in_memory) and not operations(binding.service).is_closed:
            binding.service.clear()


def _database_name() -> object:
    return connections[DEFAULT_DB_ALIAS].settings_dict["NAME"]


def _replace_lock() -> None:
    """Another thread may have held it at the fork."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_replace_lock)
