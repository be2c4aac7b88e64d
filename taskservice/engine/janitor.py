"""Dropping finished work once its retention is over."""

from ..catalog import delete_tasks, queue_names
from ..model.record import ENDED, Record, job_shelf
from ..times import SECOND
from .setup import Setup

_PAGE = 500
_ROUNDS_EVERY = 60.0
_LEAST_PAUSE = 5 * SECOND


class Janitor:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._round: list[str] = []
        self._round_at = float("-inf")
        self._next_expiry = 0

    def work(self) -> bool:
        """Do one small piece of a round, and say whether the round goes on."""
        setup = self._setup
        now, monotonic = setup.clock.micros(), setup.clock.monotonic()
        if not self._round:
            if now < self._next_expiry and monotonic < self._round_at + _ROUNDS_EVERY:
                return False
            if setup.store.drop_expired():
                return True
            # Reading the head of the other shelves clears rows that a crash left there.
            states = ("waiting", "active", "failed", "cancelled", "completed")
            self._round = [job_shelf(queue, state) for queue in queue_names(setup.store) for state in states]
            self._round.append(ENDED)
            self._round_at, self._next_expiry = monotonic, now + setup.retention
        if not self._purge(self._round[-1], now):
            self._round.pop()
        return bool(self._round)

    def _purge(self, shelf: str, now: int) -> bool:
        setup = self._setup

        def has_expired(record: Record) -> bool:
            finished = record.status in ("completed", "cancelled") and not record.spans
            abandoned = record.lease is None or record.lease.expiry + setup.retention <= now
            return finished and abandoned and record.since + setup.retention <= now

        records = setup.store.page(shelf, None, 1)
        if records and has_expired(records[0]):
            records = setup.store.page(shelf, None, _PAGE)
        expired = [record for record in records if has_expired(record)]
        delete_tasks(setup.store, expired, has_expired)
        if len(expired) < len(records) and records[len(expired)].status in ("completed", "cancelled"):
            soonest = now if setup.clock.manual else now + _LEAST_PAUSE
            self._next_expiry = min(self._next_expiry, max(records[len(expired)].since + setup.retention, soonest))
        return len(expired) == _PAGE
