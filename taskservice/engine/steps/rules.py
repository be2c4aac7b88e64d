"""What each kind of step does when a pass reaches it. A method returns the step's value, raises, or is `Unfinished`.

Nothing here waits for a step: `stepper.py` decides what an unfinished one means for a plain or an async handler.
"""

from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from ...api.run import Fail, Snooze
from ...api.step_results import ResultType, result_type
from ...api.step_runner import CallChildren, Receive, Sleep, Waiting, Work
from ...api.steps import StepFailed, json_value
from ...api.task import spec_of
from ...errors import LeaseLost
from ...model.runs import retry_wait
from ...model.step_records import StoredStep
from ..calls import NOT_COMMITTED
from ..running import outcomes
from ..running.outcomes import Outcome, RemoteError
from ..running.tracing import current_trace
from .passes import Pass, Unfinished
from .requests import ChildJob, Enlist, Stored


@dataclass(slots=True)
class StepAttempt:
    """One call of a step's function."""

    work: Work
    step: StoredStep
    result_type: ResultType
    first_row: int
    succeeds_itself: bool = False  # it has called `succeed_in`, so only the store says whether it succeeded


class Rules:
    def __init__(self, this_pass: Pass) -> None:
        self._pass = this_pass
        self._now = this_pass.channel.now
        self._has_called_a_function = False

    def begin(self, work: Work) -> StepAttempt | Unfinished | Any:
        """A `StepAttempt` says that the function is to be called now, and `finish` after it."""
        step = self._pass.reach(work.name, "step")
        try:
            kind = result_type(work.function)
        except TypeError as error:
            self._pass.refuse(f"step {work.name!r} cannot run: {error}")
        if step.has_ended:
            return self._value_of(step, kind)
        if step.due is not None and step.due > self._now():
            return Unfinished(step)
        if self._has_called_a_function and self._pass.channel.stopping:
            self._pass.end(Outcome("snoozed", delay=1, reason="its node is stopping, so it goes on elsewhere"))
        self._note_start(step)
        self._has_called_a_function = True
        return StepAttempt(work, step, kind, self._pass.rows)

    def finish(self, attempt: StepAttempt, result: Any, error: Exception | None) -> Unfinished | Any:
        if attempt.succeeds_itself:
            if committed := self._pass.find_success(attempt.step, attempt.first_row):
                return self._value_of(committed, attempt.result_type)
            error = error or RuntimeError(NOT_COMMITTED)
        if self._pass.claim.saw_cancel:  # the function was told to stop, and may have skipped any of its work
            self._pass.check_may_go_on()
        if error is not None:
            return self._fail(attempt, error)
        try:
            step = self.succeeded(attempt, result)
        except TypeError as cause:
            return self._fail(attempt, Fail(str(cause)))  # another attempt would only repeat its effect
        return self._value_of(self._pass.store(step), attempt.result_type)

    def succeeded(self, attempt: StepAttempt, result: Any) -> StoredStep:
        json, details = attempt.result_type.encode(result)
        step = self._ended(attempt.step, None)
        return replace(step, attempts=step.attempts + 1, result=json, details=details)

    def wait(self, waiting: Waiting) -> Unfinished | Any:
        match waiting:
            case Sleep():
                return self._sleep(waiting)
            case Receive():
                return self._receive(waiting)
            case CallChildren():
                return self._call(waiting)

    def _note_start(self, step: StoredStep) -> None:
        """A step that follows a failure may undo its work. From then on no retry may reopen the failed step."""
        if self._pass.has_unanswered_failure() and step.name not in self._pass.steps.by_name:
            self._pass.store(step)

    def _fail(self, attempt: StepAttempt, error: Exception) -> Unfinished | Any:
        if isinstance(error, Snooze):
            self._pass.end(outcomes.of_error(error))
        if isinstance(error, LeaseLost):
            self._pass.end(Outcome("interrupted", outcomes.describe(error)), error)
        step = replace(attempt.step, attempts=attempt.step.attempts + 1, error=outcomes.describe(error))
        due = None if isinstance(error, Fail) else self._retry_time(attempt.work, step)
        step = self._pass.store(
            self._ended(step, step.error) if due is None else replace(step, status="waiting", due=due)
        )
        # A transaction that was still open may have been committed while that write waited for it.
        if attempt.succeeds_itself and (committed := self._pass.find_success(step, attempt.first_row)):
            step = committed
        if step.has_ended:
            return self._value_of(step, attempt.result_type)
        return Unfinished(step, error, fails_slice=attempt.work.retry is None and not self._pass.claim.record.is_job)

    def _retry_time(self, work: Work, step: StoredStep) -> int | None:
        """None if the step is out of attempts."""
        claim, now = self._pass.claim, self._now()
        definition = claim.record.definition
        if work.retry is None and not claim.record.is_job:
            is_last = definition.max_attempts is not None and claim.attempt.count >= definition.max_attempts
            return None if is_last else 0
        retry = work.retry or definition.retry or self._pass.opened.retry
        return now + retry_wait(retry, claim.record.id, step.attempts) if step.attempts <= retry.times else None

    def _sleep(self, sleep: Sleep) -> Unfinished | None:
        step = self._pass.reach(sleep.name, "sleep")
        if step.has_ended:
            return None
        due = step.due
        if due is None:
            due = step.started + sleep.duration if sleep.until is None else sleep.until
        if due <= self._now():
            self._pass.store(self._ended(step, None))
            return None
        return self._waiting(step, replace(step, due=due))

    def _receive(self, receive: Receive) -> Unfinished | Any:
        if not self._pass.claim.record.is_job:
            self._pass.refuse(f"step {receive.name!r} waits for a signal, and only a job can be sent one: call a child")
        step = self._pass.reach(receive.name, "receive")
        if not step.has_ended:
            is_new, unread = step.status != "waiting", self._pass.unread[receive.signal]
            due = step.started + receive.timeout if is_new and receive.timeout is not None else step.due
            # The time of sending decides, so that a backlog or an outage does not change the outcome.
            if unread and (is_new or due is None or unread[0].sent <= due):
                step = replace(self._ended(step, None), signal=receive.signal, received=unread.popleft().number)
            elif due is not None and self._has_timed_out(due):
                error = f"TimeoutError: the signal {receive.signal!r} did not come in time"
                step = replace(self._ended(step, error), signal=receive.signal)
            else:
                return self._waiting(step, replace(step, signal=receive.signal, due=due))
            self._pass.store(step)
        if step.received is None:
            raise TimeoutError(f"step {step.name!r}: the signal {step.signal!r} did not come in time")
        return json_value(self._pass.steps.signals[step.received].value)

    def _has_timed_out(self, due: int) -> bool:
        """The present time would not do: a signal may have come in time since this pass read the steps."""
        return due <= self._pass.opened.complete_at

    def _call(self, call: CallChildren) -> Unfinished | Any:
        step = self._pass.reach(call.name, "call")
        if step.name not in self._pass.steps.by_name:
            step = replace(step, status="waiting", children=len(call.tasks))
        reported = self._pass.steps.outcomes[step.number]
        if len(reported) < step.children:
            self._enlist(call, step, [index for index in range(step.children) if index not in reported])
            return Unfinished(step)
        ordered = [reported[index] for index in range(step.children)]
        errors = [] if call.return_exceptions else [outcome.error for outcome in ordered if outcome.error is not None]
        if not step.has_ended:
            self._pass.store(self._ended(step, errors[0] if errors else None))
        if errors:
            raise _failure(step.name, errors[0])
        results = [json_value(one.result) if one.error is None else _failure(step.name, one.error) for one in ordered]
        if call.is_single and len(results) != 1:
            self._pass.leave_to_another_node(f"step {step.name!r} has {len(results):,} children, and this code has one")
        return results[0] if call.is_single else results

    def _enlist(self, call: CallChildren, step: StoredStep, awaited: list[int]) -> None:
        if len(call.tasks) != step.children:
            self._pass.refuse(
                f"step {step.name!r} called {step.children:,} children, and now has {len(call.tasks):,}. "
                "Make the list in an earlier step, so that every pass gets the same"
            )
        if all(one.step != step.number for one in self._pass.opened.journal.calls):
            self._pass.check_room(step.name, len(awaited))
            self._pass.store(step, awaited)
        jobs = [ChildJob(task.queue, task.handler, *spec_of(task)) for task in call.tasks]
        self._pass.ask(Enlist(step.number, jobs, current_trace()), Stored)

    def _waiting(self, stored: StoredStep, step: StoredStep) -> Unfinished:
        step = replace(step, status="waiting")
        return Unfinished(step if step == stored else self._pass.store(step))

    def _ended(self, step: StoredStep, error: str | None) -> StoredStep:
        if error is None:
            return replace(step, status="succeeded", ended=self._now(), error=None, due=None)
        first_follower = self._pass.steps.next_number
        return replace(step, status="failed", ended=self._now(), error=error, due=None, first_follower=first_follower)

    def _value_of(self, step: StoredStep, kind: ResultType) -> Any:
        if step.status == "failed":
            raise _failure(step.name, step.error or "")
        try:
            return kind.decode(step.result, step.details)
        except ValueError as error:
            self._pass.leave_to_another_node(f"the stored result of step {step.name!r} does not fit: {error}")


def _failure(name: str, error: str) -> StepFailed:
    """Its cause is text even on the first pass, so that a handler cannot act differently on a later one."""
    failure = StepFailed(name, error)
    failure.__cause__ = RemoteError(error)
    return failure
