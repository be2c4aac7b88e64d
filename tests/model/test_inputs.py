"""The shortcuts of `inputs` agree with the timeline, on random histories of an upstream task."""

from collections import Counter
from random import Random

from taskservice.model import edits, inputs, links, registration, runs, timeline
from taskservice.model.record import Backoff, Definition
from taskservice.model.schedule import Schedule
from taskservice.timing.times import HOUR

START = 500_000 * HOUR
RETRY = Backoff(0, 0, 1, 0, 0)


def register(record, id, random, time, now, **options):
    definition = Definition(Schedule(random.choice([1, 2, 3]) * HOUR), **options)
    return registration.register(record, registration.Request(id, "default", "work", definition, b"0", time, 0), now)


def history(random):
    """The revisions of an upstream task that runs, fails, and is changed by its users."""
    now = START
    record = register(None, "up", random, START, now, catch_up=random.choice([None, 1]))
    links.link(record, {"down": (START, None, 0)})
    for _ in range(30):
        now += random.choice([1, 1, HOUR, 2 * HOUR])
        past, choice = random.randrange(START - 3 * HOUR, now), random.randrange(30)
        if choice == 0:
            new = edits.resume(record, now) if record.paused else edits.pause(record, now)
        elif choice == 1:
            new = edits.backfill(record, past, min(past + 2 * HOUR, now), now)
        elif choice == 2:
            new = edits.give_up(record, past, now, now)
        elif choice == 3:
            new = register(record, "up", random, now, now)
        elif choice == 4:
            new = edits.trigger(record, now)
        elif record.lease:
            report = runs.Report(record.lease.token, "failed" if choice == 5 else "succeeded")
            new = runs.commit(record, report, now, RETRY, None)
        else:
            new = runs.claim(record, "node", now, now, now + 99 * HOUR, RETRY)
        record = new or record
        yield record, now


def test_a_clear_slice_is_not_held_and_misses_nothing_and_one_that_is_behind_is_held():
    seen = Counter()
    for seed in range(150):
        random = Random(seed)
        for upstream, now in history(random):
            time, lookback = random.randrange(START - 3 * HOUR, now + HOUR), random.choice([None, None, 5 * HOUR])
            record = register(None, "down", random, time, START, after=("up",), lookback=lookback)
            claimed = runs.claim(record, "node", record.next, record.next, record.next + HOUR, RETRY)
            held = inputs.blocked(record, upstream, timeline.pending(claimed))
            if inputs.is_clear(record, {"up": upstream}):
                seen["clear"] += 1
                assert not held and not inputs.missing(claimed, {"up": upstream}), seed
            elif inputs.is_behind(upstream, record):
                seen["behind"] += 1
                assert held, seed
    assert min(seen["clear"], seen["behind"]) > 200
