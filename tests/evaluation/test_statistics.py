import pytest

from draftset.evaluation.analysis import Analysis
from draftset.evaluation.passes import Measured
from draftset.evaluation.slices import Slice
from tests.evaluation.calibration import coverage, verdicts

CHAT = [Slice("datasets", "chat")]


def test_pooling_weighs_by_tokens_and_the_mean_by_requests():
    found = Analysis([Measured("a", CHAT, [900], [300]), Measured("b", CHAT, [10], [10])], 0)
    figures = found.figures(0)
    assert (figures["acceptance_length"], figures["mean_per_request"]) == (910 / 310, 2)
    assert figures["after_first_token"] == 908 / 310


def test_more_turns_of_the_same_conversations_do_not_narrow_an_interval():
    once = [Measured(str(n), CHAT, [100 + 9 * n], [50]) for n in range(12)]
    intervals = [Analysis(each, 0).figures(0)["interval"] for each in (once, once * 5)]
    assert intervals[0] == pytest.approx(intervals[1])


def test_one_conversation_has_no_interval_and_no_verdict():
    found = Analysis([Measured("a", CHAT, [90, 90], [90, 10])], 0)
    assert found.figures(0)["interval"] is None
    assert found.comparisons()[0]["verdict"] == "unclear"


@pytest.mark.slow
def test_intervals_hold_the_truth_about_95_times_in_100():
    assert all(0.91 <= share <= 0.985 for share in coverage(20, 250))


@pytest.mark.slow
def test_equal_drafts_seldom_differ_on_any_of_many_slices():
    """Judged one by one, twenty slices would raise an alarm two times in three."""
    alarms = sum(set(verdicts(seed, 20, 8)[1].values()) != {"unclear"} for seed in range(12))
    assert alarms <= 1


@pytest.mark.slow
def test_a_loss_in_one_slice_is_found_behind_a_gain_on_the_whole():
    whole, by_slice = verdicts(0, 6, 25, lambda n: 0.15 - 0.35 * (n % 6 == 0))
    assert whole == "better" and list(by_slice.values()) == ["worse"] + ["better"] * 5
