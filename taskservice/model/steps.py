"""What the entries of a journal add up to."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from .step_records import ChildOutcome, JournalEntry, Retried, Rewound, Signal, StoredStep, Woken

MOST_STEPS = 10_000
MOST_CHILDREN = 10_000


class Steps:
    def __init__(self, entries: Iterable[JournalEntry]) -> None:
        self.by_name: dict[str, StoredStep] = {}
        self.signals: dict[int, Signal] = {}
        self.outcomes: dict[int, dict[int, ChildOutcome]] = defaultdict(dict)  # by the step's number, then the child's
        self.next_number = 0  # no number is used twice, because the ids of children are made of it
        # A retry forgets a failed step, but not that it started: it may have undone some of an earlier step's work.
        self._last_started = -1
        for entry in entries:
            self.add(entry)

    def add(self, entry: JournalEntry) -> None:
        match entry:
            case StoredStep():
                # A failure can be written after a success, if the step's transaction commits late.
                if (old := self.by_name.get(entry.name)) is None or old.status != "succeeded":
                    self.by_name[entry.name] = entry
                self.next_number = max(self.next_number, entry.number + 1, entry.first_follower)
                self._last_started = max(self._last_started, entry.number)
            case Signal():
                self.signals[entry.number] = entry
            case ChildOutcome():
                self.outcomes[entry.step][entry.index] = entry
            case Retried():
                self._reopen_failures()
            case Rewound():
                self.by_name = {name: step for name, step in self.by_name.items() if step.number < entry.step}
                self._last_started = max((step.number for step in self.by_name.values()), default=-1)
            case Woken():
                for step in self.in_order():
                    if step.kind in ("step", "sleep") and not step.has_ended and step.due is not None:
                        self.by_name[step.name] = replace(step, due=min(step.due, entry.at))

    def in_order(self) -> list[StoredStep]:
        return sorted(self.by_name.values(), key=lambda step: step.number)

    def unread(self) -> list[Signal]:
        """Oldest first."""
        read = {step.received for step in self.by_name.values()}
        return [signal for number, signal in self.signals.items() if number not in read]

    def unanswered_failures(self) -> list[StoredStep]:
        """The failures after which no step has started. The handler has not acted on them, so a retry may undo them."""
        last = self._last_started
        return [step for step in self.by_name.values() if step.status == "failed" and step.first_follower > last]

    def _reopen_failures(self) -> None:
        for step in self.unanswered_failures():
            if step.kind == "call":  # its children keep their ids, and those that have succeeded their results
                self.by_name[step.name] = replace(step, status="waiting", ended=None, error=None, first_follower=0)
                outcomes = self.outcomes[step.number].items()
                self.outcomes[step.number] = {index: outcome for index, outcome in outcomes if outcome.error is None}
            else:
                del self.by_name[step.name]
