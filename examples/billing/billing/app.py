from taskservice import TaskService
from taskservice.testing import ManualClock

from . import invoices, mail
from .settings import Settings


def create_service(settings: Settings | None = None, clock: ManualClock | None = None) -> TaskService:
    settings = settings or Settings.from_environment()
    service = TaskService(settings.database_url, workers=settings.workers, clock=clock)
    service.include(mail.tasks)
    service.include(invoices.tasks)
    service.declare(invoices.purge.options(id="purge", cron="0 3 * * *").task(days=settings.keep_invoices_days))
    return service
