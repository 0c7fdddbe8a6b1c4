"""The check: probing a recipe's standing servers between runs."""

import asyncio
from contextlib import ExitStack, closing

from draftset.errors import DraftsetError
from draftset.generation.progress import Stage
from draftset.launch.site import End, Replica
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.run import Run
from draftset.pipeline.servers import probes
from draftset.pipeline.state import read_state
from draftset.servers.checkup import Expected


async def check(run: Run, tasks: Conductor) -> None:
    launch, has_tools = run.launch, bool(run.model.family.tool_call_parser)
    with ExitStack() as exits:
        standing = []
        if launch.site:
            exits.enter_context(closing(launch.site))  # tunnels of our own, not the live run's
            standing = await asyncio.to_thread(launch.site.standing)
        for url in await asyncio.to_thread(launch.listed):
            launch.add(url)
        for replica in await asyncio.to_thread(_ready, standing, run):
            launch.add(replica.url, replica.api_key)
        expected = Expected.of(run.recipe, run.model, list(run.names), has_tools)
        await tasks.one(probes, list(launch.endpoints.values()), expected, run)
    if faults := dict.fromkeys(filter(None, (_fault(each, run) for each in standing))):
        raise DraftsetError("\n".join(faults))


def _ready(standing: list[Replica], run: Run) -> list[Replica]:
    """Not those that wait in a queue, nor those that a live run is still waiting for."""
    running = [each for each in standing if each.url and not each.end]
    live = read_state(run.store) if running and run.lease.holder() else None
    if live is None:
        return running
    if live.phase.awaits_a_server:
        return []
    changing = {e.replica for e in live.servers if e.stage not in (Stage.IN_USE, Stage.AWAY)}
    return [each for each in running if each.name not in changing]


def _fault(replica: Replica, run: Run) -> str:
    """What the next run could not mend."""
    server = run.recipe.server
    if replica.end is End.TAKEN:
        return replica.cause
    if replica.end and server.unit and server.unit_before == "reuse":
        return f"{replica.name} is {replica.detail}.\n  The next run needs it running."
    return ""
