"""The app's configuration."""

from typing import Any

from django.apps import AppConfig
from django.db import DEFAULT_DB_ALIAS
from django.db.models.signals import post_migrate
from django.tasks import task_backends

from ..service import TaskService
from .backend import Backend
from .options import read_options
from .services import watch_test_databases


class TaskServiceConfig(AppConfig):
    name = "taskservice.django"
    label = "taskservice"

    def ready(self) -> None:
        post_migrate.connect(_create_tables, sender=self)
        watch_test_databases()


def _create_tables(using: str, **_: Any) -> None:
    """First use would create them too, but on SQLite it would wait for the caller's own open transaction."""
    for backend in task_backends.all() if using == DEFAULT_DB_ALIAS else ():
        if isinstance(backend, Backend) and backend.options.get("create_schema", True):
            options = read_options(backend.options)
            if options.joins:
                with TaskService(options.url) as service:
                    service.ping()
