"""Async handlers, worker processes, and `make_run`."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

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


@pytest.mark.parametrize("is_early", [False, True])
def test_the_winner_of_a_race_wins_on_every_pass(service, clock, effects, is_early):
    async def handler(run):
        waits = [asyncio.create_task(run.aio.receive(name)) for name in ("approve", "reject")]
        [first], [other] = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        other.cancel()
        await run.aio.step(first.result(), effects, first.result())
        await run.aio.sleep("nap", 60)
        return await run.aio.receive("the other", signal="reject" if is_early else "approve")

    service.handler("job")(handler)
    service.enqueue(Task("job", id="job"))
    if is_early:
        service.send("job", "approve", "yes")
    else:
        service.tick()
    service.send("job", "reject", "no")
    service.tick()
    service.send("job", "approve", "late")
    run_for(service, clock, DAY)
    assert (effects, service.get("job").result) == ((["yes"], "no") if is_early else (["no"], "late"))


def test_stored_results_come_in_the_order_in_which_they_first_came(service, clock, effects):
    orders = []

    async def handler(run):
        orders.append([])

        async def branch(name, function, *args):
            await run.aio.step(name, function, *args)
            orders[-1].append(name)

        await asyncio.gather(branch("slow", slowly, effects, "slow"), branch("quick", int))
        await run.aio.sleep("nap", 60)

    start(service, handler)
    run_for(service, clock, DAY)
    assert orders == [["quick", "slow"]] * 2


async def in_a_group(*steps):
    try:
        async with asyncio.TaskGroup() as group:
            for step in steps:
                group.create_task(step)
    except* StepFailed as failures:
        raise failures.exceptions[0] from None


@pytest.mark.parametrize("together", [asyncio.gather, in_a_group])
def test_no_step_succeeds_after_the_handler_has_undone_it_for_another_that_failed(service, clock, effects, together):
    async def handler(run):
        try:
            charge = run.aio.step("charge", effects, "charge")
            await together(charge, run.aio.step("hotel", effects, "hotel", retry=Retry(0)))
        except StepFailed:
            await run.aio.step("refund", effects, "refund")
        await run.aio.sleep("nap", 3600)

    effects.failures.update(["charge", "hotel"])
    start(service, handler)
    run_for(service, clock, DAY)
    assert (service.get("job").status, effects[2:]) == ("completed", ["charge", "refund"])


def test_a_step_that_the_handler_timed_out_and_undid_does_not_run_again(service, clock, effects):
    async def handler(run):
        async def charge():
            effects("charge")
            limit.reschedule(0)
            await asyncio.Event().wait()

        try:
            async with asyncio.timeout(0.1 if effects else None) as limit:
                await run.aio.step("charge", charge)
        except TimeoutError:
            await run.aio.step("release", effects, "release")
        await run.aio.sleep("nap", 60)

    start(service, handler)
    run_for(service, clock, DAY)
    assert (service.get("job").status, effects) == ("completed", ["charge", "release"])


def test_cancelling_a_call_cancels_its_children(service):
    async def handler(run):
        call = asyncio.create_task(run.aio.call("call", Task("absent")))
        await run.aio.receive("stop")
        call.cancel()
        await run.aio.step("after", int)

    start(service, handler)
    service.send("job", "stop")
    service.tick()
    [call] = [step for step in service.steps("job") if step.name == "call"]
    assert call.status == service.get(call.children[0]).status == "cancelled"


@pytest.mark.parametrize("together", [asyncio.gather, in_a_group])
@pytest.mark.parametrize("at_once", [1, 6])
def test_a_retry_resumes_the_one_of_many_branches_that_failed(service, effects, together, at_once):
    async def handler(run):
        room = asyncio.Semaphore(at_once)

        async def branch(name):
            async with room:
                await run.aio.step(name, effects, name)

        await together(*map(branch, "abcdef"))

    effects.failures["b"] = 1
    assert start(service, handler, retry=Retry(0)).status == "failed"
    service.retry("job")
    service.tick()
    assert (service.get("job").status, sorted(effects)) == ("completed", list("abbcdef"))


def test_branches_read_one_signal_in_the_order_in_which_they_ask(service):
    async def handler(run):
        return await asyncio.gather(*(run.aio.receive(str(number), signal="item") for number in range(20)))

    start(service, handler)
    for number in range(20):
        service.send("job", "item", number)
    service.tick()
    assert service.get("job").result == list(range(20))


def test_a_step_on_another_thread_keeps_its_retry_although_the_pass_has_ended(service, clock, effects):
    def handler(run):
        has_begun, has_ended = threading.Event(), threading.Event()

        def work():
            has_begun.set()
            has_ended.wait()
            return effects("work")

        with ThreadPoolExecutor() as pool:
            pool.submit(run.step, "work", work)
            has_begun.wait()
            try:
                run.receive("never")
            finally:
                has_ended.set()

    effects.failures["work"] = 1
    start(service, handler)
    run_for(service, clock, DAY)
    assert statuses(service) == {"work": "succeeded", "never": "waiting"}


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
