"""Each scenario takes a seeded world, asserts what must hold, and returns figures to report."""

from tests.simulation.scenarios import gates, nights, replicas, slots, tokens
from tests.simulation.scenarios.common import SCENARIOS

__all__ = ["SCENARIOS", "gates", "nights", "replicas", "slots", "tokens"]
