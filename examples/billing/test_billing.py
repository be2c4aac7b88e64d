from datetime import timedelta

from billing import gateways
from billing.mail import send_invoice


def test_each_region_is_billed_when_its_own_month_ends(service, clock, capsys):
    service.tick()
    clock.advance(timedelta(hours=11))
    service.tick()
    assert capsys.readouterr().out.splitlines() == [
        "mail to ann@eu.example: Your invoice for 2031-05",
        "mail to bo@eu.example: Your invoice for 2031-05",
    ]


def test_a_bad_address_is_not_tried_again(service):
    job = send_invoice.enqueue("nobody", "2031-05").run()
    service.tick()
    assert service.get(job.id).status == "failed"


def test_a_mail_server_that_is_away_is_tried_again(service, clock, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionRefusedError

    job = send_invoice.enqueue("ann@eu.example", "2031-05").run()
    with monkeypatch.context() as outage:
        outage.setattr(gateways, "send_mail", refuse)
        service.tick()
    clock.advance(60)
    service.tick()
    assert (service.get(job.id).status, len(service.jobs(status="failed"))) == ("completed", 0)


def test_the_purge_takes_its_age_from_the_settings(service, clock, capsys):
    service.tick()
    clock.advance(timedelta(hours=15))
    service.tick()
    assert "deleting the invoices from before 2031-05-02" in capsys.readouterr().out
