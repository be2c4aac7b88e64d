import pytest

from .support import Effects


@pytest.fixture(params=["sqlite", "cassandra"])
def url(request):
    """PostgreSQL shares its code with SQLite, so only the tests that write child rows or race ask for it."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def effects():
    return Effects()
