import pytest

from tests.checker import Committed, Ended, Excused, Fault, Leased, Log, Owed, Scheduled, Started, check, read_logs

EVERY_100 = Scheduled("t", 100, step=100)


def run(slice, token, start, end, outcome="succeeded", node="a"):
    events = [Started("t", slice, token, node, start)]
    if end is not None:
        events.append(Ended("t", token, end, ok=outcome != "failed"))
    if outcome:
        events.append(Committed("t", slice, outcome, token))
    return events


def in_turn(*attempts):
    """Runs one after the other. A negative slice fails."""
    return [
        event
        for token, slice in enumerate(attempts, 1)
        for event in run(abs(slice), token, 1000 * token, 1000 * token + 1, "failed" if slice < 0 else "succeeded")
    ]


def verdicts(*events, through=0, grace=0):
    return sorted((found.verdict, found.slice) for found in check(events, through=through, grace=grace))


def test_a_clean_history_passes():
    events = [*run(100, 1, 100, 110), *run(200, 2, 205, 210, "failed"), *run(200, 3, 300, 301), *run(300, 4, 301, 305)]
    assert verdicts(EVERY_100, *events, through=399) == []


def test_a_slice_with_no_outcome_is_lost():
    assert verdicts(EVERY_100, *in_turn(100, 300), through=300) == [("lost", 200)]


def test_a_job_that_never_ran_is_lost_once_it_is_due():
    assert verdicts(Scheduled("t", 150), through=149) == []
    assert verdicts(Scheduled("t", 150), through=9999) == [("lost", 150)]


def test_a_failed_attempt_does_not_account_for_its_slice():
    assert verdicts(EVERY_100, *in_turn(-100), through=100) == [("lost", 100)]


@pytest.mark.parametrize(
    "account",
    [
        Committed("t", 100, "skipped", last=200),
        Committed("t", 100, "cancelled", last=200),
        Owed("t", 100, 200),
        Excused("t", ("lost",), 100, 200),
    ],
)
def test_other_ways_to_account_for_slices(account):
    assert verdicts(EVERY_100, account, through=300) == [("lost", 300)]


def test_the_failed_list_accounts_for_a_slice():
    assert verdicts(Scheduled("t", 100), Committed("t", 100, "failed", 1, final=True), through=100) == []


def test_a_success_without_a_finished_run_is_lost():
    assert verdicts(*run(100, 1, 100, None)) == [("lost", 100)]


def test_early_goes_by_the_nodes_clock():
    assert verdicts(Started("t", 100, 1, "a", at=99)) == [("early", 100)]
    assert verdicts(Started("t", 100, 1, "a", at=150, clock=99)) == [("early", 100)]
    assert verdicts(Started("t", 100, 1, "a", at=50, clock=100)) == []


OVERLAP = [*run(100, 1, 100, 250, "lost"), *run(200, 2, 200, 210, node="b")]
BOTH_LEASED = [Leased("t", 1, 205), Leased("t", 2, 200)]


@pytest.mark.parametrize(
    ("more", "is_violation"),
    [
        ([], True),
        ([Fault("freeze", 110, 240, "a")], False),
        ([Fault("no quorum", 110, 190)], False),
        ([Fault("freeze", 110, 240, "b")], True),
        ([Fault("freeze", 10, 20, "a")], True),
        ([Fault("freeze", 110, 240, "a"), Leased("t", 1, 105), Leased("t", 2, 200)], False),
        ([Fault("freeze", 110, 240, "a"), *BOTH_LEASED], True),
        ([Fault("clock", 110, 240, "b", skew=True), *BOTH_LEASED], False),
        ([Fault("freeze", 110, 240, "a"), Fault("clock", 203, 240, "a", skew=True), *BOTH_LEASED], False),
        ([Fault("freeze", 110, 240, "a"), Fault("clock", 207, 240, "a", skew=True), *BOTH_LEASED], True),
        ([Fault("freeze", 110, 240, "a"), Fault("clock", 203, 240, "b", skew=True), *BOTH_LEASED], True),
        ([Fault("clock", 203, 240, "a", skew=True), *BOTH_LEASED], True),
    ],
)
def test_an_overlap_needs_a_lost_lease_or_a_wrong_clock(more, is_violation):
    assert verdicts(*OVERLAP, *more) == [("overlapped", 200)] * is_violation


@pytest.mark.parametrize(("skewed", "is_violation"), [("c", False), ("d", True)])
def test_a_third_nodes_clock_excuses_an_overlap_only_if_it_took_the_lease(skewed, is_violation):
    events = [*run(100, 1, 100, 250, "lost"), *run(100, 2, 150, 160, node="c"), *run(200, 3, 200, 210, node="b")]
    assert (("overlapped", 200) in verdicts(*events, Fault("clock", 140, 170, skewed, skew=True))) == is_violation


def test_grace_lengthens_a_fault():
    assert verdicts(*OVERLAP, Fault("cut off", 10, 20, "a"), grace=80) == []


def test_no_fault_excuses_a_second_success():
    events = [*run(100, 1, 100, 110), *run(100, 2, 120, 130, node="b"), Fault("anything", 0, skew=True)]
    assert verdicts(*events) == [("committed_twice", 100), ("repeated", 100)]
    assert verdicts(*events, Excused("t", ("committed_twice", "repeated"), 100, 100)) == []


def test_a_token_has_one_outcome():
    assert verdicts(Committed("t", 100, "lost", 1), *run(100, 1, 100, 110)) == [("committed_twice", 100)]


@pytest.mark.parametrize("last", [None, 300])
def test_a_slice_is_not_both_run_and_written_off(last):
    assert verdicts(*in_turn(100), Committed("t", 100, "skipped", last=last)) == [("committed_twice", 100)]


@pytest.mark.parametrize(
    ("attempts", "culprit"),
    [
        ((-100, 100, 200), None),
        ((-100, -100, -200, -100, 300, 200, 100, 400), None),
        ((-100, 200, 100), 200),
        ((-100, -100, 200, 300), 300),
        ((-100, -100, -200, 200), 200),
        ((-100, -100, -200, 100, 300), 300),
        ((200, 100), 100),
    ],
)
def test_replay_order(attempts, culprit):
    assert verdicts(EVERY_100, *in_turn(*attempts)) == ([("replayed_out_of_order", culprit)] if culprit else [])


def test_the_current_slice_follows_a_replay_that_used_its_last_attempt():
    *events, last_attempt = in_turn(-100, -100, -200, -100)
    final = Committed("t", 100, "failed", last_attempt.token, final=True)
    assert verdicts(EVERY_100, *events, final, *run(300, 5, 5000, 5001)) == []


def test_a_lost_slice_resumes_ahead_of_older_ones_even_after_a_pause():
    lost = [*run(200, 3, 3000, 3001, "lost"), Fault("kill", 3001), Committed("t", 300, "skipped")]
    assert verdicts(EVERY_100, *in_turn(-100, -100), *lost, *run(200, 4, 4000, 4001)) == []


@pytest.mark.parametrize(("losses", "expected"), [(2, [("replayed_out_of_order", 200)]), (3, [])])
def test_the_attempt_after_a_third_loss_is_a_replay(losses, expected):
    lost = [Committed("t", 100, "lost", token) for token in range(-losses, 0)]
    assert verdicts(EVERY_100, *lost, *in_turn(-100, 200)) == expected


def test_an_ordered_task_waits_for_its_failed_slice():
    ordered = Scheduled("t", 100, step=100, ordered=True)
    assert verdicts(ordered, *in_turn(-100, -100, 100, 200)) == []
    assert verdicts(ordered, *in_turn(-100, -100, 200)) == [("replayed_out_of_order", 200)]


def test_a_third_nodes_wrong_clock_explains_a_lost_run_only_while_it_is_wrong():
    events = [*run(100, 1, 100, 110, "lost"), *run(100, 3, 200, 210)]
    assert verdicts(*events, Fault("clock", 105, 150, "c", skew=True)) == []
    assert verdicts(*events, Fault("clock", 10, 20, "c", skew=True)) == [("repeated", 100)]


def test_a_repeat_needs_a_fault_on_the_node_that_ran_it():
    events = [*run(100, 1, 100, 110, "lost"), *run(100, 2, 200, 210, node="b")]
    assert verdicts(*events) == [("repeated", 100)]
    assert verdicts(*events, Fault("kill", 115, node="c")) == [("repeated", 100)]
    assert verdicts(*events, Fault("kill", 115, node="a")) == []


def test_tokens_rise():
    events = [*run(100, 2, 100, 110), *run(200, 1, 200, 210)]
    assert verdicts(*events) == [("token_out_of_order", 200)] * 2
    assert verdicts(*events, Fault("anything", 0, skew=True)) == [("token_out_of_order", 200)]


def test_a_token_is_used_once():
    events = [*run(100, 1, 100, 110, None), *run(200, 1, 200, 210, None), Fault("anything", 0)]
    assert ("token_out_of_order", 200) in verdicts(*events)


def test_a_frozen_node_may_start_late_under_its_old_token():
    events = [Committed("t", 100, "lost", 1), *run(100, 2, 200, 210, node="b"), *run(100, 1, 300, 310, None)]
    assert verdicts(*events, Fault("freeze", 100, 300, "a")) == []


def test_logs_round_trip_without_a_line_cut_short(tmp_path):
    events = [EVERY_100, *OVERLAP, *BOTH_LEASED, Fault("kill", 1), Owed("t", 1, 2), Excused("t", ("lost",))]
    log = Log(tmp_path / "a.jsonl")
    log.add(*events)
    log.close()
    with open(tmp_path / "a.jsonl", "ab") as file:
        file.write(b'{"kind":"star')
    assert read_logs([tmp_path / "a.jsonl"]) == events
