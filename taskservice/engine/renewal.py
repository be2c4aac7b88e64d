"""Renewing a node's leases. It runs on a thread of its own, and shares no lock with the node's steps."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from ..errors import StoreError
from ..model import runs
from ..model.record import Lease, Record
from ..repository.successes import find_success
from ..runtime.gil import quick_switching
from ..stores.deadlines import answering_within
from ..timing.times import SECOND
from .calls import Call, Claim
from .context import NodeContext, Periodic
from .guard import Guard
from .leases import Leases
from .limits.extending import extend_slots
from .reporter import Reporter

# Renew when this share of a lease is left before its holder's deadline. A new one has 0.8.
_RENEW_AT = 0.55
# A finished call is about to be committed, and a renewal would only make that write start over.
_RENEW_FINISHED_AT = 0.35
# However long the lease, a run's first renewal comes after this many seconds: `pause` waits to see it.
_FIRST_RENEWAL = 2.5
# A request gets this share of the lease, which leaves time for another on a new connection.
_PATIENCE = 0.2
_LEAST_PATIENCE = 1.0  # seconds
_WHILE_LOCKED = 0.7
_CLAIMS_A_WRITE = 2000


class Renewer:
    def __init__(self, context: NodeContext, leases: Leases, guard: Guard, reporter: Reporter) -> None:
        self._context = context
        self._leases = leases
        self._guard = guard
        self._reporter = reporter
        self.period = min(context.lease / SECOND / 20, 0.5)
        self._rounds = Periodic(context.clock, self.period * 0.9)
        self._patience = self._first_patience = max(context.lease / SECOND * _PATIENCE, _LEAST_PATIENCE)
        self._since_failure = Periodic(context.clock, context.lease / SECOND)

    def with_deadline(self, action: Callable[[], None]) -> None:
        """For all that this thread asks of the store. The store's own `timeout` can be as long as the lease."""
        if self._since_failure.is_due():
            # An outage can end while there is nothing to renew, and must not leave the deadline long.
            self._patience = self._first_patience
        try:
            with answering_within(self._patience):
                action()
        except StoreError:
            # The store may be slow and not silent, and then only a longer wait can succeed.
            self._patience = min(self._patience * 2, max(self._context.lease / SECOND, _LEAST_PATIENCE))
            self._since_failure.done()
            raise

    def renew(self) -> None:
        if not self._leases.held or not self._rounds.is_due():
            return
        self._rounds.done()
        # In this order, a call that finishes meanwhile is seen twice and not missed.
        calls = list(dict.fromkeys([*self._leases.calls.copy(), *self._leases.uncommitted]))
        if ageing := self._ageing(calls):
            self.with_deadline(lambda: self._extend(ageing, calls))
            self._patience = self._first_patience

    def _extend(self, ageing: Sequence[tuple[Call, Claim]], calls: list[Call]) -> None:
        with quick_switching:
            queues = {call.queue.name for call, _ in ageing}
            limits = extend_slots(self._context, [call for call in calls if call.queue.name in queues])
            for start in range(0, len(ageing), _CLAIMS_A_WRITE):
                self._write(ageing[start : start + _CLAIMS_A_WRITE], limits)

    def _ageing(self, calls: list[Call]) -> list[tuple[Call, Claim]]:
        context = self._context
        now, monotonic = context.clock.micros(), context.clock.monotonic()
        ageing = []
        for call in calls:
            if call.reports and call.started is None:
                continue  # it is being handed back
            margin = context.lease * (_RENEW_FINISHED_AT if call.reports else _RENEW_AT)
            is_long = not call.reports and call.started and monotonic - call.started[1] >= _FIRST_RENEWAL
            for claim in call.claims:
                wall, steady = claim.deadline
                is_unmarked = is_long and claim.record.lease and not claim.record.lease.started
                if (wall - now < margin or steady - monotonic < margin / SECOND or is_unmarked) and not claim.revoked:
                    ageing.append((call, claim))
        return ageing

    def _write(self, ageing: Sequence[tuple[Call, Claim]], limits: dict[Call, int | None]) -> None:
        context = self._context
        now, monotonic = context.clock.micros(), context.clock.monotonic()
        wanted = {
            claim.record.id: (call, claim, expiry)
            for call, claim in ageing
            if (expiry := limits.get(call, now + context.lease)) is not None
        }

        def decide(id: str, record: Record) -> Record | None:
            call, claim, expiry = wanted[id]
            return runs.renew(record, claim.token, now, expiry, call.started is not None)

        known = {id: claim.record for id, (_, claim, _) in wanted.items()}
        guarded = self._guard.wrap(decide, now)
        changes = context.store.change(list(wanted), guarded, known, skip_locked=True) if wanted else {}
        for id, (before, after) in changes.items():
            call, claim, expiry = wanted[id]
            if after is not None and after is not before and after.lease:
                claim.record, claim.deadline = after, context.deadline(expiry, now, monotonic)
            elif after is not None and runs.holds_lease(after, claim.token):
                claim.stopped = runs.is_stopped(after)
            elif call.reports:
                continue  # the node's own commit may have ended the lease
            elif find_success(context.store, after, claim.token):  # by `succeed_in`: there is no lease left to lose
                # It keeps coming up for renewal, which extends its place under a concurrency limit.
                claim.deadline = context.deadline(expiry, now, monotonic)
                claim.record = replace(claim.record, lease=Lease(context.node, claim.token, expiry, started=True))
            else:
                self._reporter.lease_lost(claim, "another node has taken it over")
        for id in wanted.keys() - changes.keys():
            _, claim, expiry = wanted[id]
            if claim.succeeds_itself or claim.steps_in_transaction:
                # Its own transaction has locked the record, so no node can take it over. The extension is short
                # enough that the next round looks again, as a rollback may leave a lease that has expired.
                claim.deadline = context.deadline(min(expiry, now + int(context.lease * _WHILE_LOCKED)), now, monotonic)
