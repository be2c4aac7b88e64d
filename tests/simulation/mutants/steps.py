"""Safeguards of durable steps."""

from itertools import count

from msgspec.structs import replace

from taskservice.engine.steps import keeper
from taskservice.engine.steps.rules import Rules
from taskservice.model import children, journals, step_edits
from taskservice.model.steps import Steps
from taskservice.repository import children as stored_children

from . import step_races
from .tools import Mutant, returning, swapped, wrapped

_numbers = count()


def _tail_only(store, id, journal, first_row=0):
    return list(journal.tail)


def _ignore_refusal(put, self, claim, request):
    try:
        return put(self, claim, request)
    except keeper.LeaseLost:
        return keeper.Stored(0)


def _every_failure(steps):
    return [step for step in steps.by_name.values() if step.status == "failed"]


def _forget_that_they_started(reopen, steps):
    reopen(steps)
    steps.standing_failures.clear()


def _forget_failed_calls(steps):
    for step in steps.open_failures():
        del steps.by_name[step.name]


def _keep_rows(changed_rows, old, new):
    return {key: row for key, row in changed_rows(old, new).items() if row is not None}


def _drop_early_signals(start_afresh, record, keep_replacement):
    start_afresh(record, False)


def _wake_by_any_clock(wake, record, journal, now):
    wake(record, journal, now)
    record.current = replace(record.current, due=now)


def _as_if_not_running(follow_up, store, records, *arguments):
    return follow_up(store, [replace(record, lease=None) for record in records], *arguments)


MUTANTS = [
    Mutant("a pass reads the rows of its steps", swapped(keeper, "read_entries", _tail_only), "failing steps"),
    Mutant(
        "the token fences a step's write", returning(step_edits, "holds_lease", True), step_races.step_of_a_stale_run
    ),
    Mutant(
        "a refused step ends its pass",
        wrapped(keeper.StepKeeper, "_put", _ignore_refusal),
        step_races.step_of_a_stale_run,
    ),
    Mutant(
        "a failure stands once a later step has begun",
        swapped(Steps, "open_failures", _every_failure),
        "failing steps",
        "failure_reopened",
    ),
    Mutant(
        "a step after a failure is stored before it begins",
        returning(Rules, "_note_start"),
        step_races.crash_in_a_refund,
    ),
    Mutant(
        "a retry remembers that a forgotten step had begun",
        wrapped(Steps, "_reopen_failures", _forget_that_they_started),
        step_races.two_retries_after_a_failed_refund,
    ),
    Mutant("a slice keeps its steps while it is owed", returning(journals, "_owed_ranges", {}), "steps in slices"),
    Mutant("a replacement has no steps", returning(journals, "start_afresh"), "signals", "steps_inherited"),
    Mutant("dropped steps take their rows", wrapped(journals, "changed_rows", _keep_rows), "signals", "row_left"),
    Mutant("a signal wakes its job", returning(journals, "wake"), "signals", "wake_up_lost"),
    Mutant(
        "a suspension looks at what came during the pass",
        returning(journals, "has_missed_arrivals", False),
        "signals",
        "wake_up_lost",
    ),
    Mutant(
        "a signal is read once",
        swapped(Steps, "unread", lambda steps: [*steps.signals.values()]),
        "signals",
        "signal_twice",
    ),
    Mutant(
        "a repeated key is dropped",
        swapped(step_edits, "_hash_of", lambda *_: next(_numbers)),
        "signals",
        "signal_twice",
    ),
    Mutant(
        "a timeout is judged as of the read of the signals",
        swapped(Rules, "_has_timed_out", lambda rules, due: due <= rules._now()),
        step_races.signal_during_a_pass_that_outlasts_the_timeout,
    ),
    Mutant(
        "a replacement keeps the signals sent to it",
        wrapped(journals, "start_afresh", _drop_early_signals),
        step_races.signal_for_a_replacement,
    ),
    Mutant(
        "woken work is not due before its time",
        wrapped(journals, "wake", _wake_by_any_clock),
        step_races.signal_from_a_slow_clock,
    ),
    Mutant("the last child wakes its caller", returning(journals, "wake"), "children", "wake_up_lost"),
    Mutant(
        "a child's outcome is taken once",
        swapped(children, "is_awaited", lambda call, caller: caller.round == call.round),
        step_races.outcome_reported_twice,
    ),
    Mutant(
        "an outcome counts only in its own round",
        swapped(children, "is_awaited", lambda call, caller: children._is_pending(call.pending, caller.index)),
        step_races.old_failure_reported_after_a_retry,
    ),
    Mutant("a retried call keeps its children", swapped(Steps, "_reopen_failures", _forget_failed_calls), "children"),
    Mutant("another node takes over a follow-up", returning(journals, "wake_for_follow_up"), "children"),
    Mutant("a cancelled caller cancels its children", returning(children, "cancel_abandoned"), "children", "orphaned"),
    Mutant(
        "children are cancelled again when the cancelled run has ended",
        wrapped(stored_children, "follow_up", _as_if_not_running),
        step_races.crash_after_children_that_a_cancel_missed,
    ),
    Mutant(
        "a run looks for a cancel once it has stored children",
        returning(keeper, "cancel_calls", ([], True)),
        step_races.children_stored_after_the_lease,
    ),
]
