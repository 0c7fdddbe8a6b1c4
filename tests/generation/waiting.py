"""Waiting for what a run does, and never for a length of time."""

import asyncio
from dataclasses import replace

HOUR = 3600


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.05)


async def with_deadline(project, run, once):
    """Awaits `run`, whose deadline comes `once` that holds. The clock then stays an hour ahead."""
    earlier, ahead = project.clock.now, 0
    project.clock = replace(project.clock, now=lambda: earlier() + ahead, tick=0.05)
    project.set(schedule={"max_duration": HOUR})
    running = asyncio.create_task(run)
    await until(lambda: running.done() or once())
    ahead = HOUR
    try:
        return await running
    finally:
        project.set(schedule=None)


def hangs(server, words):
    return any(words in each["user"] and each["ended"] is None for each in server.requests())
