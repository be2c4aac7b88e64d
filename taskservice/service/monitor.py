"""The service's view of the whole cluster: nodes, lag and health."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime
from itertools import chain

from ..api.checks import check_id
from ..api.explanations import Explanation
from ..api.views import Health, LeaseInfo, NodeInfo, QueueStatus, Status
from ..engine.background import Background
from ..engine.cluster.membership import NodeReport
from ..engine.context import NodeContext
from ..engine.explaining.chain import Explainer
from ..engine.explaining.waiting import Waiting
from ..errors import SchemaError, StoreError
from ..model import inputs
from ..model.record import CORRUPT, OWING, RECURRING, Record, job_listing
from ..model.spans import FOREVER
from ..repository.damage import damaged
from ..repository.indexes import UNKNOWN_UPSTREAMS, WITH_DEADLINES
from ..repository.migration import OlderNodesAlive, check_migration
from ..repository.pipelines import read_many
from ..repository.queue_states import read_pauses
from ..stores.candidates import Candidate
from ..stores.migrations import check_version
from ..timing.times import SECOND, Duration, duration_micros, to_datetime, to_micros, to_timedelta
from . import behind
from .accounts import Account, at_least
from .connection import Connection
from .node_runner import NodeRunner
from .reader import Reader

STALLED_AFTER = 60


class Monitor:
    def __init__(self, context: NodeContext, connection: Connection, reader: Reader, runner: NodeRunner) -> None:
        self._context = context
        self._connection = connection
        self._reader = reader
        self._runner = runner

    def health(self, stalled_after: Duration) -> Health:
        patience = duration_micros(stalled_after, "stalled_after")
        context, background = self._context, self._runner.background
        problems = []
        try:
            if background and background.is_preparing and background.is_alive:
                return self._health_before_migration()
            self._connection.store.ping()
            check_version(self._connection.store.schema_version(), context.store.description)
            if background is None:
                oldest = self._reader.oldest_work()
            else:
                oldest = {name: self._connection.store.earliest(name, context.handlers) for name in context.served()}
            reports = self._reader.reports()
            problems = self._damage() + self._stalls(oldest, reports, patience)
        except SchemaError as error:
            return Health((str(error),))
        except StoreError as error:
            return Health((f"the store is away: {error}",))
        problems += self._own_problems(background, oldest, patience) if background else _node_problems(reports)
        return Health(tuple(problems))

    def _health_before_migration(self) -> Health:
        """Waiting for the older nodes is healthy, or a rolling deploy would never stop them."""
        with suppress(OlderNodesAlive):
            check_migration(self._context.store, self._context.clock)
        return Health(())

    def _own_problems(self, background: Background, oldest: dict[str, Candidate | None], patience: int) -> list[str]:
        context, node = self._context, background.node
        problems = node.problems() + [f"this node's thread {name} has died" for name in background.dead_threads()]
        if (trouble := node.trouble) is not None:
            problems.append(f"this node cannot work: {trouble}")
        elif context.clock.monotonic() - node.stepped_at > max(patience, context.lease) / SECOND:
            problems.append("this node's loop has stopped")
        for due in oldest.values():
            if due and (why := node.guard.failure(due.id, due.rev)) and context.clock.micros() - due.wake >= patience:
                problems.append(f"this node cannot run task {due.id!r}, and no other has: {why}")
        return problems

    def status(self, visit: Callable[[Record], object] | None = None) -> Status:
        """With `visit`, every recurring task that has not ended is read, and given to it."""
        store, reports, oldest = self._connection.store, self._reader.reports(), self._reader.oldest_work()
        now = self._context.clock.micros()
        reads_all = visit is not None or behind.could_be_any(oldest.values(), reports, now)
        others = behind.every_task(store, RECURRING) if reads_all else behind.running(store, reports)
        seen: set[str] = set()  # a task can move from one listing to the other between the two reads
        listed = owing = owed = failed = held = 0
        for record in chain(behind.every_task(store, OWING), others):
            if record.status == "cancelled" or record.id in seen:
                continue
            if visit:
                visit(record)
            if record.spans:
                listed += 1
                seen.add(record.id)
            if (account := Account(record, now)).is_owing:
                owing += 1
                owed += at_least(account.owed)
                held += at_least(account.held)
                failed += at_least(account.failed)
        pauses = read_pauses(store, now)
        queues = tuple(
            QueueStatus(
                name,
                to_timedelta(max(now - due.wake, 0) if due else 0),
                sum(name in report.queues for report in reports),
                name in pauses,
                to_datetime(pauses[name].until) if name in pauses and pauses[name].until < FOREVER else None,
            )
            for name, due in oldest.items()
        )
        return Status(
            store=store.description,
            health=Health(
                (*self._damage(), *self._stalls(oldest, reports, STALLED_AFTER * SECOND), *_node_problems(reports))
            ),
            nodes=tuple(map(node_info, reports)),
            queues=queues,
            tasks=store.count(RECURRING) + listed,
            owing_tasks=owing,
            owed_slices=owed,
            failed_slices=failed,
            failed_jobs=sum(store.count(job_listing(name, "failed")) for name in oldest),
            corrupt=store.count(CORRUPT),
            schema_version=store.schema_version(),
            held_slices=held,
            late_slices=sum(at_least(Account(record, now).late) for record in self._with_deadlines()),
            unknown_upstreams=self._unknown_upstreams(),
        )

    def explain(self, id: str, time_slice: datetime | None) -> Explanation:
        slice = None if time_slice is None else to_micros(time_slice, "time_slice")
        self._reader.find(check_id(id))
        return Explainer(self._connection.store, self._waiting(), self._context.clock.micros()).explain(id, slice)

    def _with_deadlines(self) -> Iterable[Record]:
        return read_many(self._connection.store, list(WITH_DEADLINES.read(self._connection.store))).values()

    def _unknown_upstreams(self) -> tuple[tuple[str, str], ...]:
        """The index is only a hint: a task may have been created, changed or cancelled since it was written."""
        pairs = [
            (id, upstream) for upstream, ids in UNKNOWN_UPSTREAMS.read(self._connection.store).items() for id in ids
        ]
        found = read_many(self._connection.store, sorted({id for pair in pairs for id in pair}))
        return tuple(
            (id, upstream)
            for id, upstream in sorted(pairs)
            if id in found and found[id].status == "live" and upstream in found[id].definition.after
            if inputs.usable(found.get(upstream)) is None
        )

    def _damage(self) -> list[str]:
        return [value.problem for value in damaged(self._connection.store)]

    def _stalls(self, oldest: dict[str, Candidate | None], reports: list[NodeReport], patience: int) -> list[str]:
        now = self._context.clock.micros()
        problems = []
        for queue, due in oldest.items():
            if due is None or now - due.wake < patience:
                continue
            able = [report for report in reports if report.can_run(queue, due.handler)]
            if all(now - report.moved.get(queue, {}).get(due.handler, 0) >= patience for report in able):
                if self._is_held_on_purpose(due):
                    continue
                cause = "its nodes make no progress" if able else f"no node serves it with the handler {due.handler!r}"
                problems.append(
                    f"queue {queue!r}: task {due.id!r} has been due for {(now - due.wake) // SECOND} s, and {cause}"
                )
        return problems

    def _is_held_on_purpose(self, due: Candidate) -> bool:
        record = self._connection.store.read([due.id]).get(due.id)
        return record is not None and self._waiting().why(record)[0] in ("queue_paused", "rate_limit")

    def _waiting(self) -> Waiting:
        is_node = self._runner.background is not None or self._runner.ticker is not None
        return Waiting(self._context, is_node and not self._connection.stopping)


def _node_problems(reports: list[NodeReport]) -> list[str]:
    return [f"node {report.node}: {problem}" for report in reports for problem in report.problems]


def node_info(report: NodeReport) -> NodeInfo:
    leases = tuple(
        LeaseInfo(id, to_datetime(slice), report.node, token, to_datetime(expiry))
        for id, slice, token, expiry in report.leases
    )
    started, seen = to_datetime(report.started), to_datetime(report.seen)
    return NodeInfo(report.node, started, seen, report.workers, tuple(report.queues), tuple(report.handlers), leases)
