"""Choosing a store from a URL."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from ..timing.clock import Clock
from .migrations import SchemaMissing
from .protocols import Migration, Store

DEFAULT_URL = "sqlite:///taskservice.db"
_MAX_URL_LENGTH = 8192


def open_store(url: str | None, options: Mapping[str, object], clock: Clock, retention: int) -> Store:
    """Check the URL and options and return a store. Nothing connects yet. An option of None is not given."""
    if url is None:
        by_keywords = options.get("session") is not None or options.get("contact_points") is not None
        url = "cassandra://" if by_keywords else os.environ.get("TASKSERVICE_URL", "").strip() or DEFAULT_URL
    if not isinstance(url, str):
        raise TypeError(f"url must be a str, not {type(url).__name__}; pass a driver Session as session=")
    if len(url) > _MAX_URL_LENGTH:
        raise ValueError(f"the URL is longer than {_MAX_URL_LENGTH:,} characters")
    if any("\ud800" <= character <= "\udfff" for character in url):
        raise ValueError("the URL holds a lone surrogate, which is not Unicode text")
    scheme, separator, rest = url.removeprefix("\ufeff").strip().partition("://")
    if not separator:
        raise ValueError("the URL must start with cassandra://, sqlite:///, memory:// or a SQLAlchemy scheme")
    options = {name: value for name, value in options.items() if value is not None}
    # Each store's library is slow to import, so only the one in use is loaded.
    if scheme.lower() == "cassandra":
        from .cassandra import open_cassandra

        return open_cassandra(rest, options, clock, retention)
    from .sql import open_sql

    return open_sql(f"{scheme.lower()}://{rest}", options, clock, retention)


def abort_on_error(connection: object, write: Callable[[], Any]) -> Any:
    """Call `write`. If it raises, the transaction on the application's SQL connection can no longer commit."""
    from .sql import aborting

    return aborting.abort_on_error(connection, write)


def migrations_after(version: int, url: str | None, options: Mapping[str, object]) -> list[Migration]:
    """For sites that run the DDL themselves. This does not connect."""
    return open_store(url, options, Clock(), 0).migrations(version)


def stored_version(url: str | None, options: Mapping[str, object]) -> int:
    """The schema's version, or 0 if there is no schema. This changes nothing."""
    with closing(open_store(url, {**options, "create_schema": False}, Clock(), 0)) as store:
        try:
            return store.schema_version()
        except SchemaMissing:
            return 0
