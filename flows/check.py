"""The check: probing a recipe's standing servers between runs."""

import asyncio
from contextlib import ExitStack, closing

from draftset.errors import DraftsetError
from draftset.launch.launcher import Launcher
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.run import Run
from draftset.pipeline.servers import probes
from draftset.pipeline.state import read_state
from draftset.servers.checkup import Expected


async def check(run: Run, tasks: Conductor) -> None:
    launch, has_tools = run.launch, bool(run.model.family.tool_call_parser)
    with ExitStack() as exits:
        if launcher := launch.launcher:
            exits.enter_context(closing(launcher))  # a tunnel of our own, not the live run's
            if url := await asyncio.to_thread(_standing_url, run, launcher):
                launch.add(url)
        expected = Expected.of(run.recipe, run.model, list(run.names), has_tools)
        await tasks.one(probes, list(launch.endpoints.values()), expected, run)


def _standing_url(run: Run, launcher: Launcher) -> str | None:
    """None also while a run waits for it to load."""
    url, server = launcher.standing_url(), run.recipe.server
    if url is None and server.unit and server.unit_before == "reuse":
        raise DraftsetError(f"{launcher.status()}\n  The next run needs it running.")
    live = read_state(run.store) if url and run.lease.holder() else None
    return None if live and live.phase.awaits_a_server else url
