"""Stand-ins for the systems that a real application would call."""

from datetime import date


def send_mail(address: str, subject: str, *, idempotency_key: str) -> None:
    if "@" not in address:
        raise ValueError(f"{address!r} is no address")
    print(f"mail to {address}: {subject}", flush=True)


def customers(region: str) -> list[str]:
    return [f"{name}@{region}.example" for name in ("ann", "bo")]


def delete_invoices(before: date) -> None:
    print(f"deleting the invoices from before {before}", flush=True)
