"""Stopping on request: Ctrl-C, SIGTERM, a closed terminal, and Cancel or Suspend in the UI."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from prefect import get_client
from prefect.runtime import flow_run

from draftset.errors import StopCause, Stopped
from draftset.flows.signals import stopping_on_signals
from draftset.generation.brake import Brake

_POLL_SECONDS = 2
_ANSWER_SECONDS = 20


@contextmanager
def stopping_on_request(brake: Brake) -> Iterator[None]:
    watcher = asyncio.create_task(_follow_the_ui(brake))
    try:
        with stopping_on_signals(brake):
            yield
    finally:
        watcher.cancel()


async def _follow_the_ui(brake: Brake) -> None:
    """Prefect cancels only the runs that its runners started, and suspends only between tasks."""
    suspending = None
    async with get_client() as client, asyncio.TaskGroup() as group:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            state = None
            with suppress(Exception):  # an API outage must not end the run
                async with asyncio.timeout(_ANSWER_SECONDS):  # or it backs off for minutes
                    state = (await client.read_flow_run(flow_run.id)).state
            if state is None:
                continue
            if state.is_cancelling() or state.is_cancelled():
                brake.pull(Stopped(StopCause.REQUEST))
            elif suspending:
                continue
            elif state.is_scheduled() or state.state_details.pause_reschedule:
                # Scheduled is a suspension that was resumed between two looks.
                suspending = group.create_task(brake.pull_gently(Stopped(StopCause.SUSPENSION)))
            else:
                brake.is_held = state.is_paused()
