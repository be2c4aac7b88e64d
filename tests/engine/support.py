"""Standing in for another node."""

from taskservice.api.queues import Queue
from taskservice.engine.claiming.planner import Choice
from taskservice.engine.claiming.slots import Slots
from taskservice.engine.running.slot_lines import SlotLines
from taskservice.service import components


class SlotHolder:
    """Asks for a queue's concurrency slots, as that service's node would."""

    def __init__(self, service, queue="default"):
        self._running, self._queue = {}, queue
        self._slots = Slots(components(service).context, self._running, SlotLines(lambda calls: None))

    def ask(self, limit, wanted, using):
        self._running[self._queue] = using
        self._slots.admit([Choice(Queue(self._queue, max_concurrency=limit), [], True) for _ in range(wanted - using)])
        share = self._slots.shares[self._queue]
        self.allowed, self.held = share.allowed, share.held
