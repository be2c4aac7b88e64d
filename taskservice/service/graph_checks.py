"""Checking the `after` of recurring tasks that are scheduled in bulk, without a read for each call.

Such a call is checked against the definitions that this process has just scheduled or read, which finds its own
mistakes at once. Another process may have changed one since, so the writer repeats the check for its whole batch.
"""

from collections.abc import Sequence
from functools import partial

from ..engine.context import NodeContext, Periodic
from ..model.record import Definition
from ..model.registration import Request
from ..repository.graph import check_definitions, read_definitions, warn_of_split_windows

_REMEMBERED_FOR = 10.0
_MOST_REMEMBERED = 50_000


class GraphChecks:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._recent: dict[str, Definition] = {}  # only a guess, so threads need no lock for it
        self._expiry = Periodic(context.clock, _REMEMBERED_FOR)
        self._unconfirmed: set[int] = set()  # the ranks of requests

    def remember(self, request: Request) -> None:
        self._forget_if_old()
        self._recent[request.id] = request.definition

    def accepts(self, request: Request) -> bool:
        """If so, call `forget` once the request is settled. If not, it needs the full check, and may yet pass that."""

        def read(ids: Sequence[str]) -> dict[str, Definition]:
            others = [id for id in ids if id != request.id]
            if unknown := [id for id in others if id not in recent]:
                recent.update(read_definitions(self._context.store, unknown))
            return {id: recent[id] for id in others}

        self._forget_if_old()
        recent = self._recent
        try:
            known = check_definitions(read, {request.id: request.definition})
        except (ValueError, KeyError):  # a task that is unknown may be a job that is on its way
            return False
        warn_of_split_windows([request.id], known, self._context.clock.micros())
        self._unconfirmed.add(request.rank)
        return True

    def forget(self, request: Request) -> None:
        self._unconfirmed.discard(request.rank)

    def refusals(self, batch: Sequence[Request]) -> dict[str, Exception]:
        """For the writer: which of the requests that `accepts` let through fail the check against the store."""
        if not self._unconfirmed or not any(request.rank in self._unconfirmed for request in batch):
            return {}
        read = partial(read_definitions, self._context.store)
        try:
            check_definitions(read, {request.id: request.definition for request in batch})
        except ValueError:
            self._recent = {}
            return self._refusals_one_by_one(batch)
        return {}

    def _refusals_one_by_one(self, batch: Sequence[Request]) -> dict[str, Exception]:
        accepted: dict[str, Definition] = {}
        refused: dict[str, Exception] = {}

        def read(ids: Sequence[str]) -> dict[str, Definition]:
            stored = read_definitions(self._context.store, [id for id in ids if id not in accepted])
            return stored | {id: accepted[id] for id in ids if id in accepted}

        for request in batch:
            try:
                if request.rank in self._unconfirmed:
                    check_definitions(read, {request.id: request.definition})
                accepted[request.id] = request.definition
            except ValueError as error:
                refused[request.id] = error
        return refused

    def _forget_if_old(self) -> None:
        if self._expiry.is_due() or len(self._recent) > _MOST_REMEMBERED:
            self._recent = {}
            self._expiry.done()
