"""Running a statement as one transaction, so that a client that freezes at any point holds no row lock.

A statement with bound values starts at the protocol's Execute message, and commits only at the Sync that follows it.
A write that fits one packet arrives with both or with neither. A larger one might be cut between the two. So its values
go first, in a statement that locks nothing, and the write follows with its COMMIT as a simple query. That is a single
message, which the server reads whole before it starts.

A pooler lends a session to other clients between transactions. Behind one, nothing may be left in the session, so each
transaction carries its own settings and its statement is planned anew.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from .postgres_sql import Statement, set_local, staged
from .writes import Row

_FITS_A_PACKET = 1000  # bytes of values, which leaves room for the protocol's own
_BEGIN, _COMMIT = Statement("BEGIN ISOLATION LEVEL READ COMMITTED"), Statement("COMMIT")
_SETTINGS = {
    # The estimate for a large write, or a poll of many queues, turns on JIT compilation, which takes far longer than
    # the statement.
    "jit": "off",
    # A queue's table grows and shrinks far faster than its statistics follow. Taking it for small, the planner would
    # read a whole listing and sort it to return one page. So each statement asks for the order of the index that suits
    # it at any size, and these leave the planner no other way.
    "enable_seqscan": "off",
    "enable_sort": "off",
}


class Wire(Protocol):
    """The connection, which `libpq.py` implements."""

    def query(self, text: str) -> list[Row]: ...

    def send(self, text: str) -> None: ...

    def receive(self) -> list[Row]: ...

    def prepare(self, statement: Statement) -> str: ...

    def run_together(self, statements: list[Statement]) -> list[Row]: ...


class Session:
    def __init__(self, wire: Wire, timeout: float, role: str | None = None) -> None:
        self.is_own = False
        self.role = role
        self._wire = wire
        millis = str(max(1, int(timeout * 1000)))
        # The second ends a client that froze between its values and its write, whose snapshot would hold back vacuum.
        self._settings = {"statement_timeout": millis, "idle_in_transaction_session_timeout": millis, **_SETTINGS}

    def own(self) -> None:
        """Set up a session that no other client will get."""
        lasting = {"default_transaction_isolation": "read committed", "plan_cache_mode": "force_generic_plan"}
        self._wire.query("; ".join(f"SET {name} = '{value}'" for name, value in (lasting | self._settings).items()))
        if self.role:
            self._wire.run_together([Statement("SELECT set_config('role', $1, false)", [self.role])])
        self.is_own = True

    def read(self, statement: Statement) -> list[Row]:
        if self.is_own:
            return self._run_together([statement])
        return self._run_together([_BEGIN, *self._setting_up(statement), statement, _COMMIT])

    def start_write(self, statement: Statement) -> Callable[[], list[Row]]:
        """Returns a function that finishes the write and gives its rows. The server starts on a large one at once."""
        if self.is_own and _fits_a_packet(statement):
            return partial(self._run_together, [*self._setting_up(statement), statement])
        values, text = staged(statement)
        if self.is_own:
            text = f"EXECUTE {self._wire.prepare(Statement(text))}"
        self._run_together([_BEGIN, *self._setting_up(statement), values])
        self._wire.send(f"{text}; COMMIT")
        return self._wire.receive

    def _setting_up(self, statement: Statement) -> list[Statement]:
        settings = {} if self.is_own else dict(self._settings)
        if self.role and not self.is_own:
            settings["role"] = self.role
        if statement.lock_timeout:
            settings["lock_timeout"] = str(statement.lock_timeout)
        return [set_local(settings)] if settings else []

    def _run_together(self, statements: list[Statement]) -> list[Row]:
        if self.is_own:
            for statement in statements:
                self._wire.prepare(statement)
        return self._wire.run_together(statements)


def _fits_a_packet(statement: Statement) -> bool:
    return sum(len(value.encode()) for value in statement.values if value) <= _FITS_A_PACKET
