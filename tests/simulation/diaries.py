"""What the witness knows of the steps of one job or slice. It shares only the stored form with the product."""

from copy import deepcopy
from dataclasses import dataclass, field
from itertools import count

import msgspec
from msgspec.structs import replace

from taskservice.model.step_records import ChildOutcome, Retried, Signal, StoredStep, decode_entry

_moments = count(1)


@dataclass
class Known:
    """One step."""

    stored: StoredStep
    began: int
    ended: int = 0
    revision: int = 0  # the one that ended it
    value: object = None
    is_undone: bool = False  # a function has begun that makes up for its failure
    raised_in: set = field(default_factory=set)  # the tokens of the runs that have got a failure since it failed
    stands: bool = False  # one of those runs has gone on with another step, so no retry reopens its failure
    outcomes: dict = field(default_factory=dict)  # of its children, by index. None is a failure


@dataclass
class Sent:
    signal: Signal
    key: str | None
    stored_at: int  # by true time
    reader: str | None = None


class Diary:
    """Its methods yield a verdict and its details for each thing that is wrong."""

    def __init__(self):
        self.steps = {}
        self.signals = []
        self._entries = []

    def news(self, entries):
        """The entries that a write has added, or None if it has lost some. Only an unfinished step may be replaced."""
        old, self._entries = self._entries, entries
        kept = len(old)
        if entries[:kept] != old:
            kept, last = kept - 1, decode_entry(old[-1])
            if entries[:kept] != old[:kept] or len(entries) == kept or getattr(last, "has_ended", True):
                return None
        return list(map(decode_entry, entries[kept:]))

    def add(self, entry, record, now, skew, key):
        match entry:
            case StoredStep():
                yield from self._add_step(entry, record, skew)
            case Signal():
                if key and any((sent.signal.name, sent.key) == (entry.name, key) for sent in self.signals):
                    yield "signal_twice", f"{entry.name} is stored twice with the key {key}"
                self.signals.append(Sent(entry, key, now))
            case ChildOutcome() if call := self.numbered(entry.step):
                if entry.index in call.outcomes:
                    yield "wrong_outcome", f"child {entry.index} of {call.stored.name} has reported twice"
                call.outcomes[entry.index] = _value(entry.result)
            case Retried():
                self._reopen()

    def rewound(self, name):
        """The diary of the job that runs again from this step. A run that has lost its lease keeps the old one."""
        new = deepcopy(self)
        new.steps = {other: step for other, step in new.steps.items() if step.began < self.steps[name].began}
        for step in new.steps.values():
            step.is_undone = False
        for sent in new.signals:
            sent.reader = sent.reader if sent.reader in new.steps else None
        return new

    def numbered(self, number):
        return next((step for step in self.steps.values() if step.stored.number == number), None)

    def unread(self, name=None):
        return [sent for sent in self.signals if sent.reader is None and name in (None, sent.signal.name)]

    def can_go_on(self, name):
        step = self.steps[name]
        if step.stored.kind == "call":
            return len(step.outcomes) == step.stored.children
        return step.stored.kind == "receive" and bool(self.unread(step.stored.signal))

    def _add_step(self, entry, record, skew):
        if (step := self.steps.get(entry.name)) is None:
            step = self.steps[entry.name] = Known(entry, next(_moments))
        if step.ended:
            if entry != step.stored:  # a write that timed out may be repeated
                verdict = "failure_reopened" if step.stored.status == "failed" else "step_repeated"
                yield verdict, f"{entry.name} had {step.stored.status}, and is now stored as {entry.status}"
            return
        # A step that a deploy has put ahead of a failed one starts before the handler gets that failure, so it is no
        # answer to it.
        for failed in self.steps.values():
            if record.lease and record.lease.token in failed.raised_in:
                failed.stands = True
        due, step.stored = step.stored.due, entry
        if not entry.has_ended:
            return
        step.ended, step.revision, step.value = next(_moments), record.rev, _value(entry.result)
        if entry.kind == "receive":
            yield from self._read(step, due, skew)
        elif entry.kind == "call":
            step.value = [step.outcomes.get(index) for index in range(entry.children)]
            if not self.can_go_on(entry.name):
                yield "wrong_outcome", f"{entry.name} has ended before all its children"

    def _read(self, step, due, skew):
        entry, unread = step.stored, self.unread(step.stored.signal)
        if entry.received is None:
            if unread and unread[0].stored_at < (due or entry.started) - skew:
                yield "signal_lost", f"{entry.name} timed out, though its signal was stored in time"
        elif unread and unread[0].signal.number == entry.received:
            unread[0].reader, step.value = entry.name, _value(unread[0].signal.value)
        elif any(sent.signal.number == entry.received for sent in unread):
            yield "signal_lost", f"{entry.name} has passed over an older signal"
        else:
            yield "signal_twice", f"{entry.name} has read signal {entry.received}, which is not unread"

    def _reopen(self):
        for name, step in list(self.steps.items()):
            if step.stored.status != "failed" or step.is_undone or step.stands:
                continue
            if step.stored.kind == "call":
                step.stored, step.ended = replace(step.stored, status="waiting"), 0
                step.outcomes = {index: value for index, value in step.outcomes.items() if value is not None}
            else:
                del self.steps[name]


def _value(json):
    return json and msgspec.json.decode(json)
