"""`run.step` and `run.sleep`, their failures, and going back."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from taskservice import Fail, Retry, Snooze, StepFailed, Task, TaskService, current_run
from taskservice.model import journals
from taskservice.service import components
from tests.support import START, exported, frozen, imported, on

from .support import DAY, on_all, run_for, start, statuses, why


@pytest.fixture
def order(service, effects):
    @service.job(id="job", retry=Retry(1, wait=5))
    def fulfil():
        run = current_run()
        run.step("reserve", effects, "reserve")
        payment = run.step("charge", effects, "charge", retry=Retry(2, wait=10))
        try:
            parcel = run.receive("shipped", timeout=3 * DAY)
        except TimeoutError:
            run.step("refund", effects, f"refund {payment}")
            raise Fail("the carrier never confirmed") from None
        run.sleep("settle-in", DAY)
        run.step("review", effects, "review")
        return [parcel, run.key]

    fulfil.enqueue().run()


@on_all
def test_an_order_is_fulfilled_over_days_and_each_step_runs_once(service, clock, effects, order):
    service.tick()
    job = service.get("job")
    assert (job.status, job.attempts, job.due, job.lease) == ("waiting", 0, START + 3 * DAY, None)
    assert why(service) == ["signal"]
    run_for(service, clock, 2 * DAY)
    assert service.send("job", "shipped", {"tracking": "X1"})
    service.tick()
    assert why(service) == ["sleeping"]
    assert service.health()
    run_for(service, clock, DAY)
    assert service.get("job").result[0] == {"tracking": "X1"}
    assert effects == ["reserve", "charge", "review"]
    steps = {step.name: step for step in service.steps("job")}
    assert list(steps) == ["reserve", "charge", "shipped", "settle-in", "review"]
    assert (steps["charge"].result, steps["charge"].attempts, steps["charge"].started) == ("CHARGE", 1, START)
    assert (steps["shipped"].result, steps["shipped"].duration) == ({"tracking": "X1"}, 2 * DAY)


def test_a_timeout_stands_once_the_handler_has_acted_on_it(service, clock, effects, order):
    run_for(service, clock, 4 * DAY)
    assert service.get("job").status == "failed"
    assert not service.send("job", "shipped")
    service.retry("job")
    service.send("job", "shipped")
    service.tick()
    assert service.get("job").status == "failed"
    assert effects == ["reserve", "charge", "refund CHARGE"]


def test_a_step_is_tried_again_on_its_own_policy_and_the_job_spends_no_attempt(service, clock, effects, order):
    errors = []
    service.queue("default", on_error=lambda run, error: errors.append(str(error)))
    effects.failures["charge"] = 2
    service.tick()
    job = service.get("job")
    assert (job.attempts, job.due, len(job.faults)) == (0, START + timedelta(seconds=10), 1)
    assert "OSError: charge went wrong" in str(service.explain("job"))
    run_for(service, clock, timedelta(seconds=29))
    assert effects.count("charge") == 2
    run_for(service, clock, timedelta(seconds=1))
    assert [(step.status, step.attempts, step.error) for step in service.steps("job")][1] == ("succeeded", 3, None)
    assert errors == ["charge went wrong"] * 2


def test_a_retry_resumes_at_the_step_that_used_up_the_jobs_policy(service, clock, effects):
    effects.failures["b"] = 2
    start(service, lambda run: [run.step(name, effects, name) for name in "abc"], retry=Retry(1))
    run_for(service, clock, DAY)
    job = service.get("job")
    assert (job.status, effects) == ("failed", ["a", "b", "b"])
    assert job.faults[-1].error.endswith("StepFailed: step 'b' failed: OSError: b went wrong")
    service.retry("job")
    service.tick()
    assert (service.get("job").result, effects) == (["A", "B", "C"], ["a", "b", "b", "b", "c"])


def test_a_failed_step_stays_failed_once_a_later_one_has_begun_even_if_that_never_ended(service, effects):
    def die():
        effects.append("refund")
        raise SystemExit

    def handler(run):
        try:
            run.step("charge", effects, "charge")
        except StepFailed:
            run.step("refund", die)

    effects.failures["charge"] = 1
    assert start(service, handler, retry=Retry(0)).status == "failed"
    service.retry("job")
    service.tick()
    assert effects == ["charge", "refund", "refund"]


@on_all
def test_going_back_to_a_step_gives_back_its_signals_and_a_new_key(service, clock, effects, order):
    service.send("job", "shipped", "X1")
    service.tick()
    with pytest.raises(ValueError, match="is waiting; only one that has ended"):
        service.retry("job", from_step="charge")
    run_for(service, clock, DAY)
    parcel, key = service.get("job").result
    with pytest.raises(ValueError, match="did you mean 'charge'"):
        service.retry("job", from_step="chrage")
    assert service.retry("job", from_step="charge") == 1
    assert statuses(service) == {"reserve": "succeeded"}
    run_for(service, clock, DAY)
    again, new_key = service.get("job").result
    assert again == parcel == "X1"
    assert new_key != key
    assert effects == ["reserve", "charge", "review", "charge", "review"]


def test_a_deploy_may_add_drop_and_reorder_steps(service, clock, effects):
    names = ["a", "b", "c"]

    def handler(run):
        results = [run.step(name, effects, name) for name in names]
        run.sleep("nap", 60)
        return results

    start(service, handler)
    names[:] = ["new", "c", "a"]
    run_for(service, clock, DAY)
    assert (service.get("job").result, effects) == (["NEW", "C", "A"], ["a", "b", "c", "new"])


def test_a_wake_time_is_fixed_when_first_reached_and_a_trigger_ends_the_sleep(service, clock):
    lengths = [DAY]
    start(service, lambda run: [run.sleep("first", lengths[0]), run.sleep("second", START + 5 * DAY)])
    lengths[0] = 2 * DAY
    run_for(service, clock, DAY)
    assert statuses(service) == {"first": "succeeded", "second": "waiting"}
    service.trigger("job")
    service.tick()
    assert service.get("job").status == "completed"


@dataclass
class Payment:
    amount: Decimal
    at: datetime
    parts: tuple[int, ...]


def pay() -> "Payment":
    return Payment(Decimal("1.50"), datetime(2031, 5, 1, tzinfo=ZoneInfo("Europe/Berlin")), (1, 2))


@on("sqlite")
class TestResults:
    def test_it_has_the_functions_return_type_on_every_pass(self, service, clock):
        seen = []
        start(service, lambda run: (seen.append(run.step("pay", pay)), run.sleep("nap", 1)))
        run_for(service, clock, DAY)
        assert seen == [pay(), pay()]
        assert seen[1].at.tzinfo == ZoneInfo("Europe/Berlin")

    def test_one_that_no_longer_fits_leaves_the_job_to_other_nodes(self, service, clock):
        def count() -> int:
            return 1

        functions = [pay]
        start(service, lambda run: (run.step("pay", functions[0]), run.sleep("nap", 1))[1])
        functions[0] = count
        run_for(service, clock, timedelta(minutes=1))
        assert "the stored result of step 'pay' does not fit" in service.history("job").items[0].reason
        assert service.get("job").attempts == 0
        functions[0] = pay
        run_for(service, clock, timedelta(minutes=1))
        assert service.get("job").status == "completed"

    @pytest.mark.parametrize(("result", "cause"), [(object(), "type object"), ("x" * 300_000, "too large")])
    def test_one_that_cannot_be_stored_fails_the_step_and_does_not_repeat_it(self, service, effects, result, cause):
        job = start(service, lambda run: run.step("make", lambda: effects("make") and result))
        assert (job.status, effects) == ("failed", ["make"])
        assert "result cannot be stored" in job.faults[0].error
        assert cause in job.faults[0].error


async def nothing():
    pass


MISTAKES = {
    "is used twice. In a loop": lambda run: [run.step("a", int), run.step("a", int)],
    "run.sleep('b') is called inside step 'a'": lambda run: run.step("a", run.sleep, "b", 1),
    "run.step('b') is called inside step 'a'": lambda run: run.step("a", lambda: run.step("b", int)),
    "has an async function": lambda run: run.step("a", nothing),
    "returned an awaitable": lambda run: run.step("a", lambda: nothing()),
    "past the limit of 20 steps": lambda run: [run.sleep(str(number), 0) for number in range(20)],
}


@on("sqlite")
@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_fails_the_job_even_if_it_is_caught_and_loses_no_step(service, effects, message, monkeypatch):
    monkeypatch.setattr("taskservice.engine.steps.passes.MOST_STEPS", 20)

    def handler(run):
        run.step("before", effects, "before")
        with suppress(BaseException):
            if not effects.failures:
                MISTAKES[message](run)

    job = start(service, handler)
    assert (job.status, effects) == ("failed", ["before"])
    assert message in job.faults[0].error
    effects.failures["mended"] = 0
    service.retry("job")
    service.tick()
    assert service.get("job").status == "completed"
    assert effects.count("before") == 1


@on("sqlite")
def test_steps_are_refused_in_a_batch(service):
    service.queue("default", batch_size=1)
    assert "has a batch_size" in start(service, lambda runs: runs[0].step("a", int)).faults[0].error


@on("sqlite")
def test_a_handler_that_swallows_the_suspension_neither_succeeds_nor_runs_another_step(service, effects):
    def handler(run):
        for step in (lambda: run.sleep("nap", 60), lambda: run.step("early", effects, "early")):
            with suppress(BaseException):
                step()
        return "done"

    assert (start(service, handler).status, effects) == ("waiting", [])


@on("sqlite")
def test_a_snooze_in_a_step_spends_none_of_its_attempts(service, clock, effects):
    def poll():
        if len(effects("poll") and effects) < 3:
            raise Snooze(60)

    start(service, lambda run: run.step("poll", poll, retry=Retry(0)))
    run_for(service, clock, DAY)
    assert [(step.status, step.attempts) for step in service.steps("job")] == [("succeeded", 1)]


def test_a_lost_lease_repeats_only_the_step_in_progress_and_finishing_one_forgives_it(make_service, clock, effects):
    nodes = [make_service(clock=clock) for _ in range(4)]

    def freeze_once(name):
        effects(name)
        if effects.count(name) == 1:
            with frozen(nodes.pop(0)):
                clock.advance(11)
                nodes[0].tick()

    def handler(run):
        for name in "abc":
            run.step(name, freeze_once, name)

    for node in nodes[1:]:
        node.handler("job")(handler)
    assert start(nodes[0], handler, retry=Retry(1)).status == "completed"
    assert effects == list("aabbcc")


@on("sqlite")
def test_a_stopping_node_hands_the_job_on_between_two_steps(service, effects):
    def handler(run):
        run.step("a", components(service).runner.drain)
        run.step("b", effects, "b")

    job = start(service, handler)
    assert (job.status, job.attempts, effects) == ("waiting", 0, [])


def many(effects, count):
    def handler(run):
        for number in range(count):
            run.step(str(number), lambda number=number: effects(str(number)) * (5000 if number == 7 else 1))
        return run.receive("go")

    return handler


@on_all
def test_older_steps_leave_the_record_are_paged_and_go_with_their_job(service, clock, effects):
    start(service, many(effects, 100))
    store = components(service).store
    [journal] = store.read(["job"])["job"].journals
    assert len(journal.tail) <= journals.TAIL_ENTRIES
    assert len(store.child_rows("job", journals.row_keys(journal))) == journal.rows > 5
    second = service.steps("job", page_size=60, token=service.steps("job", page_size=60).next)
    assert ([step.name for step in second][::20], second.next) == (["60", "80", "go"], None)
    service.send("job", "go")
    service.tick()
    assert (service.get("job").status, len(effects)) == ("completed", 100)
    clock.advance(8 * DAY)
    service.tick()
    assert (service.get("job"), store.child_rows("job", journals.row_keys(journal))) == (None, {})


@on_all
def test_steps_and_unread_signals_are_exported_and_imported(service, clock, effects, tmp_path):
    with TaskService(f"sqlite:///{tmp_path}/source.db", clock=clock) as source:
        start(source, many(effects, 40))
        source.send("job", "go", "unread", key="once")
        text, steps = exported(source), source.steps("job")
    with pytest.raises(ValueError, match="lacks some of the steps of task 'job'"):
        imported(service, "".join(line for line in text.splitlines(True) if not line.startswith('{"steps"')))
    imported(service, text)
    assert service.steps("job") == steps
    service.handler("job")(many(effects, 40))
    service.tick()
    assert (service.get("job").result, len(effects)) == ("unread", 40)


def test_replacing_starts_afresh_but_nothing_else_changes_work_that_has_begun(service, effects, caplog):
    def handler(run):
        run.step("a", effects, run.task.payload)
        run.receive("go")

    start(service, handler, payload="old")
    service.enqueue(Task("job", id="job", payload="ignored")).run()
    assert "is between two steps, so it keeps its stored definition" in caplog.text
    service.enqueue(Task("job", id="job", payload="new"), replace=True).run()
    service.tick()
    assert effects == ["old", "new"]


@on("sqlite")
def test_a_job_between_steps_does_not_hold_its_unique_key(service, clock, effects):
    service.handler("job")(lambda run: (run.step("a", effects, run.task.payload), run.sleep("nap", DAY)))
    for payload in "first", "second":
        service.enqueue(Task("job", payload=payload, unique_key="key", debounce=1)).run()
        run_for(service, clock, timedelta(seconds=1))
    assert service.counts()["default"]["waiting"] == 2
