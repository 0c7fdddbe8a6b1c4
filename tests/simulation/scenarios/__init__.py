"""Each scenario takes a seeded world, asserts what must hold, and returns figures to report."""

from tests.simulation.scenarios import gates, mix, nights, replicas, slots, tokens
from tests.simulation.scenarios.common import SCENARIOS

__all__ = ["SCENARIOS", "gates", "mix", "nights", "replicas", "slots", "tokens"]
