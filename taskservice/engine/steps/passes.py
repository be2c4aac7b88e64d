"""A *pass* is one call of a handler that uses steps. This is its view of the stored steps, and how it ends."""

from collections import defaultdict, deque
from functools import cached_property
from typing import NamedTuple, NoReturn, TypeVar

from ...api.run import Fail
from ...api.steps import Suspended
from ...errors import LeaseLost, StoreError
from ...model.journals import MOST_ROWS
from ...model.step_edits import StepWrite
from ...model.step_records import UNTIL_WOKEN, Signal, StepKind, StoredStep, Suspension, decode_entry
from ...model.steps import MOST_STEPS, Steps
from ...timing.times import utc_text
from ..calls import Channel, Claim
from ..running import outcomes
from ..running.outcomes import Outcome
from .requests import FindSuccess, Open, Opened, Put, StepReply, StepRequest, Stored

Reply = TypeVar("Reply", bound=StepReply)


class Unfinished(NamedTuple):
    """A step that cannot go on in this pass."""

    step: StoredStep
    error: BaseException | None = None  # if an attempt at it has failed just now
    fails_slice: bool = False  # it is tried again when its slice is replayed


class Pass:
    """Hold one lock around all calls to it."""

    def __init__(self, claim: Claim, channel: Channel) -> None:
        self.claim = claim
        self.channel = channel
        # Once this is set, it is the run's outcome whatever the handler does next, and no further step starts.
        self.outcome: Outcome | None = None
        self.error: BaseException | None = None
        self.is_closed = False  # the handler has returned
        self.rows = 0
        self._reached: set[str] = set()
        self._signals_read = 0
        self._may_have_unanswered_failure = True

    @cached_property
    def opened(self) -> Opened:
        opened = self.ask(Open(), Opened)
        self.rows, self._signals_read = opened.journal.rows, opened.journal.signals_read
        return opened

    @cached_property
    def steps(self) -> Steps:
        return Steps(map(decode_entry, self.opened.entries))

    @cached_property
    def unread(self) -> dict[str, deque[Signal]]:
        by_name: dict[str, deque[Signal]] = defaultdict(deque)
        for signal in self.steps.unread():
            by_name[signal.name].append(signal)
        return by_name

    def reach(self, name: str, kind: StepKind) -> StoredStep:
        """The stored step, or a new one, which is not stored yet."""
        self.check_may_go_on()
        if name in self._reached:
            self.refuse(
                f"the step name {name!r} is used twice. In a loop, put the item's id or number in the name; "
                "to read one signal many times, give each receive its own name and the same signal="
            )
        self._reached.add(name)
        steps = self.steps
        if (step := steps.by_name.get(name)) is not None:
            if step.kind != kind:
                self.leave_to_another_node(f"step {name!r} is stored as run.{step.kind}, and this code has run.{kind}")
            return step
        if len(steps.by_name) >= MOST_STEPS:
            self.refuse(f"step {name!r} is past the limit of {MOST_STEPS:,} steps: move some of them into children")
        self.check_room(name, 1)
        steps.next_number += 1
        return StoredStep(name, kind, steps.next_number - 1, self.channel.now())

    def check_may_go_on(self) -> None:
        if self.outcome is not None or self.is_closed or self.claim.check_cancelled():
            raise Suspended

    def check_room(self, name: str, rows: int) -> None:
        if self.rows + rows > MOST_ROWS:
            self.refuse(f"step {name!r} could take the stored steps past the limit of {MOST_ROWS:,} rows")

    def has_unanswered_failure(self) -> bool:
        if self._may_have_unanswered_failure:
            self._may_have_unanswered_failure = bool(self.steps.unanswered_failures())
        return self._may_have_unanswered_failure

    def write_of(self, step: StoredStep, awaited: list[int] | None = None) -> StepWrite:
        return StepWrite(step, self._signals_read + (step.received is not None), awaited or [])

    def store(self, step: StoredStep, awaited: list[int] | None = None) -> StoredStep:
        write = self.write_of(step, awaited)
        self.rows, self._signals_read = self.ask(Put(write), Stored).rows, write.signals_read
        self.steps.add(step)
        self._may_have_unanswered_failure |= step.status == "failed"
        return step

    def find_success(self, step: StoredStep, first_row: int) -> StoredStep | None:
        if found := self.ask(FindSuccess(step.number, first_row), Stored).step:
            self.steps.by_name[step.name] = found
        return found

    def ask(self, request: StepRequest, kind: type[Reply]) -> Reply:
        try:
            reply = self.channel.ask(self.claim, request)
        except (LeaseLost, StoreError) as error:
            self.end(Outcome("interrupted", outcomes.describe(error)), error)
        except Fail as error:
            self.refuse(str(error))
        assert isinstance(reply, kind)
        return reply

    def suspend(self, unfinished: list[Unfinished]) -> NoReturn:
        """End the pass until one of these steps can go on."""
        failed = max((one for one in unfinished if one.error), key=lambda one: one.fails_slice, default=None)
        if failed and failed.fails_slice:
            self.end(Outcome("failed", failed.step.error), failed.error)
        steps, first = [one.step for one in unfinished], (failed or unfinished[0]).step
        suspension = Suspension(
            first.name,
            first.kind,
            until=min(UNTIL_WOKEN if step.due is None else step.due for step in steps),
            signals=tuple(sorted({step.signal for step in steps if step.signal})),
            on_children=any(step.kind == "call" for step in steps),
            seen=self.opened.journal.arrivals,
        )
        error = failed.step.error if failed else None
        self.end(Outcome("suspended", error, reason=_why(first), suspension=suspension), failed and failed.error)

    def refuse(self, message: str) -> NoReturn:
        """For a mistake in the handler. It is not stored as a step's failure, so a retry works once that is mended."""
        self.end(Outcome("fatal", f"Fail: {message}"), Fail(message))

    def leave_to_another_node(self, reason: str) -> NoReturn:
        self.end(outcomes.of_misfit(ValueError(reason)), Fail(reason))

    def end(self, outcome: Outcome, error: BaseException | None = None) -> NoReturn:
        self.set_outcome(outcome, error)
        raise Suspended(outcome.reason or outcome.error)

    def set_outcome(self, outcome: Outcome, error: BaseException | None = None) -> None:
        if self.outcome is None and not self.is_closed:
            self.outcome, self.error = outcome, error


def _why(step: StoredStep) -> str:
    until = "" if step.due is None else f" until {utc_text(step.due)}"
    if step.kind == "call":
        return f"step {step.name!r} waits for {step.children:,} {'child' if step.children == 1 else 'children'}"
    if step.kind == "receive":
        return f"step {step.name!r} waits for the signal {step.signal!r}{until}"
    if step.kind == "sleep":
        return f"step {step.name!r} sleeps{until}"
    return f"step {step.name!r} failed in its attempt {step.attempts}, and waits{until}"
