"""What becomes of the tokens that are paid for. These replies have their real lengths."""

import math
from functools import partial

from tests.simulation.model import Model
from tests.simulation.rules import abandoned, published
from tests.simulation.scenarios.common import scenario, width

REAL_SPEED = 1 / 64
LONG, SHARE_LONG = 512, 0.31
A_THIRD_LONG = Model(median=312)


def _begin(world, slots, model, prompts, max_tokens=32_000, **fleet):
    world.use_engine("auto")
    world.fleet(slots, **{"slowness": REAL_SPEED, "cache_per_slot": 10_000} | fleet)
    world.serve(model)
    world.prompts("d", prompts)
    world.project.set(sampling={"max_tokens": max_tokens})


def _share_published(world):
    return round(sum(each.told for each in published(world)) / world.made_tokens, 3)


def _assert_a_true_sample(world):
    rows = published(world)
    share = sum(each.told > LONG for each in rows) / len(rows)
    assert abs(share - SHARE_LONG) < 4 * math.sqrt(SHARE_LONG * (1 - SHARE_LONG) / len(rows)), share
    assert not abandoned(world)
    return {"share over 512 tokens": round(share, 3), "share published": _share_published(world)}


@scenario
def loops_and_a_stop(world, slots=None):
    """Replies of mean 3,000, one in 50 looping; SIGTERM and a rerun."""
    _begin(world, slots or 64, Model({"repetition": 0.02}, median=1820), 1000)
    world.after(world.chance.randrange(100, 900), world.stop)
    assert [world.run().status, world.run().status] == [3, 0]
    assert not abandoned(world)
    looping = [each for each in world.made if each.fate]
    wasted = sum(each.told for each in looping) / world.made_tokens
    assert _share_published(world) + wasted > 0.99
    assert all(each.told - (each.drawn_tokens - 35_000) < 2048 for each in looping)
    return {"share published": _share_published(world)}


@scenario
def raised_limit(world, slots=None):
    _begin(world, slots or width(world, 2048), A_THIRD_LONG, 2000, max_tokens=256)
    world.run()
    world.project.set(sampling={"max_tokens": 8192})
    assert world.run().status == 0
    assert _share_published(world) == 1
    return _assert_a_true_sample(world)


@scenario
def proxy_timeout(world, slots=None):
    """It cuts a request at 60 s, after some 600 tokens."""
    _begin(world, slots or width(world, 2048), A_THIRD_LONG, 2000, slowness=1 / 16)
    for server in world.servers:
        server.proxy_timeout = 60
    night = world.run()
    assert night.status == 0 and "long replies" not in night.summary.text, night.summary.text
    assert _share_published(world) > 0.95
    return _assert_a_true_sample(world)


@scenario
def preempted_servers(world, slots=None):
    """Each of three is lost every few minutes, and deadlines end the first two nights."""
    slots = slots or 3 * width(world, 256)
    _begin(world, slots, Model(median=2000), 3 * slots + 100, servers=3)
    for night in range(3):
        world.project.set(schedule={"max_duration": "60s"} if night < 2 else None)
        for number in range(12):
            lost = world.servers[number % 3]
            world.at(60 * number + world.chance.uniform(20, 50), partial(lost.go_down, 40))
        ended = world.run()
    assert ended.status == 0, ended.summary.text
    assert len(published(world)) == 3 * slots + 100 and not abandoned(world)
    return {"slots": slots, "share published": _share_published(world)}


@scenario
def slow_server(world, slots=None):
    """One of two is 100 times slower."""
    slots = slots or width(world, 512)
    _begin(world, slots, Model(median=2000, sigma=0.5), 4 * slots)
    world.fleet(slots, slowness=100 * REAL_SPEED, cache_per_slot=10_000)
    world.serve(world.servers[0].model)
    night = world.run()
    seconds = max(each.delivered for each in night.made) - night.made[0].sent
    fast = world.servers[0].ranks[0]
    alone = fast.seconds_when_full(world.made_tokens / slots + max(e.told for e in night.made))
    assert night.status == 0 and seconds < alone + 30 and not abandoned(world), (seconds, alone)
    return {"slots": slots, "seconds": round(seconds), "share published": _share_published(world)}


@scenario
def token_budget(world, slots=None):
    """A budget that fewer replies fill than there are slots."""
    _begin(world, slots := slots or 512, Model(median=820), 4000, max_tokens=8192)
    world.project.set(datasets={"d": {"token_budget": 300_000}})
    assert world.run().status == 0
    assert sum(each.told for each in published(world)) >= 300_000
    assert world.made_tokens < 1.35 * 300_000, world.made_tokens
    return {"paid over the budget": round(world.made_tokens / 300_000, 2)}
