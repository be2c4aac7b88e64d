from taskservice import Blueprint, Rate, Retry, current_run

from . import gateways

tasks = Blueprint()
tasks.queue("mail", rate_limit=Rate(100, per=1))


# A server that is away may come back. A bad address will not get better, so it goes to the failed list at once.
@tasks.job(queue="mail", retry=Retry(3, wait=60, on=(ConnectionError, TimeoutError)))
def send_invoice(address: str, month: str) -> None:
    gateways.send_mail(address, f"Your invoice for {month}", idempotency_key=current_run().key)
