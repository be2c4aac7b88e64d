"""Async handlers, worker processes, and `make_run`."""

import asyncio

import pytest

from taskservice import Fail, Retry, StepFailed, Task, current_run
from taskservice.testing import make_run
from tests.support import on

from . import flows
from .support import DAY, run_for, start, statuses

pytestmark = on("sqlite")


async def slowly(effects, name) -> str:
    await asyncio.sleep(0.1)
    return effects(name)


def test_branches_run_side_by_side_and_go_on_while_others_wait(service, clock, effects):
    async def handler(run):
        meeting = asyncio.Barrier(2)

        async def meet():
            await meeting.wait()

        async def branch(name):
            await run.aio.step(f"meet {name}", meet)
            await run.aio.step(name, slowly, effects, name)
            return await run.aio.receive(f"answer {name}")

        return await asyncio.gather(run.aio.sleep("nap", DAY), branch("a"), branch("b"))

    start(service, handler)
    assert sorted(effects) == ["a", "b"]
    for name in "ba":
        service.send("job", f"answer {name}", name)
        assert service.tick() == 1
    run_for(service, clock, DAY)
    assert (service.get("job").result, len(effects)) == ([None, "a", "b"], 2)


def test_a_task_group_and_plain_functions_work(service, effects):
    service.handler("child")(lambda run: "child")

    async def handler(run):
        await run.aio.checkpoint("kept")
        async with asyncio.TaskGroup() as group:
            steps = run.aio.call("call", Task("child")), run.aio.step("plain", effects, "plain")
            tasks = [group.create_task(step) for step in steps]
        return [run.saved, *(task.result() for task in tasks)]

    assert (start(service, handler).result, effects) == (["kept", "child", "PLAIN"], ["plain"])


def test_steps_in_progress_finish_although_another_has_failed_the_job(service, effects):
    async def handler(run):
        await asyncio.gather(run.aio.step("slow", slowly, effects, "slow"), run.aio.step("bad", effects, "bad"))

    effects.failures["bad"] = 1
    assert start(service, handler, retry=Retry(0)).status == "failed"
    assert statuses(service) == {"slow": "succeeded", "bad": "failed"}


def test_the_first_of_two_signals_wins_once_the_other_wait_is_cancelled(service):
    async def handler(run):
        waits = [asyncio.create_task(run.aio.receive(name)) for name in ("approve", "reject")]
        [first], [other] = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        other.cancel()
        return await run.aio.step("decide", str.upper, first.result())

    start(service, handler)
    service.send("job", "reject", "no")
    service.tick()
    assert service.get("job").result == "NO"


def test_a_blocking_call_on_the_event_loop_is_refused(service):
    async def handler(run):
        run.sleep("nap", 1)

    assert "would block the event loop: use await run.aio.sleep" in start(service, handler).faults[0].error


def test_a_timeout_bounds_one_pass(service, clock, effects):
    async def hang():
        if effects("hang") and len(effects) == 2:
            clock.advance(2)
            await asyncio.Event().wait()

    async def handler(run):
        await run.aio.step("a", effects, "a")
        await run.aio.sleep("nap", 60)
        await run.aio.step("hang", hang)

    start(service, handler, timeout=1)
    run_for(service, clock, DAY)
    job = service.get("job")
    assert (job.status, len(job.faults), effects) == ("completed", 1, ["a", "hang", "hang"])


def test_every_kind_of_step_works_in_a_worker_process(service, clock, tmp_path):
    service.queue("default", executor="process")
    service.handler("double")(flows.double)
    start(service, flows.everything, payload=str(tmp_path / "plain"))
    start(service, flows.side_by_side, "async", payload=str(tmp_path / "async"))
    for id in "job", "async":
        service.send(id, "go", 5)
    run_for(service, clock, DAY)
    assert (service.get("job").result, service.get("async").result) == ([24, 10, "fail"], 5)
    assert [(tmp_path / name).read_text().split() for name in ("plain", "async")] == [["first", "died"], ["noted"]]


def test_make_run_runs_a_flow_with_given_results(url, effects):
    def flow():
        run = current_run()
        paid = run.step("charge", effects, "charge")
        run.sleep("nap", DAY)
        try:
            return paid, run.receive("shipped", timeout=DAY), run.call("mail", Task("mail"))
        except TimeoutError:
            return run.step("refund", effects, "refund")

    with make_run(Task("flow"), steps={"shipped": "X1", "mail": "sent"}):
        assert flow() == ("CHARGE", "X1", "sent")
    with make_run(Task("flow"), steps={"charge": "given"}):
        assert flow() == "REFUND"
    assert effects == ["charge", "refund"]
    with make_run(Task("flow"), steps={"shipped": "X1"}), pytest.raises(Fail, match="'mail' would wait for ever"):
        flow()
    effects.failures["charge"] = 1
    with make_run(Task("flow")), pytest.raises(StepFailed, match="charge went wrong"):
        flow()
    with pytest.raises(RuntimeError, match="no handler is running"):
        current_run()
