"""Reading the tasks of a burst during the wait for it, so that claiming them takes only a write."""

from collections.abc import Iterable
from itertools import islice

from ..model.record import Record
from ..stores.base import Due
from .backlog import AHEAD, BURST, Backlog
from .forecast import Forecast
from .setup import Setup

# A first small read shows how large the records are.
_FIRST_READ, _LATER_READS = 100, 4096
_KEPT_FOR = 3.0


class ReadAhead:
    def __init__(self, setup: Setup, forecast: Forecast) -> None:
        self._setup = setup
        self._forecast = forecast
        self._records: dict[str, Record | None] = {}
        self._expiry = 0.0

    def read_some(self, backlogs: Iterable[Backlog], now: int) -> None:
        clock = self._setup.clock
        if clock.monotonic() > self._expiry:
            self._records = {}
        room = min(self._forecast.most_records - len(self._records), _LATER_READS if self._records else _FIRST_READ)
        for backlog in backlogs:
            if len(backlog.calls) > BURST and backlog.calls[0][0].wake > now + AHEAD // 2:
                unread = (hint.id for call in backlog.calls for hint in call if hint.id not in self._records)
                if ids := list(islice(unread, max(room, 0))):
                    records = self._setup.store.read(ids)
                    self._forecast.note_sizes(records.values())
                    self._records |= dict.fromkeys(ids) | records
                    self._expiry = clock.monotonic() + _KEPT_FOR
                    return

    def take(self, hints: Iterable[Due]) -> dict[str, Record]:
        """Guesses at these tasks' records. The store checks each before it counts."""
        if not self._records:
            return {}
        found = ((hint, self._records.pop(hint.id, None)) for hint in hints)
        return {hint.id: record for hint, record in found if record and record.rev == hint.rev}
