"""What a history must never show. Each rule looks at one task and yields (slice, detail)."""

from collections import defaultdict
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from .events import FOREVER, Committed, Ended, Excused, Fault, Leased, Owed, Scheduled, Started

# A slice that is lost this often in a row has failed, and waits for its replay.
_LOSSES_A_TRY = 3


class Violation(NamedTuple):
    verdict: str
    task: str
    slice: int
    detail: str

    def __str__(self):
        return f"{self.verdict}: task {self.task!r}, slice {self.slice}: {self.detail}"


def check(events, *, through, grace=0):
    """The violations in a history, whose ledger was read after its last run ended.

    Every acknowledged slice up to `through` must be accounted for. A fault excuses its node for
    `grace` microseconds more: pass the lease, since a node needs a while to notice and recover.
    """
    faults, by_task = [], defaultdict(lambda: defaultdict(list))
    for event in events:
        (faults if isinstance(event, Fault) else by_task[event.task][type(event)]).append(event)
    violations = []
    for task, own in by_task.items():
        story = _Story(own, faults, through, grace)
        for verdict, rule in RULES.items():
            violations += [
                Violation(verdict, task, slice, detail)
                for slice, detail in rule(story)
                if not story.is_excused(verdict, slice)
            ]
    return violations


class _Story:
    """The events of one task."""

    def __init__(self, events, faults, through, grace):
        self.through = through
        self.schedules = events[Scheduled]
        self.runs = sorted(events[Started], key=attrgetter("at"))
        self.ends = {end.token: end for end in events[Ended]}
        self.leased_at = {seen.token: seen.at for seen in sorted(events[Leased], key=attrgetter("at"))}
        self.ledger = events[Committed]
        self.attempts = [line for line in self.ledger if line.token is not None]
        self.owed = events[Owed]
        self._excuses = events[Excused]
        self._faults = faults
        self._grace = grace

    def is_excused(self, verdict, slice):
        return any(verdict in excuse.verdicts and excuse.first <= slice <= excuse.last for excuse in self._excuses)

    @property
    def faulty_nodes(self):
        return {fault.node for fault in self._faults}

    def had_fault(self, node, start, end, skew=False):
        return any(
            fault.node in (None, node) and fault.at <= end and start <= fault.until + self._grace
            for fault in self._faults
            if fault.skew or not skew
        )


def _settles(line):
    return line.final or line.outcome in ("succeeded", "skipped", "cancelled")


def _lost(story):
    settled = [line for line in story.ledger if _settles(line)]
    singles = {line.slice for line in settled}
    ranges = [(line.slice, line.last) for line in settled if line.last] + [(o.first, o.last) for o in story.owed]
    promised = {
        slice
        for schedule in story.schedules
        for slice in range(schedule.first, min(schedule.last, story.through) + 1, schedule.step or FOREVER)
    }
    for slice in sorted(promised - singles):
        if not any(first <= slice <= last for first, last in ranges):
            yield slice, "it was acknowledged, and is not succeeded, owed, failed, cancelled or skipped"
    finished = {(run.slice, run.token) for run in story.runs if run.token in story.ends and story.ends[run.token].ok}
    for line in story.ledger:
        if line.outcome == "succeeded" and (line.slice, line.token) not in finished:
            yield line.slice, f"token {line.token} is committed as succeeded, but no such run returned"


def _early(story):
    for run in story.runs:
        clock = run.at if run.clock is None else run.clock
        if clock < run.slice:
            yield run.slice, f"{run.node} started it {run.slice - clock} microseconds early"


def _overlapped(story):
    running = []
    for run in story.runs:
        running = [old for old in running if old.token not in story.ends or story.ends[old.token].at > run.at]
        for old in running:
            # A third node with a wrong clock may have ended the lease early, and finished before this run began.
            takers = [other.node for other in story.runs if old.token < other.token < run.token]
            if any(story.had_fault(node, old.at, run.at, skew=True) for node in (old.node, run.node, *takers[:1])):
                continue
            both_leased = min(story.leased_at.get(old.token, -1), story.leased_at.get(run.token, -1)) >= run.at
            # Of two runs, the one with the lower token is the one that may have lost its lease.
            stale = min(old, run, key=attrgetter("token"))
            # A suspend stops one of a node's clocks. If the other is then set back, a lost lease looks valid again.
            if both_leased and story.had_fault(stale.node, run.at, story.leased_at[stale.token], skew=True):
                both_leased = False
            if both_leased or not story.had_fault(stale.node, old.at, run.at):
                yield run.slice, f"{run.node} started token {run.token} while {old.node} ran token {old.token}"
        running.append(run)


def _committed_twice(story):
    outcomes = {}
    for line in story.attempts:
        if line.token in outcomes:
            yield line.slice, f"token {line.token} is committed as {outcomes[line.token]} and as {line.outcome}"
        outcomes[line.token] = line.outcome
    settled = sorted((line for line in story.ledger if _settles(line) and not line.final), key=attrgetter("slice"))
    succeeded = {line.slice for line in settled if line.outcome == "succeeded"}
    for one, other in pairwise(line for line in settled if not line.last or line.last == line.slice):
        if one.slice == other.slice and one.slice in succeeded:
            yield one.slice, f"it is committed as {one.outcome} and as {other.outcome}"
    # A range names only its ends, so only they are sure to be slices that it covers.
    for line in settled:
        if line.last and line.last != line.slice:
            for slice in succeeded & {line.slice, line.last}:
                yield slice, f"it is committed as succeeded and as {line.outcome}"


def _replayed_out_of_order(story):
    if not any(schedule.step for schedule in story.schedules):
        return
    ordered = all(schedule.ordered for schedule in story.schedules)
    owed = {}  # for each failed slice, when it was last tried
    newest, replay_failed = -1, False
    lines = [line for line in story.ledger if not story.is_excused("replayed_out_of_order", line.slice)]
    for tried, line in enumerate(_without_restarts(lines)):
        slice = line.slice
        if line.token is None:
            owed = {old: when for old, when in owed.items() if not slice <= old <= (line.last or slice)}
            continue
        older = sorted(old for old in owed if old < slice)
        if ordered and older:
            yield slice, f"the task is ordered, and slice {older[0]} has not succeeded"
        elif slice in owed:
            if passed := [old for old in older if owed[old] < owed[slice]]:
                yield slice, f"it was replayed before the older slice {passed[0]}"
        elif slice < newest:
            yield slice, f"its first attempt came after that of slice {newest}"
        elif older and not replay_failed:
            yield slice, f"it ran before the replay of slice {older[0]}"
        if slice > newest:
            newest, replay_failed = slice, False
        elif not older:
            replay_failed = line.outcome != "succeeded"
        owed[slice] = tried
        if _settles(line):
            del owed[slice]


def _without_restarts(lines):
    """A slice that was lost or snoozed stays current, so its next attempt is part of the same try."""
    following = iter([line.slice for line in lines if line.token is not None][1:])
    losses = 0
    for line in lines:
        if line.token is not None:
            losses += line.outcome == "lost"
            again = next(following, None) == line.slice
            if again and line.outcome in ("lost", "snoozed") and losses < _LOSSES_A_TRY:
                continue
            losses = 0
        yield line


def _repeated(story):
    outcomes = {line.token: line for line in story.attempts}
    previous = {}
    for run in sorted(story.runs, key=attrgetter("token")):
        old, previous[run.slice] = previous.get(run.slice), run
        if old is None:
            continue
        line = outcomes.get(old.token)
        if line and line.outcome == "succeeded":
            yield run.slice, f"{run.node} ran it under token {run.token} after token {old.token} had succeeded"
        elif line and line.outcome in ("failed", "snoozed"):
            continue
        else:
            start, end = sorted((old.at, run.at))
            # A node whose clock is past the bound can take a lease over, and hand it back without starting.
            takers = story.faulty_nodes if line and line.outcome == "lost" else ()
            skewed = any(story.had_fault(node, start, end, skew=True) for node in (run.node, *takers))
            if not (skewed or story.had_fault(old.node, start, end)):
                yield run.slice, f"{run.node} ran it again, though nothing was wrong with {old.node}"


def _token_out_of_order(story):
    for old, new in pairwise(story.attempts):
        if new.token < old.token:
            yield new.slice, f"token {new.token} was accepted after token {old.token}"
    highest, seen = None, set()
    for run in story.runs:
        if run.token in seen:
            yield run.slice, f"token {run.token} was given to two runs"
        elif highest and run.token < highest.token:
            # A node that froze just before the handler's first line starts late, under an old token.
            frozen = story.had_fault(run.node, highest.at, run.at)
            if not (frozen or story.had_fault(highest.node, highest.at, run.at, skew=True)):
                yield run.slice, f"{run.node} started token {run.token} after token {highest.token}"
        else:
            highest = run
        seen.add(run.token)


RULES = {
    "lost": _lost,
    "early": _early,
    "overlapped": _overlapped,
    "committed_twice": _committed_twice,
    "replayed_out_of_order": _replayed_out_of_order,
    "repeated": _repeated,
    "token_out_of_order": _token_out_of_order,
}
