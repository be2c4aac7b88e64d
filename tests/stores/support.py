"""Helpers for the tests of stores and jobs."""

import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy
from hypothesis import settings

from taskservice import StoreError
from taskservice.stores import migrations_after

SECRET = "hunter2secret"
patiently = settings(deadline=None, derandomize=True, database=None, max_examples=200)


def failure(call):
    """All that a user would see of the `StoreError` that `call` raises."""
    with pytest.raises(StoreError) as caught:
        call()
    return "".join(traceback.format_exception(caught.value))


def together(action, items):
    """Call `action` for each item, on threads that start at one moment. Returns the results."""
    items = list(items)
    barrier = threading.Barrier(len(items))

    def call(item):
        barrier.wait()
        return action(item)

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(call, items))


def run_sql(url, statement, **parameters):
    """Go behind the product's back."""
    with closing(sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect()) as connection:
        result = connection.execute(sqlalchemy.text(statement), parameters)
        rows = result.all() if result.returns_rows else None
        connection.commit()
    return rows


def row_count(request, url, table):
    if url.startswith("cassandra"):
        cql, keyspace = request.getfixturevalue("cql"), request.getfixturevalue("keyspace")
        return cql.execute(f"SELECT COUNT(*) FROM {keyspace}.{table}").one()[0]
    return run_sql(url, f"SELECT COUNT(*) FROM taskservice_{table}")[0][0]


def schema_statements(url, options):
    """The DDL that sets up a new store at `url`."""
    return [statement for migration in migrations_after(0, url, options) for statement in migration.statements]
