"""How full the GPUs are kept where one URL stands for several queues."""

from dataclasses import replace
from statistics import median

from tests.simulation.model import Model
from tests.simulation.scenarios.common import scenario

_REPLIES_A_SLOT = 12


def _share_in_use(world, slots):
    """From the first request until the prompts run out. The usual queue is beside it."""
    ranks, readings = world.servers[0].ranks, []

    def read():
        readings.append((world.now, sum(rank.used_seconds for rank in ranks)))

    world.use_engine("auto")
    world.serve(Model(median=40))
    world.prompts("d", _REPLIES_A_SLOT * slots)
    world.project.clock = replace(world.project.clock, tick=1)
    queues = []
    for replies in range(1, (_REPLIES_A_SLOT - 2) * slots, slots // 4):
        world.after(replies, lambda: queues.append(sum(len(rank.waiting) for rank in ranks)))
    world.after((_REPLIES_A_SLOT - 2) * slots, read)
    night = world.run()
    ((ended, used),) = readings
    share = used / len(ranks) / (ended - night.made[0].sent)
    assert night.status == 0 and share >= 0.95, share
    waiting = median(queues) / slots
    assert waiting < 1.1, waiting
    return {"slots": slots, "share in use": round(share, 3), "waiting a slot": round(waiting, 2)}


@scenario
def hiding_router(world, slots=None):
    """Four workers, of which a router shows one. Some routers show no load at all."""
    slots = slots or 4 * world.chance.choice([16, 48, 128, 256])
    world.fleet(slots, servers=1, ranks=4)
    forwards_load, at_random = world.seed % 2 == 0, world.seed % 4 >= 2
    world.servers[0].stand_for_a_router(forwards_load=forwards_load, at_random=at_random)
    return _share_in_use(world, slots)


@scenario
def eight_ranks(world, slots=None):
    """Requests go round the ranks. With odd seeds the cache fills before the slots do."""
    slots = slots or 8 * world.chance.choice([16, 48, 128, 256])
    world.fleet(slots, servers=1, ranks=8, cache_per_slot=50 if world.seed % 2 else 200)
    return _share_in_use(world, slots)
