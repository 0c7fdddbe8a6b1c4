"""Tasks that run beside the work. One that fails stops the work, with its error as the reason."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from draftset.generation.brake import Brake


class Chores:
    def __init__(self, brake: Brake) -> None:
        self._brake = brake
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, chore: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(chore))
        task.add_done_callback(self._end)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _end(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self._brake.pull(error)
