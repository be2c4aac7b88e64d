"""The settings and the prepared statements of a PostgreSQL session.

A pooler lends a session to other clients between transactions. Behind one, nothing may be left in the session, so each
message carries its own settings and its statement is planned anew.
"""

from .postgres_sql import Statement

_SETTINGS = (
    # The estimate for a large write, or a poll of many queues, turns on JIT compilation, which takes far longer than
    # the statement.
    "jit = off",
    # A queue's table grows and shrinks far faster than its statistics follow. Taking it for small, the planner would
    # read a whole listing and sort it to return one page. So each statement asks for the order of the index that suits
    # it at any size, and these leave the planner no other way.
    "enable_seqscan = off",
    "enable_sort = off",
)


class Session:
    def __init__(self, timeout: float) -> None:
        self.is_own = False
        self._settings = (f"statement_timeout = {max(1, int(timeout * 1000))}", *_SETTINGS)
        self._names: dict[str, str] = {}  # of prepared statements, by their text
        self._unsure = False

    def own(self) -> str:
        """The message that sets up a session which no other client will get."""
        self.is_own = True
        lasting = "default_transaction_isolation = 'read committed'", "plan_cache_mode = force_generic_plan"
        return "; ".join(f"SET {setting}" for setting in (*lasting, *self._settings))

    def message(self, statement: Statement) -> str:
        """What to send, so that the statement runs as one transaction."""
        start = f"SET LOCAL lock_timeout = {statement.lock_timeout}; " if statement.lock_timeout else ""
        if not self.is_own:
            settings = "".join(f"SET LOCAL {setting}; " for setting in self._settings)
            return f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {settings}{start}{statement.inline()}"
        text, values, _ = statement
        if not values:
            return start + text
        if self._unsure:
            start, self._unsure = f"DEALLOCATE ALL; {start}", False
        if (name := self._names.get(text)) is None:
            name = self._names[text] = f"taskservice_{len(self._names)}"
            start += f"PREPARE {name} AS {text.format(*(f'${number + 1}' for number in range(len(values))))}; "
        return f"{start}EXECUTE {name}({', '.join(values)})"

    def note_failure(self) -> None:
        """A PREPARE outlives a rollback, so after a failed message it is not known which statements exist."""
        self._names, self._unsure = {}, True
