"""A *pass* is one call of a handler that uses steps. This is its view of the stored steps, and how it ends."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, NoReturn, TypeVar

from ...api.run import Fail
from ...api.steps import Suspended
from ...errors import LeaseLost, StoreError
from ...model.journals import MOST_ROWS
from ...model.step_edits import StepWrite
from ...model.step_records import UNTIL_WOKEN, MovedOn, Signal, StepKind, StoredStep, Suspension, decode_entry
from ...model.steps import MOST_STEPS, Steps
from ...timing.times import utc_text
from ..calls import Channel, Claim
from ..running import outcomes
from ..running.outcomes import Outcome
from .requests import FindSuccess, Open, Opened, Put, StepReply, StepRequest, Stored

T = TypeVar("T")
Reply = TypeVar("Reply", bound=StepReply)


class Unfinished(NamedTuple):
    """A step that cannot go on in this pass."""

    step: StoredStep
    error: BaseException | None = None  # if an attempt at it has failed just now
    fails_slice: bool = False  # it is tried again when its slice is replayed


class Pass:
    """A handler may have steps on several threads. Hold `lock` to read or write the steps."""

    def __init__(self, claim: Claim, channel: Channel) -> None:
        self.claim = claim
        self.channel = channel
        self.lock = threading.RLock()
        # Once this is set, it is the run's outcome whatever the handler does next, and no further step starts.
        self.outcome: Outcome | None = None
        self.error: BaseException | None = None
        self.is_closed = False  # the handler has returned
        self.rows = 0
        self._reached: set[str] = set()
        self._signals_read = 0
        self._unfinished: list[Unfinished] = []
        # What the handler has seen, and the store has not. It is stored when the handler starts another step.
        self._seen_failures: list[str] = []
        self._cancellations: deque[tuple[str, int]] = deque()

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

    @cached_property
    def _unseen_failures(self) -> set[str]:
        return {step.name for step in self.steps.open_failures()}

    def locked(self, action: Callable[[], T]) -> T:
        with self.lock:
            return action()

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

    def note_failures_seen(self) -> None:
        """One failure is raised, but what the handler does about it may concern all that there are."""
        self._seen_failures += sorted(self._unseen_failures, key=self.steps.end_order.__getitem__)
        self._unseen_failures.clear()

    def note_cancelled(self, name: str, awaited: int) -> None:
        """It takes no lock, because the event loop must not wait for a write."""
        self._cancellations.append((name, awaited))

    @property
    def has_moved_on(self) -> bool:
        while self._cancellations and self._cancellations[0][0] in self.steps.cancelled:
            self._cancellations.popleft()
        return bool(self._seen_failures or self._cancellations)

    def write_of(self, step: StoredStep) -> StepWrite:
        return StepWrite(step, self._signals_read + (step.received is not None))

    def store(self, step: StoredStep, awaited: list[int] | None = None) -> StoredStep:
        """It may be the start of a step, so it also stores what the handler has moved on from."""
        write = self.write_of(step)
        write.awaited = awaited or []
        if self.has_moved_on:
            noted = (self._cancellations.popleft() for _ in range(len(self._cancellations)))
            cancelled = {name: awaited for name, awaited in noted if name not in self.steps.cancelled}
            write.moved_on = MovedOn(self.steps.next_number - 1, tuple(self._seen_failures), cancelled)
            write.cancelled_calls = [
                self.steps.by_name[name].number for name in cancelled if name in self.steps.by_name
            ]
            self._seen_failures = []
            self.steps.add(write.moved_on)
        return self._write(write)

    def store_attempt(self, step: StoredStep) -> StoredStep:
        """For a step whose function has ended. It began before anything that the handler has seen since."""
        return self._write(self.write_of(step))

    def _write(self, write: StepWrite) -> StoredStep:
        self.rows, self._signals_read = self.ask(Put(write), Stored).rows, write.signals_read
        self.steps.add(write.step)
        if write.step.status == "failed":
            self._unseen_failures.add(write.step.name)
        return write.step

    def find_success(self, step: StoredStep, first_row: int) -> StoredStep | None:
        if found := self.ask(FindSuccess(step.number, first_row), Stored).step:
            self.steps.add(found)
            self._unseen_failures.discard(found.name)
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
        """End the pass until one of these steps can go on. A step on another thread may yet add itself to them."""
        if self._unfinished or (self.outcome is None and not self.is_closed):
            self._unfinished += unfinished
            self.outcome, self.error = self._suspension(self._unfinished)
        raise Suspended

    def _suspension(self, unfinished: list[Unfinished]) -> tuple[Outcome, BaseException | None]:
        failed = max((one for one in unfinished if one.error), key=lambda one: one.fails_slice, default=None)
        if failed and failed.fails_slice:
            return Outcome("failed", failed.step.error), failed.error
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
        return Outcome("suspended", error, reason=_why(first), suspension=suspension), failed and failed.error

    def hand_on(self, step: StoredStep) -> NoReturn:
        suspension = Suspension(step.name, step.kind, until=self.channel.now(), seen=self.opened.journal.arrivals)
        reason = f"its node is stopping, so step {step.name!r} is left to another"
        self.end(Outcome("suspended", reason=reason, suspension=suspension))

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
