"""Reading the tasks of a burst during the wait for it, so that claiming them takes only a write."""

from collections.abc import Iterable

from ...model.record import Record
from ...stores.protocols import Due
from ..context import NodeContext
from .backlog import AHEAD, Backlog
from .estimates import BURST, Estimates
from .planner import MOST_BYTES, MOST_RECORDS

_RECORDS_A_READ = 4096
_KEPT_FOR = 3.0


class ReadAhead:
    def __init__(self, context: NodeContext, estimates: Estimates) -> None:
        self._context = context
        self._estimates = estimates
        self._records: dict[str, Record | None] = {}
        self._bytes = 0
        self._expiry = 0.0

    def read_some(self, backlogs: Iterable[Backlog], now: int) -> None:
        clock = self._context.clock
        if clock.monotonic() > self._expiry:
            self._records, self._bytes = {}, 0
        for backlog in backlogs:
            is_burst = len(backlog.calls) > BURST and backlog.calls[0][0].wake > now + AHEAD // 2
            if is_burst and backlog.calls[-1][0].id not in self._records and (ids := self._unread(backlog)):
                self._records |= dict.fromkeys(ids) | self._context.store.read(ids)
                self._expiry = clock.monotonic() + _KEPT_FOR
                return

    def _unread(self, backlog: Backlog) -> list[str]:
        ids: list[str] = []
        room = min(MOST_RECORDS - len(self._records), _RECORDS_A_READ)
        for hint, *_ in backlog.calls:
            if len(ids) >= room or self._bytes >= MOST_BYTES:
                break
            if hint.id not in self._records:
                ids.append(hint.id)
                self._bytes += self._estimates.size(hint)
        return ids

    def take(self, hints: Iterable[Due]) -> dict[str, Record]:
        """Guesses at these tasks' records. The store checks each before it counts."""
        if not self._records:
            self._bytes = 0
            return {}
        found = ((hint, self._records.pop(hint.id, None)) for hint in hints)
        return {hint.id: record for hint, record in found if record and record.rev == hint.rev}
