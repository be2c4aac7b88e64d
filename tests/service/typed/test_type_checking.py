"""mypy on a user's file."""

import inspect
import os
import re
import subprocess
import sys

from taskservice import Task
from taskservice.api.options import JobOptions, ScheduleOptions
from tests.docs.pages import ROOT

PROGRAM = """
from datetime import datetime
from taskservice import Blueprint, Retry, Run, Task, TaskService

service = TaskService()

@service.job(queue="mail", retry=Retry(3))
def send(order: int, when: datetime) -> str:
    return "sent"

@service.job
async def bare(text: str) -> None: ...

@service.handler("one")
def one(run: Run) -> int:
    return 1

@service.handler("many")
async def many(runs: list[Run]) -> None: ...

@service.daily(tz="UTC", after=["one"], deadline=60)
def report(run: Run) -> None: ...

sent: str = send(7, when=datetime.now())
send.options(delay=5, priority=1).enqueue(7, when=datetime.now())
service.enqueue(bare.task("text"))
service.jobs(status="failed")

send.enqueue("7", when=datetime.now())  # refused
send.task(7)  # refused
bare.options(queue="q").enqueue(7)  # refused
send.options(dealy=5)  # refused
service.job(qeueu="mail")  # refused
service.every(60, cath_up="all")  # refused
service.jobs(status="faild")  # refused
service.tasks("owed")  # refused

def charge(order: int) -> str:
    return "paid"

async def refund(payment: str) -> bool:
    return True

async def flow(run: Run) -> None:
    paid: str = run.step("charge", charge, 7, retry=Retry(1))
    again: str = await run.aio.step("on a thread", charge, 7)
    refunded: bool = await run.aio.step("refund", refund, paid)
    run.step("wrong type", charge, "7")  # refused
    state = await service.aio.get("id")
    stored: Task | None = await service.aio.enqueue(send.task(7, when=datetime.now()))
    await service.aio.get(7)  # refused
    await service.aio.jobs(status="faild")  # refused
    state.status  # refused
    Blueprint().job(charge).enqueue("7")  # refused
    run.step("too few", charge)  # refused
    number: int = run.step("wrong result", charge, 7)  # refused
    await run.aio.step("wrong type", refund, 7)  # refused
    text: str = await run.aio.step("wrong result", refund, paid)  # refused

@service.handler("wrong")  # refused
def wrong(order: int) -> None: ...

@service.hourly()  # refused
def none() -> None: ...
"""


def test_mypy_refuses_exactly_the_mistakes(tmp_path):
    (tmp_path / "app.py").write_text(PROGRAM)
    # The project's own cache, which `make lint` has filled, saves most of a minute.
    command = [sys.executable, "-m", "mypy", tmp_path / "app.py"]
    output = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"MYPYPATH": str(ROOT)}, capture_output=True, text=True
    ).stdout
    refused = {int(line) for line in re.findall(r"app\.py:(\d+): error", output)}
    assert refused == {number for number, line in enumerate(PROGRAM.splitlines(), 1) if "# refused" in line}, output


def test_the_decorators_know_every_option_of_a_task():
    options = set(inspect.signature(Task).parameters) - {"handler"}
    assert JobOptions.__optional_keys__ == options - {"payload"} | {"replace", "connection"}
    assert ScheduleOptions.__optional_keys__ == options - {"interval", "cron", "unique_key", "debounce", "expires"}
