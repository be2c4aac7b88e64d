"""Small deletions that wait for the node's next write of the seal, and share its request."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from .cql import Request, Session, run_all

_MOST_WAITING = 6  # so that they fit in one batch with the seal


class Cleanup:
    """For rows that only cost a later reader time, so a fault may lose the deletions. Any thread may use it.

    Each must carry its own timestamp, or it would also delete what is written while it waits.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._waiting: deque[Request] = deque()
        self.is_expected = False  # a node in this process raises the seal, normally once a second

    def defer(self, deletions: Sequence[Request]) -> bool:
        """Says whether it took them. If not, the caller sends them."""
        if not (self.is_expected and deletions):
            return False
        rows = sum(len(request.statements) for request in (*self._waiting.copy(), *deletions[: _MOST_WAITING + 1]))
        if takes := rows <= _MOST_WAITING:
            self._waiting.extend(deletions)
        return takes

    def send(self, beside: Sequence[Request] = ()) -> None:
        requests = list(beside)
        with suppress(IndexError):
            while True:
                requests.append(self._waiting.popleft())
        run_all(self._session, requests)

    def forget(self) -> None:
        """It sends nothing, because a forked child calls it before its connection is reset."""
        self.is_expected = False
        self._waiting.clear()
