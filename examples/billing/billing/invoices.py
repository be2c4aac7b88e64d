from datetime import timedelta
from zoneinfo import ZoneInfo

from taskservice import Blueprint, current_run

from . import gateways
from .mail import send_invoice

tasks = Blueprint()


@tasks.job
def bill_region(region: str) -> None:
    run = current_run()
    month = f"{run.window.start.astimezone(ZoneInfo(run.task.tz or 'UTC')):%Y-%m}"
    for address in gateways.customers(region):
        # The id makes a second attempt at this slice add no second mail.
        send_invoice.options(id=f"invoice/{month}/{address}").enqueue(address, month).run()


@tasks.job
def purge(days: int) -> None:
    gateways.delete_invoices(before=current_run().time_slice.date() - timedelta(days=days))


for region, zone in {"eu": "Europe/Berlin", "us": "America/New_York"}.items():
    tasks.declare(bill_region.options(id=f"bill-{region}", cron="0 0 1 * *", tz=zone, catch_up="all").task(region))
