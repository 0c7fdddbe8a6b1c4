"""How many conversations a budget begins, when the short ones finish first."""

import random
from contextlib import closing

import pytest

from draftset.clock import Clock
from draftset.generation.budget import Budget
from tests.simulation.loop import VirtualLoop

TOKENS, LONGEST = 2_000_000, 32_000


def fill(draw):
    """With endless slots and a token a second: the tokens begun, the seconds, and each guess at
    how many conversations it will take."""
    lengths, guesses, chance = [], [], random.Random(0)

    async def feed():
        budget = Budget(TOKENS, LONGEST, Clock(monotonic=loop.time, tick=100))
        while await budget.has_room(0):
            if left := budget.conversations_to_begin(0):
                guesses.append(len(lengths) + left)
            lengths.append(tokens := draw(chance))
            loop.call_later(tokens, budget.end, budget.begin(1), tokens)

    with closing(VirtualLoop(0.0)) as loop:
        loop.run_until_complete(feed())
        return lengths, loop.time(), guesses


def heavy_tailed(chance):
    return min(LONGEST, round(4000 * chance.lognormvariate(0, 1.1)))


def short_or_very_long(chance):
    return 25_000 if chance.random() < 0.15 else chance.randrange(400, 800)


@pytest.mark.parametrize("draw", [heavy_tailed, short_or_very_long])
def test_little_is_begun_beyond_the_budget_and_little_is_begun_late(draw):
    lengths, seconds, _ = fill(draw)
    assert TOKENS <= sum(lengths) < 1.05 * TOKENS
    assert seconds < 3 * LONGEST


def test_caution_does_not_make_the_work_look_smaller_than_it_is():
    lengths, _, guesses = fill(heavy_tailed)
    assert min(guesses) > 0.85 * len(lengths)
