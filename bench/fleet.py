"""The same replies on the same number of slots, on one server and then on two hundred."""

import asyncio
from types import SimpleNamespace
from typing import NamedTuple

from bench.clients import Cost, Draftset
from draftset.generation.sockets import sockets_for_each
from tests.rig.processes import free_port

SERVERS = 200
SLOTS_EACH = 16
REPLIES_A_SLOT = 4
REPLIES = {"reply_tokens": 1900, "sigma": 0.3, "cap": 4000, "ms_per_token": 8}


class Figures(NamedTuple):
    ms_per_reply: float
    share_in_use: float
    probe_seconds: float
    cost: Cost


def fleet(bench):
    """12,800 replies of 2,000 tokens on 3,200 slots, which one server has, and then 200."""
    sockets_for_each(1)  # this end holds as many
    slots, runs = SERVERS * max(1, bench.scaled(SLOTS_EACH)), []
    for width in 1, SERVERS:
        client = Draftset(bench.folder(), REPLIES_A_SLOT * slots)
        runs.append(run := asyncio.run(measure(client, slots, width)))
        yield f"on {width}: CPU per reply", f"{run.ms_per_reply:.2f} ms", "", True
        yield f"on {width}: share in use", f"{run.share_in_use:.3f}", "", True
        yield f"on {width}: probing", f"{run.probe_seconds:.1f} s", "", True
        yield f"on {width}: the whole run", str(run.cost), "", True
    ratio = runs[1].ms_per_reply / runs[0].ms_per_reply
    yield "CPU per reply, 200 / 1", f"{ratio:.2f}", "<= 1.3", ratio <= 1.3


async def measure(client, slots, width):
    """This process hosts the servers, each on a port of its own."""
    from tests.rig.scripted.engine import Engine
    from tests.rig.scripted.server import Server
    from tests.rig.scripted.settings import Settings

    settings = Settings(slots=slots // width, record_ids=False, cache_tokens=1 << 30, **REPLIES)
    engines = {free_port(): Engine(settings) for _ in range(width)}
    for port, engine in engines.items():
        await Server(engine, port).listen()
    servers = [SimpleNamespace(url=f"http://127.0.0.1:{port}") for port in engines]
    cost = await asyncio.to_thread(client.run, servers)
    records = [record for engine in engines.values() for record in engine.records]
    ours = [each for each in records if each["user"].startswith("Question") and each["started"]]
    first, ran_out = (pick(each["received"] for each in ours) for pick in (min, max))
    busy = sum(max(0, min(each["ended"], ran_out) - each["started"]) for each in ours)
    cpu = cost.cpu_between(first, max(each["ended"] for each in ours))
    probes = first - min(each["received"] for each in records)
    return Figures(1000 * cpu / client.prompts, busy / slots / (ran_out - first), probes, cost)
