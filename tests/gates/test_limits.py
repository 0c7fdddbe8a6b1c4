import pytest

from draftset.gates.limits import most_in_a_round, passes


@pytest.mark.parametrize(
    ("count", "total", "limit", "passed"),
    [
        (10, 1000, 0.01, True),
        (11, 1000, 0.01, False),
        (4, 20, 0.01, True),  # noise
        (5, 20, 0.01, False),
        (2, 4, 0.01, False),  # half the dataset
        (1, 100_000, 0, False),
        (0, 0, 0, True),
        (20, 20, 1, True),
    ],
)
def test_a_gate_needs_five_replies_or_half_the_dataset_unless_it_is_strict(
    count, total, limit, passed
):
    assert passes(count, total, limit) is passed


@pytest.mark.parametrize(
    ("count", "total", "passed"),
    [(3, 100, True), (12, 100, False), (5, 5, False), (130, 10_000, True)],
)
def test_a_round_fails_only_beyond_what_chance_would_give(count, total, passed):
    assert (count <= most_in_a_round(total, 0.01, 1)) is passed
