"""One budget of 10M real tokens, shared by datasets that are nothing alike."""

import random
from collections import Counter
from statistics import fmean

from tests.simulation.model import MAX_TOKENS, Model
from tests.simulation.rank import STEP_SECONDS
from tests.simulation.rules import abandoned, published
from tests.simulation.scenarios.common import scenario
from tests.simulation.server import OUR_PROMPTS

BUDGET = 10_000_000 // 64  # a simulated token stands for 64
SHARES = {"long": 0.4, "short": 0.3, "turns": 0.3}
# Real medians of 4,000, 800 and 4 turns of 1,000, with a few replies at the limit of 32,768.
MODEL = Model(
    {"repetition": 0.001, "empty_reasoning": 0.003},
    of_the_prompt=0.5,
    sigma=1.1,
    medians={"long": 62, "short": 12, "turns": 16},
)


def _begin(world, slots):
    world.fleet(slots := slots or (128, 1024, 4096)[world.seed % 3], cache_per_slot=1000)
    world.serve(MODEL)
    for name, count, turns in ("long", 1500, 1), ("short", 4000, 1), ("turns", 1000, 4):
        world.prompts(name, count, turns, share=SHARES[name])
    world.project.set(token_budget=BUDGET)
    return slots


def _held(world, shares=SHARES):
    """The tokens under the masks of the release, and the points that its mix is off."""
    tokens = Counter()
    for row in world.project.rows():
        tokens[row["dataset"]] += sum(row["loss_mask"])
    off = 100 * max(abs(tokens[name] / tokens.total() - share) for name, share in shares.items())
    assert off < 1 and tokens.total() >= BUDGET, tokens
    mix = world.project.release().manifest.mix
    assert {name: each.supervised_tokens for name, each in mix.items()} == tokens
    return tokens.total(), round(off, 2)


def _figures(world, slots, stops=0):
    tokens, off = _held(world)
    sound = sum(each.told for each in world.made if not each.fate)
    received = sum(each.told for each in world.made)
    unpublished = {
        "in all": world.made_tokens - tokens,
        "beyond the budget": sound - tokens,
        "rejected": received - sound,
    }
    excess = {why: round(100 * count / tokens, 1) for why, count in unpublished.items()}
    # A stop loses the unsent chunk of each reply in flight, which counts on thousands of slots.
    assert excess["beyond the budget"] + excess["rejected"] < 5, excess
    assert excess["in all"] < 5 + 2 * stops, (
        f"it paid so many percent more than it published: {excess}"
    )
    # No conversation is passed over, so their lengths had no say in which are published.
    assert not abandoned(world)
    assert all(each.complete for each in world.project.release().manifest.datasets.values())
    return {
        "points off": off,
        **{f"% not published, {why}, {slots} slots": each for why, each in excess.items()},
        "length of the published replies over the model's": round(_relative_length(world), 3),
    }


def _relative_length(world):
    chance, means = random.Random(0), {}
    for name in SHARES:
        drawn = (MODEL.length(f"{OUR_PROMPTS}{name}", chance) for _ in range(20_000))
        means[name] = fmean(min(MAX_TOKENS, 2 + n * 2 // 3 + n // 3) for n in drawn)
    rows = published(world)
    return sum(e.told for e in rows) / sum(means[e.prompt.split()[1]] for e in rows)


@scenario
def mix(world, slots=None):
    slots = _begin(world, slots)
    night = world.run()
    assert night.status == 0 and not night.alerts, night.summary.text
    seconds = max(each.delivered for each in night.made) - night.made[0].sent
    # Slow servers that are full throughout, and then a few replies in a row that run to the limit.
    assert seconds < STEP_SECONDS * (2.5 * BUDGET / slots + 4 * MAX_TOKENS), seconds
    return _figures(world, slots) | {f"minutes, {slots} slots": round(seconds / 60)}


@scenario
def mix_resumed(world, slots=None):
    """Stopped twice, with the long replies still under way."""
    slots = _begin(world, slots)
    world.use_engine("auto")
    for replies in world.chance.randrange(100, 1500), 1500:
        world.after(replies, world.stop)
        assert world.run().status == 3
    assert world.run().status == 0
    return _figures(world, slots, stops=2)


@scenario
def mix_nights(world, slots=None, nights=20):
    """A fifth is refreshed each night, and half-way the shares change."""
    _begin(world, slots)
    world.project.set(refresh="20%", gates={"shrink": "5%"})
    world.project.set(output={"drop_unused": True, "keep_releases": 1})
    shares, offs, costs = SHARES, [], []
    for number in range(nights):
        if is_changed := number == nights // 2:
            shares = {"long": 0.5, "short": 0.35, "turns": 0.15}
            world.project.set(datasets={name: {"share": each} for name, each in shares.items()})
        before, night = world.made_tokens, world.run()
        assert night.status == 0 and not night.alerts, (number, night.summary.text)
        offs.append(_held(world, shares)[1])
        if number:  # the changed shares need 15% of the budget anew
            costs.append((world.made_tokens - before) / BUDGET - 0.15 * is_changed)
    assert max(costs) < 0.3, costs
    return {"most points off": max(offs), "cost of a night": round(fmean(costs), 3)}
