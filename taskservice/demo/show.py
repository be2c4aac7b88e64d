"""The demo's script: set up, narrate, count, clean up."""

import secrets
import signal
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory

from .. import Task, TaskService
from ..repository.catalog import delete_tasks
from ..repository.queues import drop_queue_name
from ..service import operations
from .audit import Slice, audit
from .messages import HANDLER, LEASE, Orders, Sighting
from .nodes import Nodes
from .order import show_order
from .pipeline import show_pipeline

Say = Callable[[str, str], None]

_LETTERS = "ABC"
_INTERVAL = timedelta(seconds=2)
_SLICES = 5
# What goes wrong in each task, by the number of the slice.
_MISHAPS: dict[str, dict[int, str]] = {"billing": {1: "fail"}, "rollup": {2: "hang"}, "cleanup": {}}
_BOOT_SECONDS = 60
_OVERTIME_SECONDS = 10
_CLOSING_SECONDS = 5


class DemoFailed(Exception):
    pass


def run_demo(url: str | None, say: Say) -> None:
    with ExitStack() as stack:
        # SIGTERM cleans up as Ctrl-C does.
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        folder = stack.enter_context(TemporaryDirectory(prefix="taskservice-demo-"))
        orders = Orders(f"sqlite:///{folder}/demo.db" if url is None else url, f"demo-{secrets.token_hex(4)}", folder)
        service = stack.enter_context(TaskService(orders.url))
        if operations(service).store_description == operations(TaskService("memory://")).store_description:
            raise ValueError("processes cannot share a store in memory: leave out --url for a temporary file")
        show = _Show(service, orders, say)
        stack.callback(show.clean_up)
        show.start_nodes()
        due = show.schedule()
        show.narrate(due)
        show.count(due)
        show.fulfil_an_order()
        if not show_pipeline(say):
            raise DemoFailed("the hour did not wait for its minutes")


class _Show:
    def __init__(self, service: TaskService, orders: Orders, say: Say) -> None:
        self._service, self._orders, self._say = service, orders, say
        self._ids = {f"{orders.queue}/{name}": name for name in _MISHAPS}
        self._order = f"{orders.queue}/order"
        self._nodes = Nodes()
        self._sightings: list[Sighting] = []

    def start_nodes(self) -> None:
        self._say(f"Store: {operations(self._service).store_description}", "")
        for letter in _LETTERS:
            self._nodes.start(letter, self._orders)
        deadline = time.monotonic() + _BOOT_SECONDS
        for _ in _LETTERS:
            sighting = self._nodes.next_sighting(deadline)
            if sighting is None or sighting.kind != "ready":
                raise DemoFailed("a node did not start")
        pids = ", ".join(f"{letter} (pid {process.pid})" for letter, process in self._nodes.processes.items())
        self._say(f"Nodes: {pids}; each has one worker and {LEASE} s leases", "")

    def schedule(self) -> list[Slice]:
        now = datetime.now(UTC)
        first = now + _INTERVAL - (now - datetime.fromtimestamp(0, UTC)) % _INTERVAL
        slices = [first + number * _INTERVAL for number in range(_SLICES)]
        for id, name in self._ids.items():
            mishaps = {slices[number].isoformat(): mishap for number, mishap in _MISHAPS[name].items()}
            task = Task(HANDLER, id=id, queue=self._orders.queue, interval=_INTERVAL, until=slices[-1], payload=mishaps)
            self._service.schedule_task(now, task).run()
        self._say(f"Tasks: {', '.join(_MISHAPS)}; every {_INTERVAL.seconds} s, {_SLICES} slices each", "")
        return [(id, slice) for id in self._ids for slice in slices]

    def narrate(self, due: list[Slice]) -> None:
        self._say("", "")
        self._say("slice     task     node  what happened", "bold")
        waiting: set[tuple[str, datetime | None]] = set(due)
        deadline = time.monotonic() + _SLICES * _INTERVAL.seconds + _OVERTIME_SECONDS
        while waiting and (seen := self._nodes.next_sighting(deadline)):
            if seen.kind == "hung":
                self._nodes.processes[seen.node].kill()
            elif seen.kind == "succeeded":
                waiting.discard((seen.task, seen.slice))
            if seen.slice and seen.kind != "ran":
                words, style = self._words(seen)
                self._say(f"{seen.slice:%H:%M:%S}  {self._ids[seen.task]:7}  {seen.node:4}  {words}", style)
            self._sightings.append(seen)

    def count(self, due: list[Slice]) -> None:
        ledger = {id: self._service.history(id, page_size=1000).items for id in self._ids}
        counts = audit(due, self._sightings, ledger)
        self._say("", "")
        self._say("Tally, from the handlers' own reports and the store's ledger", "bold")
        for label, found, expected in counts:
            wrong = found != expected
            self._say(f"  {label:30}{found:3}  expected {expected}{'  WRONG' * wrong}", "red" * wrong)
        shares = Counter(seen.node for seen in self._sightings if seen.kind == "succeeded")
        self._say(f"  successes by node: {', '.join(f'{letter} {shares[letter]}' for letter in _LETTERS)}", "")
        if any(count.found != count.expected for count in counts):
            raise DemoFailed("the tally is wrong")
        self._say("Every slice succeeded exactly once.", "bold green")

    def fulfil_an_order(self) -> None:
        if not show_order(self._service, self._nodes, self._order, self._orders.queue, self._say):
            raise DemoFailed("the order did not go through its steps as it should")

    def clean_up(self) -> None:
        self._nodes.stop()
        store = operations(self._service).store
        delete_tasks(store, list(store.read([*self._ids, self._order]).values()), lambda _: True)
        drop_queue_name(store, self._orders.queue)
        for name in self._nodes.names:
            store.report_node(name, None, 0)
        # Cassandra's index of due work keeps its entries for a few seconds, until the upkeep below deletes them.
        deadline = time.monotonic() + _CLOSING_SECONDS
        while (upkeep := store.index_upkeep) and (
            upkeep.tidy(self._orders.queue, (), ()) or time.monotonic() < deadline
        ):
            time.sleep(0.2)

    def _words(self, seen: Sighting) -> tuple[str, str]:
        if seen.kind == "hung":
            return f"KILLED node {seen.node} in the middle of this run", "bold red"
        if seen.kind == "failed":
            return "FAILED: the handler raised, so the slice is owed", "red"
        same_slice = [other for other in self._sightings if (other.task, other.slice) == (seen.task, seen.slice)]
        earlier = {other.kind: other.node for other in same_slice}
        if seen.kind == "lost":
            return "found the lease expired", "yellow"
        if "hung" in earlier:
            return f"succeeded: TAKEOVER from node {earlier['hung']}, attempt {seen.attempt}", "bold green"
        if "failed" in earlier:
            return f"succeeded: REPLAY before the next slice, attempt {seen.attempt}", "bold green"
        return "succeeded", ""
