from datetime import timedelta

import pytest

from taskservice import Retry, Task
from tests.dashboard.support import cells, confirm, every_outcome, hidden_fields, text_of, turns
from tests.metrics.support import store_away
from tests.support import at, on

sqlite = on("sqlite")
YES = {"confirmed": "yes"}


@pytest.fixture
def jobs(service):
    """In each of two queues, one failed job and one that waits."""
    service.handler("bad")(lambda run: 1 / 0)
    for queue in "ab":
        service.enqueue(Task("bad", id=f"failed-{queue}", queue=queue, retry=Retry(times=0))).run()
        service.enqueue(Task("bad", id=f"waiting-{queue}", queue=queue), delay=86400).run()
    service.tick()


def statuses(service):
    ids = ("failed-a", "failed-b", "waiting-a", "waiting-b")
    return [state and state.status for state in map(service.get, ids)]


def test_an_operator_repairs_a_task(service, clock, client):
    every_outcome(service, clock)

    def press(action):
        return text_of(client.post(f"/actions/{action}", data={"back": "task?id=bill"}))

    def agree(action):
        return text_of(confirm(client, action, back="task?id=bill"))

    assert "Paused “bill”." in press("pause?id=bill") and service.get("bill").paused
    assert "Paused “bill”." not in text_of(client.get("/task?id=bill"))
    assert "paused already" in press("pause?id=bill")
    assert "Resumed “bill”." in press("resume?id=bill") and not service.get("bill").paused
    assert "Gave up 1 slice" in agree("give-up?id=bill&at=2031-05-01T13:07Z")
    assert "Forgot the failed work" in agree("forget?id=bill")
    assert "2031-05-01 13:07:22 UTC" in press("trigger?id=bill")
    assert "Backfill requested" in agree("backfill?id=bill&at=2031-05-01T13:05Z")
    turns(service, clock, 1)
    found = cells(client.get("/"))
    assert [found[time] for time in ("13:04:00", "13:05:00", "13:07:00", "13:07:22")] == [
        *("skipped", "replayed", "skipped", "succeeded")
    ]
    assert "Everything that should have run did" in text_of(client.get("/"))
    assert "Cancelled “bill”." in agree("cancel?id=bill")
    assert "cannot be triggered" in press("trigger?id=bill")


@sqlite
def test_what_destroys_or_repeats_work_asks_first(service, clock, client, jobs):
    every_outcome(service, clock)
    before = service.get("bill"), statuses(service)
    for action in [
        *("cancel?id=bill", "forget?id=bill", "forget?id=failed-a", "forget-all", "retry-all", "clear"),
        *("give-up?id=bill&at=2031-05-01T13:07Z", "backfill?id=bill&at=2031-05-01T13:02Z"),
    ]:
        assert "Go back" in text_of(client.post(f"/actions/{action}"))
    assert (service.get("bill"), statuses(service)) == before


@sqlite
@pytest.mark.parametrize(
    ("action", "after"),
    [
        ("retry?id=failed-a", ["waiting", "failed", "waiting", "waiting"]),
        ("retry-all?queue=b", ["failed", "waiting", "waiting", "waiting"]),
        ("retry-all", ["waiting"] * 4),
        ("forget-all?queue=a", [None, "failed", "waiting", "waiting"]),
        ("forget-all", [None, None, "waiting", "waiting"]),
        ("cancel?id=waiting-b", ["failed", "failed", "waiting", "cancelled"]),
        ("clear?queue=a", ["failed", "failed", "cancelled", "waiting"]),
        ("clear", ["failed", "failed", "cancelled", "cancelled"]),
        ("clear?queue=", ["failed", "failed", "waiting", "waiting"]),
    ],
)
def test_an_action_touches_only_its_jobs(service, client, jobs, action, after):
    confirm(client, action)
    assert statuses(service) == after


@sqlite
def test_forgetting_a_job_from_its_page_leads_to_the_list(client, jobs):
    page = confirm(client, "forget?id=failed-a", back="task?id=failed-a")
    assert (page.status_code, page.url.path) == (200, "/jobs")


@sqlite
@pytest.mark.parametrize("action", ["pause", "resume", "trigger", "cancel", "retry", "forget", "explode"])
def test_an_unknown_task_or_action_is_not_found(client, action):
    assert client.post(f"/actions/{action}?id=gone", data=YES).status_code == 404


@sqlite
def test_a_backfill_reads_times_as_typed_and_keeps_a_mistake(service, clock, client):
    every_outcome(service, clock)
    wrong = client.post("/actions/backfill?id=bill", data={"start": "soonish"})
    assert wrong.status_code == 400 and 'value="soonish"' in wrong.text and "is not a time" in text_of(wrong)
    assert "is after end" in text_of(
        client.post("/actions/backfill?id=bill", data={"start": "1h ago", "end": "2h ago"})
    )
    form = {"start": " 10M ago ", "end": "1 May 2031 15:00 +02:00"}
    question = client.post("/actions/backfill?id=bill", data=form)
    assert "from 2031-05-01 12:57:22 to 2031-05-01 13:00:00 UTC" in text_of(question)
    # The range that was agreed to does not move while the operator thinks.
    clock.advance(120)
    client.post("/actions/backfill?id=bill", data=hidden_fields(question))
    owed = service.get("bill").owed[0]
    assert (owed.first, owed.last) == (at("12:58"), at("13:00"))


@sqlite
def test_prune_names_the_orphans_first(make_service, service, clock, client):
    assert "No schedule is orphaned" in text_of(client.post("/actions/prune"))
    old = make_service(clock=clock)
    old.every(60, id="retired")(lambda run: None)
    old.tick()
    old.shutdown()
    service.tick()
    assert "Prune 1 orphaned schedule? retired" in text_of(client.post("/actions/prune"))
    assert service.get("retired").orphaned
    assert "Pruned 1 schedule." in text_of(confirm(client, "prune"))
    assert service.get("retired").status == "cancelled"


@sqlite
def test_the_form_schedules_and_enqueues(service, client):
    form = {"handler": " bill ", "id": "acme", "interval": "1H 30m", "payload": '\ufeff{"n":\r\n 1}', "cron": ""}
    assert "It is due at 2031-05-01 13:30:00 UTC" in text_of(client.post("/new", data=form))
    task = service.get("acme").task
    assert (task.handler, task.interval, task.payload) == ("bill", timedelta(minutes=90), {"n": 1})
    changed = form | {"interval": "", "cron": "0 9 * * *", "tz": "Europe/Paris"}
    question = client.post("/new", data=changed)
    assert "Replace this task?" in text_of(question) and service.get("acme").task == task
    client.post("/new", data=hidden_fields(question))
    assert service.get("acme").next_slice == at("07:00", 2)
    client.post("/new", data={"handler": "send", "queue": "mail", "start": "in 15m"})
    assert [job.due for job in service.jobs("mail")] == [at("13:16:22")]


@sqlite
@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"payload": "{'n': 1}"}, "the payload is not JSON"),
        ({"payload": "[" * 100_000}, "the payload is not JSON"),
        ({"payload": "NaN"}, "not JSON"),
        ({"interval": "often"}, "not a duration"),
        ({"cron": "61 * * * *"}, "cron expression"),
        ({"interval": "1m", "cron": "* * * * *"}, "not both"),
        ({"id": "failed-a", "unique_key": "k"}, "use Edit and run again"),
        ({"id": "waiting-a", "interval": "1m", **YES}, "belongs to a job"),
    ],
)
def test_a_mistake_in_the_form_is_named_and_the_input_kept(service, client, jobs, mistake, words):
    page = client.post("/new", data={"handler": "typed", **mistake})
    assert page.status_code == 400 and words in text_of(page) and 'value="typed"' in page.text
    assert not service.tasks() and len(service.jobs()) == 2


@sqlite
def test_the_form_keeps_its_input_when_the_store_is_away(viewer, client):
    with store_away(viewer):
        page = client.post("/new", data={"handler": "typed", "id": "one"})
    assert page.status_code == 503 and 'value="typed"' in page.text


def test_the_form_warns_of_an_ambiguous_expression(client):
    response = client.post("/new", data={"handler": "report", "cron": "0 10 10 ? * 2-6"})
    assert text_of(response).count('In Quartz it means "At 10:10 on Monday through Friday"') == 1
