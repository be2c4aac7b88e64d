import asyncio
import os
import threading
import time
from contextlib import suppress

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.tasks import task
from newsletter.models import Subscriber

from taskservice import Retry, Snooze, current_run
from taskservice.django import configure, recurring

seen = []


class Refused(Exception):
    pass


@configure()
def set_up(service):
    service.queue("default", max_concurrency=50)  # a setting other than `retry` must not turn retries on
    service.queue("again", retry=Retry(2, wait=5))
    service.queue("apart", executor="process", workers=1)


@task
def echo(*args, **kwargs):
    seen.append(args)
    return args, kwargs


@task
async def count_subscribers():
    return await Subscriber.objects.acount()


@task(backend="immediate")
def borrowed():
    return "borrowed"


@task
def misbehave(how):
    errors = {
        "lines": Refused("no\nKeyError: 'x'"),
        "exit": SystemExit("bye"),
        "long": Refused("x" * 20_000),
        "group": ExceptionGroup("both", [ValueError(1), KeyError(2)]),
    }
    if how in errors:
        raise errors[how]
    return {"object": object(), "large": "x" * 300_000}[how]


@task(takes_context=True, queue_name="again")
def succeed_at(context, attempt):
    result = context.task_result
    seen.append((context.attempt, result.id, result.status, len(result.errors)))
    if context.attempt < attempt:
        raise Refused(context.attempt)
    return context.attempt


@task(takes_context=True)
def snooze_once(context):
    seen.append(context.attempt)
    if len(seen) == 1:
        raise Snooze(5)


@task
def subscribe_once(email):
    with transaction.atomic():
        Subscriber.objects.create(email=email)
        current_run().succeed_in(connection, result="done")


@task
def report_connection():
    was_open = connection.connection is not None
    Subscriber.objects.count()
    return was_open


@task(queue_name="apart", takes_context=True)
def in_process(context):
    return [os.getpid(), Subscriber.objects.count(), context.attempt]


@recurring(cron="0 3 * * *", args=["nightly"])
@recurring(interval=7200, id="often", kwargs={"label": "often"})
@task(takes_context=True, priority=3)
def beat(context, label):
    seen.append((label, context.attempt))


def note(name):
    seen.append(name)
    return name.upper()


def refuse(times):
    seen.append("tried")
    if seen.count("tried") <= times:
        raise Refused("not yet")
    return "accepted"


def subscribe_in_step(email: str) -> str:
    with transaction.atomic():
        Subscriber.objects.create(email=email)
        current_run().succeed_in(connection, email)
    return email


@task(takes_context=True)
def flow(context, refusals=0):
    run = current_run()
    email = run.step("subscribe", subscribe_in_step, "a@example.com")
    run.sleep("rest", 60)
    return [email, run.step("ask", refuse, refusals, retry=Retry(1, wait=5, jitter=0)), context.attempt]


@task(takes_context=True)
async def async_flow(context, refusals=0):
    run = current_run().aio
    email = await run.step("subscribe", sync_to_async(subscribe_in_step), "a@example.com")
    await run.sleep("rest", 60)
    return [email, await run.step("ask", refuse, refusals, retry=Retry(1, wait=5, jitter=0)), context.attempt]


@task
async def sleep_in_a_group():
    run = current_run().aio
    async with asyncio.TaskGroup() as group:
        group.create_task(run.sleep("rest", 60))
        group.create_task(run.step("beside", note, "beside"))


@task
def swallow_the_sleep():
    with suppress(BaseException):
        current_run().sleep("rest", 60)


@task
def repeat_a_name():
    for _ in range(2):
        current_run().step("twice", note, "twice")


@task(takes_context=True, queue_name="again")
def fail_between_waits(context):
    current_run().sleep("rest", 60)
    if context.attempt == 1:
        raise Refused("outside a step")
    return [current_run().receive("go"), context.attempt]


@task(queue_name="apart")
def sleep_in_process():
    current_run().sleep("rest", 0.2)
    return current_run().step("after", note, "after")


everyone = threading.Barrier(16)


@task
def query_and_wait_for_everyone():
    Subscriber.objects.count()
    everyone.wait(20)


@task
def query_and_linger():
    Subscriber.objects.count()
    time.sleep(0.4)


@task(queue_name="apart")
def subscribe_in_process(email):
    subscribe_once.call(email)


@task
def interrupt():
    raise KeyboardInterrupt("by the task")


def unmarked():
    seen.append("unmarked")
