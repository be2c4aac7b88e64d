"""Records that this process has just stored, kept so that claiming them takes no read."""

from collections.abc import Iterable, Mapping, Sequence

from ...model.record import Record
from ..protocols import Change
from .cql import FEW
from .hints import Hints

_MOST_KEPT = 512
_LARGEST_PAYLOAD = 4096


class Guesses:
    """Any thread may use it. A wrong guess fails the write's condition, and the record is then read."""

    def __init__(self) -> None:
        self._records: dict[str, Record] = {}

    def keep(self, changes: Mapping[str, Change]) -> None:
        """Large changes are left out: they share their reads, and would push out all the others."""
        if len(changes) > FEW:
            return
        if len(self._records) >= _MOST_KEPT:
            self._records = {}
        for id, (_, new) in changes.items():
            if new and new.wake is not None and new.lease is None and len(new.payload) <= _LARGEST_PAYLOAD:
                self._records[id] = new
            else:
                self._records.pop(id, None)

    def take(self, ids: Sequence[str], hints: Iterable[Hints]) -> dict[str, Record]:
        """Those that the newest pointer still describes, so that no other process is known to have changed them."""
        kept = [record for id in ids if (record := self._records.pop(id, None))] if self._records else []
        return {record.id: record for one in (hints if kept else ()) for record in kept if one.agrees_with(record)}
