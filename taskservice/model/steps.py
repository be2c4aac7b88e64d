"""What the entries of a journal add up to."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import count

from msgspec.structs import replace

from .step_records import ChildOutcome, JournalEntry, MovedOn, Retried, Rewound, Signal, StoredStep, Woken

MOST_STEPS = 10_000
MOST_CHILDREN = 10_000


class Steps:
    def __init__(self, entries: Iterable[JournalEntry]) -> None:
        self.by_name: dict[str, StoredStep] = {}
        self.signals: dict[int, Signal] = {}
        self.outcomes: dict[int, dict[int, ChildOutcome]] = defaultdict(dict)  # by the step's number, then the child's
        self.next_number = 0  # no number is used twice, because the ids of children are made of it
        self.end_order: dict[str, int] = {}  # for the steps that have ended, the order in which the handler saw that
        self.standing_failures: set[str] = set()
        self.cancelled: dict[str, MovedOn] = {}
        self._places = count()
        for entry in entries:
            self.add(entry)

    def add(self, entry: JournalEntry) -> None:
        match entry:
            case StoredStep():
                # A failure can be written after a success, if the step's transaction commits late.
                if (old := self.by_name.get(entry.name)) is None or old.status != "succeeded":
                    self.by_name[entry.name] = entry
                    if entry.has_ended:
                        self.end_order[entry.name] = next(self._places)
                self.next_number = max(self.next_number, entry.number + 1)
            case MovedOn():
                self.standing_failures.update(entry.failed)
                self.end_order |= zip(entry.failed, self._places, strict=False)
                self.cancelled |= dict.fromkeys(entry.cancelled, entry)
            case Signal():
                self.signals[entry.number] = entry
            case ChildOutcome():
                self.outcomes[entry.step][entry.index] = entry
            case Retried():
                self._reopen_failures()
            case Rewound():
                self.by_name = {name: step for name, step in self.by_name.items() if step.number < entry.step}
                self.standing_failures &= self.by_name.keys()
                self.cancelled = {name: mark for name, mark in self.cancelled.items() if mark.follower <= entry.step}
            case Woken():
                for step in self.in_order():
                    if step.kind in ("step", "sleep") and not step.has_ended and step.due is not None:
                        self.by_name[step.name] = replace(step, due=min(step.due, entry.at))

    def in_order(self) -> list[StoredStep]:
        return sorted(self.by_name.values(), key=lambda step: step.number)

    def unread(self) -> list[Signal]:
        """Oldest first."""
        read = {step.received for step in self.by_name.values() if step.name not in self.cancelled}
        return [signal for number, signal in self.signals.items() if number not in read]

    def open_failures(self) -> list[StoredStep]:
        """Those that the handler has not moved on from, so that a retry may undo them."""
        failed = (step for step in self.by_name.values() if step.status == "failed")
        return [step for step in failed if step.name not in self.standing_failures]

    def _reopen_failures(self) -> None:
        for step in self.open_failures():
            if step.kind == "call":  # its children keep their ids, and those that have succeeded their results
                self.by_name[step.name] = replace(step, status="waiting", ended=None, error=None)
                outcomes = self.outcomes[step.number].items()
                self.outcomes[step.number] = {index: outcome for index, outcome in outcomes if outcome.error is None}
            else:
                del self.by_name[step.name]
