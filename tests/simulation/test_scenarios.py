"""A few seeds of each scenario. `python -m tests.simulation` runs many."""

from contextlib import closing

import pytest

from tests.simulation.scenarios import SCENARIOS
from tests.simulation.scenarios.nights import sixty_nights
from tests.simulation.world import World

pytestmark = pytest.mark.slow
ALSO_WIDE = ["healthy", "fifth_bad", "all_bad", "bad_server"]
APART = ["sixty_nights", "mix", "mix_resumed", "mix_nights"]
CASES = [(name, 1, 32) for name in SCENARIOS if name not in APART]
CASES += [("mix_resumed", 1, 1024)]
CASES += [(name, 2, 2048) for name in ALSO_WIDE]
CASES += [(name, 3, 32) for name in ("healthy", "bad_server", "changed_server")]  # on chat


def play(scenario, folder, seed, *arguments):
    with closing(World(folder, seed)) as world:
        scenario(world, *arguments)
    return world


@pytest.mark.parametrize(("name", "seed", "slots"), CASES)
def test_the_rules_hold(name, seed, slots, tmp_path):
    assert play(SCENARIOS[name], tmp_path, seed, slots).made


def test_they_hold_night_after_night(tmp_path):
    assert play(sixty_nights, tmp_path, 0, 64, 6).refreshes == 6


def test_a_seed_replays_exactly(tmp_path):
    first, again = (play(SCENARIOS["bad_server"], tmp_path / name, 5, 32) for name in "ab")
    assert first.made == again.made
