"""What scenarios are made with."""

import math
from dataclasses import replace

from draftset.gates.limits import limits_of
from draftset.recipe.gates import GateSettings
from tests.simulation.model import Model

LIMITS = limits_of(GateSettings())
WIDEST = 25_600
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function
    return function


def width(world, widest=WIDEST):
    """From 8 slots to the widest, which every 200th seed gets. Wide runs are slow to simulate."""
    if world.seed % 200 == 199:
        return widest
    return round(8 * math.exp(world.chance.random() ** 4 * math.log(widest / 8)))


def usual_model(chance):
    """Each reason at up to 60% of its limit, and half the time at exactly that."""
    shares = {why: limit * 0.6 * min(1, 2 * chance.random()) for why, limit in LIMITS.items()}
    return Model(shares, of_the_prompt=chance.choice([0, 0.5, 1]))


def turned(model, share, reason="empty_reasoning"):
    """Bad by luck, and first in line, so that the share is exact."""
    others = {why: chance for why, chance in model.bad.items() if why != reason}
    return replace(model, bad={reason: share} | others, of_the_prompt=0)
