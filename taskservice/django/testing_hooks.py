"""Hooks into Django's test runner, which sends no signal for what a service needs to know."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any

from django.conf import UserSettingsHolder, global_settings, settings
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.base.creation import BaseDatabaseCreation
from django.db.backends.sqlite3.creation import DatabaseCreation as SqliteCreation


def is_testing() -> bool:
    """Whether `setup_test_environment` is in effect. Django's runner and pytest-django both call it."""
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


@cache
def real_database() -> object:
    """The default database's name at the first call, or None if a test runner may have changed it by then."""
    return None if is_testing() else connections.settings[DEFAULT_DB_ALIAS]["NAME"]


def is_on_real_database() -> bool:
    """Django makes a test database only once the tests are loaded, and only if one of them asks for it."""
    database = connections[DEFAULT_DB_ALIAS].settings_dict
    return bool(database["NAME"] == real_database() and database["NAME"] != database["TEST"]["NAME"])


def without_overrides() -> Any:
    """The settings beneath every `override_settings`. Those of `settings.configure()` lie directly on the defaults."""
    layer = settings._wrapped  # noqa: SLF001
    while isinstance(layer, UserSettingsHolder) and layer.default_settings is not global_settings:
        layer = layer.default_settings
    return layer


@cache
def mind_sqlite_logs() -> None:
    """Django copies and removes only a database's main file, and the store gives it a write-ahead log."""
    clone, destroy = SqliteCreation._clone_test_db, SqliteCreation._destroy_test_db  # noqa: SLF001

    @wraps(clone)
    def clone_whole(creation: Any, suffix: str, verbosity: int, keepdb: bool = False) -> None:
        if not creation.connection.is_in_memory_db():
            with creation.connection.cursor() as cursor:
                cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            target = creation.get_test_db_clone_settings(suffix)["NAME"]
            if not (keepdb and Path(target).exists()):
                _remove_log(target)  # SQLite would apply the log of an interrupted run to the new copy
        clone(creation, suffix, verbosity, keepdb)

    @wraps(destroy)
    def destroy_whole(creation: Any, test_database_name: str, verbosity: int) -> None:
        destroy(creation, test_database_name, verbosity)
        if test_database_name and not creation.is_in_memory_db(test_database_name):
            _remove_log(test_database_name)

    SqliteCreation._clone_test_db, SqliteCreation._destroy_test_db = clone_whole, destroy_whole  # noqa: SLF001


def _remove_log(database: str) -> None:
    for ending in ("wal", "shm"):
        Path(f"{database}-{ending}").unlink(missing_ok=True)


@cache
def before_dropping_databases(callback: Callable[[], None]) -> None:
    """Have `callback` called before a test database is dropped or copied."""

    def preceded(method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            callback()
            return method(*args, **kwargs)

        return call

    for name in ("destroy_test_db", "clone_test_db"):
        setattr(BaseDatabaseCreation, name, preceded(getattr(BaseDatabaseCreation, name)))


def after_each_test(callback: Callable[[bool], None]) -> None:
    """If tests are loaded, have `callback` called after each, with whether Django flushes the default database."""
    if "django.test.testcases" in sys.modules:
        _wrap_teardown(callback)


@cache
def _wrap_teardown(callback: Callable[[bool], None]) -> None:
    from django.test import SimpleTestCase, TestCase, TransactionTestCase

    teardown = SimpleTestCase._post_teardown  # noqa: SLF001 (every kind of test case calls it, after its cleanups)

    @wraps(teardown)
    def call(test: Any) -> None:
        teardown(test)
        flushes = isinstance(test, TransactionTestCase) and not isinstance(test, TestCase)
        callback(flushes and DEFAULT_DB_ALIAS in test.databases)

    SimpleTestCase._post_teardown = call  # noqa: SLF001
