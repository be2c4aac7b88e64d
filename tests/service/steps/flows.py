"""Handlers that a worker process can import."""

import asyncio
import os
from datetime import datetime
from pathlib import Path

from taskservice import Retry, StepFailed, Task


def note(path: str, text: str) -> datetime:
    with Path(path).open("a") as file:
        file.write(f"{text}\n")
    return datetime(2031, 5, 1, 12)


def die_once(path: str) -> None:
    if "died" not in Path(path).read_text():
        note(path, "died")
        os._exit(1)


def double(run):
    return run.task.payload * 2


def everything(run):
    path = run.task.payload
    hour = run.step("first", note, path, "first").hour
    run.step("die", die_once, path)
    run.sleep("nap", 60)
    value = run.receive("go")
    doubled = run.call("children", [Task("double", payload=number) for number in (hour, value)])
    try:
        run.step("fail", int, "not a number", retry=Retry(1, wait=0))
    except StepFailed as failure:
        return [*doubled, failure.step]


async def side_by_side(run):
    path = run.task.payload
    return (await asyncio.gather(run.aio.receive("go"), run.aio.step("note", note, path, "noted")))[0]
