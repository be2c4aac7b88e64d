"""Settings from the environment."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    database_url: str
    workers: int
    keep_invoices_days: int

    @classmethod
    def from_environment(cls) -> "Settings":
        return cls(
            os.environ.get("BILLING_DATABASE_URL", "sqlite:///billing.db"),
            int(os.environ.get("BILLING_WORKERS", "8")),
            int(os.environ.get("BILLING_KEEP_INVOICES_DAYS", "365")),
        )
