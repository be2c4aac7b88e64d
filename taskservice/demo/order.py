"""The demo's second part: an order whose node is killed between its steps, and which is still charged once."""

import time
from collections import Counter
from collections.abc import Callable

from .. import Retry, Task, TaskService
from .messages import FATAL_STEP, ORDER_HANDLER, SIGNAL, Sighting
from .nodes import Nodes

_PATIENCE_SECONDS = 30
_EXPECTED = {"reserve": 1, "charge": 1, FATAL_STEP: 2, "notify": 1}


def show_order(service: TaskService, nodes: Nodes, id: str, queue: str, say: Callable[[str, str], None]) -> bool:
    """Returns whether the order was fulfilled, and only the step that the kill interrupted ran again."""
    say("", "")
    say(f"An order in steps: reserve, charge, {FATAL_STEP}, wait for the carrier, notify", "bold")
    service.enqueue(Task(ORDER_HANDLER, id=id, queue=queue, retry=Retry(3))).run()
    sightings: list[Sighting] = []
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while seen := nodes.next_sighting(deadline):
        if seen.task != id:
            continue
        if seen.kind == "succeeded":
            return _count(sightings, say)
        if seen.kind == "stepped":
            say(f"  node {seen.node} runs the step {seen.step!r}", "")
        elif seen.kind == "hung":
            nodes.processes[seen.node].kill()
            say(f"  KILLED node {seen.node} in the middle of {FATAL_STEP!r}, after the charge", "bold red")
        elif seen.kind == "ran" and sightings and sightings[-1].kind == "hung":
            say(f"  RESUMED on node {seen.node}, where finished steps return their stored results", "bold green")
        elif seen.kind == "snoozed":
            say(f"  WAITING for the carrier, on no worker. The demo sends the signal {SIGNAL!r}", "yellow")
            service.send(id, SIGNAL, key="parcel")
        if seen.kind != "lost":
            sightings.append(seen)
    return False


def _count(sightings: list[Sighting], say: Callable[[str, str], None]) -> bool:
    runs = Counter(seen.step for seen in sightings if seen.kind == "stepped")
    say(f"  runs of each step, from the nodes' own reports: {', '.join(f'{s} {n}' for s, n in runs.items())}", "")
    if is_right := runs == _EXPECTED:
        say("The order was fulfilled, and the card was charged once.", "bold green")
    return is_right
