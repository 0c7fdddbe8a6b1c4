"""Probing a recipe's standing servers between runs."""

import asyncio
from contextlib import ExitStack, closing

from draftset.errors import DraftsetError
from draftset.flows.alerts import alerting
from draftset.flows.block_settings import with_blocks
from draftset.job import Job
from draftset.launch.launcher import Launcher, launcher_for
from draftset.pipeline.bring_up import Addresses, expected_of
from draftset.pipeline.order import Order
from draftset.pipeline.state import read_state
from draftset.tasks.servers import probes

_LOADING = ("starting the server", "waiting for health", "waiting for a server")


async def check_servers(order: Order) -> str:
    async with alerting(order, "a server failed its check"):
        job = await asyncio.to_thread(lambda: Job(*with_blocks(order.load())))
        with ExitStack() as exits:
            launched = ""
            if launcher := launcher_for(job.recipe, job.family, job.api_key):
                exits.enter_context(closing(launcher))  # a tunnel of our own, not the live run's
                launched = await asyncio.to_thread(_standing_url, job, launcher)
            addresses = Addresses(attached=job.recipe.server.urls, launched=launched)
            if not addresses.urls:
                return "No server of this recipe is up, so there was nothing to check."
            has_parser = bool(job.family.tool_call_parser)
            expected = expected_of(job, list(job.recipe.datasets), needs_tools=has_parser)
            checkups = await probes(job, addresses, expected)
        return "\n".join(
            f"{each.url} {'passed the probes' if each.is_healthy else 'is away'}."
            for each in checkups
        )


def _standing_url(job: Job, launcher: Launcher) -> str:
    """Empty when there is none, or while a run waits for it to load."""
    url, server = launcher.standing_url(), job.recipe.server
    if url is None and server.unit and server.unit_before == "reuse":
        raise DraftsetError(f"{launcher.status()}\n  The next run needs it running.")
    if url is None:
        return ""
    state = read_state(job.store) if job.store.lease().holder() else None
    return "" if state and state.phase in _LOADING else url
