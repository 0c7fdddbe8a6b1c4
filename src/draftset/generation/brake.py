"""Stopping work from outside, with a reason in place of a bare cancellation."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

R = TypeVar("R")

_IDLE_POLL_SECONDS = 0.2


class Brake:
    def __init__(self) -> None:
        self.reason: Exception | None = None
        self.is_held = False  # while it is, no new request is sent
        self.is_idle: Callable[[], bool] = lambda: True  # whether no request is in flight
        self._guarded: set[asyncio.Future[Any]] = set()

    def pull(self, reason: Exception) -> None:
        """Only the first reason counts: a second cancellation would cut the tidying up short."""
        if self.reason is None:
            self.reason = reason
            for work in self._guarded:
                work.cancel()

    async def pull_gently(self, reason: Exception) -> None:
        """Let the replies that are under way finish first."""
        self.is_held = True
        while not self.is_idle():
            await asyncio.sleep(_IDLE_POLL_SECONDS)
        self.pull(reason)

    async def guard(self, work: Awaitable[R]) -> R:
        """Once the brake is pulled, the work is cancelled and the reason is raised."""
        task, caller = asyncio.ensure_future(work), asyncio.current_task()
        self._guarded.add(task)
        if self.reason:
            task.cancel()
        try:
            return await task
        except asyncio.CancelledError:
            if self.reason is None or (caller and caller.cancelling()):
                raise
            raise self.reason from None
        finally:
            self._guarded.discard(task)
