"""Fitting Django's connection pools and a node's workers to each other. A task holds its connection until it ends."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections

_runs: set[int] = set()  # those in progress in this process


def stated_limit(alias: str = DEFAULT_DB_ALIAS) -> int | None:
    """The `max_size` that the project gives a database's pool."""
    pool = _pool_options(alias)
    return pool.get("max_size") if isinstance(pool, Mapping) else None


@contextmanager
def room_in_pools(run: object) -> Iterator[None]:
    """Let each pool without a stated limit open one more connection for each run. By default it stops at four."""
    is_outermost = id(run) not in _runs
    _runs.add(id(run))
    try:
        for alias in connections:
            if _pool_options(alias) and stated_limit(alias) is None:
                # A database that cannot be used fails only the tasks that query it, and Django then says why.
                with suppress(Exception):
                    _grow(connections[alias].pool)
        yield
    finally:
        if is_outermost:
            _runs.discard(id(run))


def _grow(pool: Any) -> None:
    # A loop, because this call may overwrite a larger size that another thread has just set.
    while pool.max_size < (wanted := pool.min_size + len(_runs)):
        pool.resize(pool.min_size, wanted)


def _pool_options(alias: str) -> Any:
    return connections.settings[alias]["OPTIONS"].get("pool")
