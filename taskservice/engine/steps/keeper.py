"""The node's answers to what a pass asks. They run on the handler's thread, or on the one that serves its process."""

from itertools import count

from msgspec.structs import replace

from ...api.run import Fail
from ...errors import LeaseLost, StoreError
from ...model import children, journals, runs
from ...model.job_options import DeclaredOptions, complete_request
from ...model.record import Pipeline, Record
from ...model.registration import Request
from ...model.step_records import Children, Journal
from ...repository.children import cancel_calls, enlist_children
from ...repository.expiries import note_expiries
from ...repository.job_options import read_job_options
from ...repository.journals import JournalDamaged, read_entries, to_steps
from ...repository.pipelines import deliver
from ...repository.queues import add_queue_names
from ...timing.times import SECOND
from ..calls import Claim
from ..context import NodeContext
from .requests import ChildJob, Enlist, FindSuccess, Open, Opened, Put, StepReply, StepRequest, Stored
from .writer import StepWriter

_FEWEST_TRIES = 3
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.2


class StepKeeper:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._writer = StepWriter(context)

    def answer(self, claim: Claim, request: StepRequest) -> StepReply:
        """Raises `LeaseLost` or `Fail`. It tries for as long as a lease lasts, or a finished step would run again."""
        clock = self._context.clock
        give_up_at = clock.monotonic() + self._context.lease / SECOND
        for tries in count(1):
            try:
                return self._answer(claim, request)
            except JournalDamaged as error:
                self._read_leased(claim)  # the rows may be gone only because the work has ended elsewhere
                raise Fail(str(error)) from None
            except StoreError as error:
                if claim.revoked or (tries >= _FEWEST_TRIES and clock.monotonic() >= give_up_at):
                    raise LeaseLost(f"the steps of task {claim.record.id!r} could not be stored: {error}") from None
            self._context.new_event().wait(min(_SHORTEST_PAUSE * tries**2, _LONGEST_PAUSE))
        raise AssertionError

    def _answer(self, claim: Claim, request: StepRequest) -> StepReply:
        match request:
            case Open():
                return self._open(claim)
            case Put():
                return self._put(claim, request)
            case FindSuccess():
                return self._find_success(claim, request)
            case Enlist():
                return self._enlist(claim, request)

    def _open(self, claim: Claim) -> Opened:
        record, queue = claim.record, claim.queue
        assert queue is not None
        if queue.batch_size:
            raise Fail(f"the queue {queue.name!r} has a batch_size, and runs that share a call cannot wait apart")
        journal = journals.for_attempt(record, claim.attempt)
        return Opened(journal, read_entries(self._context.store, record.id, journal), record.since, queue.retry)

    def _put(self, claim: Claim, request: Put) -> Stored:
        if (change := self._writer.write(claim, request.write)) is None:
            raise StoreError("another transaction has locked the task")
        if change.after is None or change.after is change.before:
            raise _lease_lost(claim)
        claim.catch_up(change.after)
        return Stored(self._journal(claim).rows)

    def _find_success(self, claim: Claim, request: FindSuccess) -> Stored:
        claim.steps_in_transaction -= {request.step}
        record = self._read_leased(claim)
        journal = journals.for_attempt(record, claim.attempt)
        steps = to_steps(record.id, read_entries(self._context.store, record.id, journal, request.first_row))
        found = (step for step in steps.by_name.values() if (step.number, step.status) == (request.step, "succeeded"))
        return Stored(journal.rows, next(found, None))

    def _enlist(self, claim: Claim, request: Enlist) -> Stored:
        context, parent = self._context, self._read_leased(claim)
        store, journal = context.store, journals.for_attempt(parent, claim.attempt)
        if call := children.open_call(parent, journal.stamp, request.step):
            requests = self._requests(parent, call, request)
            queues = {one.queue for one in requests}
            note_expiries(store, requests)
            try:
                add_queue_names(store, queues)
            except ValueError as error:
                raise Fail(str(error)) from None
            written = enlist_children(store, parent.id, call, requests, now := context.clock.micros())
            # A cancel in the meantime has not seen the children that were stored after it.
            if not children.open_call(store.read([parent.id]).get(parent.id), call.stamp, call.step):
                written = cancel_calls(store, parent.id, [call], now)[0]
            deliver(store, written, now, skip_locked=True)
            claim.note_made_due(child.id for child in written)
            context.on_enqueued(queues)
        return Stored(journal.rows)

    def _requests(self, parent: Record, call: Children, request: Enlist) -> list[Request]:
        context, now = self._context, self._context.clock.micros()
        is_foreign = any(job.handler not in context.handlers for job in request.jobs)
        declared = (read_job_options(context.store) if is_foreign else {}) | context.job_options
        ids = children.child_ids(parent.id, call.stamp, call.step, call.started, range(call.count))
        return [
            replace(self._request(id, job, now, now + index, declared), trace=request.trace)
            for index, (id, job) in enumerate(zip(ids, request.jobs, strict=True))
        ]

    def _request(self, id: str, job: ChildJob, now: int, rank: int, declared: dict[str, DeclaredOptions]) -> Request:
        request = Request(id, job.queue, job.handler, job.definition, job.payload, now, rank, False, True)
        if job.definition.explicit is not None and job.handler in declared:
            # A request with a pipeline keeps its own id, and so takes no unique key from the job's declaration.
            request = complete_request(replace(request, pipeline=Pipeline()), declared[job.handler])
            request = replace(request, pipeline=None)
        elif job.handler in self._context.handlers:
            request = replace(request, definition=replace(job.definition, explicit=None))
        if (queue := self._context.queues.get(request.queue)) is None or not queue.payload_decoder:
            return request
        try:
            return replace(request, definition=queue.checked_definition(job.payload, request.definition, None))
        except ValueError as error:
            raise Fail(f"a child cannot be enqueued: {error}") from None

    def _journal(self, claim: Claim) -> Journal:
        return journals.for_attempt(claim.record, claim.attempt)

    def _read_leased(self, claim: Claim) -> Record:
        record = self._context.store.read([claim.record.id]).get(claim.record.id)
        if record is None or not runs.holds_lease(record, claim.token):
            raise _lease_lost(claim)
        claim.catch_up(record)
        return record


def _lease_lost(claim: Claim) -> LeaseLost:
    return LeaseLost(f"this run of task {claim.record.id!r} has lost its lease, so its step is not stored")
