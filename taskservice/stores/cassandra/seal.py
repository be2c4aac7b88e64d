"""The `sealed` mark. A pointer written to a bucket at or below it may never be read."""

from collections.abc import Sequence

from ...errors import StoreError
from ...timing.clock import Clock
from ...timing.times import SECOND
from .cql import Query, Request, Rows, Session, request, run_all

# A bucket is sealed two seconds after it ends, so `sealed` + LEAD is normally the current one.
LEAD = 3
MAX_SKEW = 2 * SECOND
_FRESH_FOR = 1.0


class Seal:
    """Reads and raises the mark. Each read also compares this node's clock with the server's."""

    def __init__(self, session: Session, clock: Clock) -> None:
        self._session = session
        self._clock = clock
        self.known = 0  # the mark is at least this
        self._read_at = float("-inf")
        self._boot = 0.0  # wall time less monotonic time, which moves when the clock steps
        self._skew = 0
        self._server = 0

    def read(self) -> int:
        self.read_beside(())
        return self.known

    def read_beside(self, requests: Sequence[Request]) -> list[Rows]:
        """Send these in the same round trip, and return their answers."""
        started, before = self._clock.monotonic(), self._clock.micros()
        rows, *answers = run_all(self._session, [request(Query.READ_SEALED), *requests])
        after = self._clock.micros()
        if not rows:
            raise StoreError(f"{self._session.description}: the `sealed` row of the table `marks` is missing")
        sealed, server_millis = rows[0]
        server = self._server = server_millis * 1000
        self._skew = min(after - server, 0) + max(before - server, 0)
        # `known` goes first, or another thread could take the old value for a recent one.
        self.known = max(self.known, sealed)
        self._read_at, self._boot = started, before / SECOND - started
        return answers

    def recent(self) -> int:
        # The monotonic clock stands still while the machine is suspended, so the wall clock is asked too.
        age = max(self._clock.monotonic(), self._clock.micros() / SECOND - self._boot) - self._read_at
        return self.read() if age > _FRESH_FOR else self.known

    def check_clock(self, now: int) -> None:
        if self._clock.manual:
            return
        stepped = abs(now / SECOND - self._clock.monotonic() - self._boot) > _FRESH_FOR
        if stepped or abs(self._skew) > MAX_SKEW:
            self.read()
        if abs(self._skew) > MAX_SKEW:
            side = "ahead of" if self._skew > 0 else "behind"
            raise StoreError(
                f"this node's clock is {abs(self._skew) / SECOND:.0f} s {side} Cassandra's, and the limit is "
                f"{MAX_SKEW // SECOND} s: it takes no work until they agree"
            )

    def advance(self) -> None:
        now = self._clock.micros()
        target = now // SECOND - LEAD
        self.recent()
        self.check_clock(now)
        # `now` may come from a clock that was far ahead and was corrected before the check.
        if not self._clock.manual:
            target = min(target, (self._server + MAX_SKEW) // SECOND - LEAD)
        if target > self.known:
            self._write(target)
            self.known = max(self.known, target)

    def _write(self, bucket: int) -> None:
        run_all(self._session, [request(Query.SEAL, bucket, bucket)])
