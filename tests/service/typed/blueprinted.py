"""A module that imports no service, for worker processes."""

from contextlib import closing

from taskservice import Blueprint, Retry
from tests.transactions.support import connect

tasks = Blueprint()


class Passing(Exception):
    pass


@tasks.job
def double(number: int) -> int:
    return 2 * number


@tasks.job(queue="processes")
def fan_out(url: str) -> str:
    double.options(id="plain").enqueue(1).run()
    with closing(connect(url)) as connection:
        double.options(id="in a transaction", connection=connection).enqueue(2)
        connection.commit()
    try:
        double.options(after=["nobody"]).enqueue(3)
    except ValueError as error:
        return str(error)
    return "accepted"


@tasks.job(queue="processes", retry=Retry(1, wait=0, on=Passing))
def fail(is_passing: bool) -> None:
    raise Passing if is_passing else KeyError
