import pytest

from draftset.gates.limits import Tripwire, passes
from draftset.recipe.gates import GateSettings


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


def test_the_tripwire_trips_at_the_thirty_second_reject_of_sixty_four():
    tripwire = Tripwire(GateSettings())
    symptoms = [tripwire.record(reason) for reason in ["", "empty_reasoning"] * 32]
    assert not any(symptoms[:-1])
    assert symptoms[-1] == "32 of its last 64 replies were rejected (empty_reasoning 32)"


def test_old_rejects_and_gates_that_are_off_do_not_trip_it():
    tripwire = Tripwire(GateSettings(repetition="100%"))
    reasons = ["error", "", ""] * 100 + ["repetition", "truncated"] * 64
    assert not any(tripwire.record(reason) for reason in reasons)
