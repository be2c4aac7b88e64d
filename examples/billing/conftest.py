"""Run `python -m pytest` in this folder. Each test gets a service with a store of its own."""

from datetime import UTC, datetime

import pytest
from billing.app import create_service
from billing.settings import Settings

from taskservice.testing import ManualClock


@pytest.fixture
def clock():
    return ManualClock(datetime(2031, 5, 31, 12, tzinfo=UTC))


@pytest.fixture
def service(clock):
    with create_service(Settings("memory://", workers=4, keep_invoices_days=30), clock) as service:
        yield service
