"""The tripwire alone. tests/simulation has it in whole runs."""

from collections import Counter

import pytest

from draftset.gates.tripwire import Outlook, Tripwire

LIMITS = {"error": 0.01, "repetition": 0.05, "noise": 1}


def first_trip(reasons, *, total=100_000, order=None, staying=(), is_retry=False):
    """How many replies had come. With an `order`, all are sent first, and finish in that order."""
    tripwire = Tripwire(LIMITS, 1, Outlook(Counter(dict(staying)), total))
    places = [tripwire.send(is_retry=is_retry) for _ in reasons] if order else None
    for count, number in enumerate(sorted(range(len(reasons)), key=order), 1):
        place = places[number] if places else tripwire.send(is_retry=is_retry)
        if tripwire.record(reasons[number], place, "a", total - len(places or range(count))):
            return count
    return None


def every(nth, reason, count):
    return [reason if number % nth == 0 else "" for number in range(count)]


def test_all_bad_is_stopped_within_32_replies():
    assert first_trip(["error"] * 100) == 32


@pytest.mark.parametrize("healthy", [0, 20_000])
def test_a_fifth_bad_is_stopped_within_150_replies_whenever_it_begins(healthy):
    assert 0 < first_trip(every(200, "error", healthy) + every(5, "error", 500)) - healthy <= 150


@pytest.mark.parametrize("bad_first", [True, False])
def test_the_order_in_which_replies_finish_does_not_matter(bad_first):
    reasons = every(35, "repetition", 25_600)
    assert not first_trip(reasons, order=lambda number: bool(reasons[number]) != bad_first)


def test_retries_and_gates_that_are_off_do_not_count():
    assert not first_trip(["error"] * 500, is_retry=True)
    assert not first_trip(["noise", "truncated"] * 500)


def test_a_short_burst_in_a_large_dataset_is_not_enough():
    assert not first_trip([""] * 1000 + ["error"] * 11 + [""] * 1000)


def test_stored_rejects_that_leave_no_room_stop_it_at_the_next_one():
    assert first_trip(["", "error"], total=500, staying={"": 490, "error": 10}) == 2
