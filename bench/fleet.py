"""One run over a hundred servers, all hosted by this process."""

import asyncio
from types import SimpleNamespace

from bench.clients import Draftset
from draftset.generation.sockets import sockets_for_each
from tests.rig.processes import free_port

SERVERS = 100
SETTINGS = {"slots": 64, "reply_tokens": 2000, "ms_per_token": 12, "record_ids": False}


def fleet(bench):
    """100 servers of 64 slots, and 25,600 replies of 2,000 tokens."""
    sockets_for_each(SERVERS)  # this end holds as many
    client = bench.client(Draftset, 25_600)
    cost, stats = asyncio.run(_run(client))
    seconds = max(s["last_reply"] for s in stats) - min(s["first_request"] for s in stats)
    share = sum(s["busy_slot_seconds"] for s in stats) / (seconds * SERVERS * SETTINGS["slots"])
    yield "share in use", f"{share:.3f}", "", True
    yield "replies a second", f"{client.prompts / seconds:.0f}", "", True
    yield "the whole run", str(cost), "", True


async def _run(client):
    from tests.rig.scripted.engine import Engine
    from tests.rig.scripted.server import Server
    from tests.rig.scripted.settings import Settings

    engines = {free_port(): Engine(Settings(**SETTINGS)) for _ in range(SERVERS)}
    for port, engine in engines.items():
        await Server(engine, port).listen()
    servers = [SimpleNamespace(url=f"http://127.0.0.1:{port}") for port in engines]
    cost = await asyncio.to_thread(client.run, servers)
    return cost, [engine.stats() for engine in engines.values()]
