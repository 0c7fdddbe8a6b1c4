"""The server of a recipe that launches one: a running one, or else one for the occasion."""

import asyncio
import logging
import textwrap
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from draftset.clock import Clock
from draftset.errors import DraftsetError, StopCause, Stopped, TransientError
from draftset.evaluation.drafts import require_flags
from draftset.launch.site import Replica, Site
from draftset.recipe.server import ServerSettings
from draftset.servers.health import wait_until_healthy
from draftset.store.lease import Lease

logger = logging.getLogger(__name__)


@asynccontextmanager
async def one_replica(
    site: Site, settings: ServerSettings, lease: Lease, clock: Clock
) -> AsyncIterator[Replica]:
    """One is enough, since all have the same draft. Only one that we started is stopped."""
    with closing(site):
        standing = await asyncio.to_thread(site.standing)
        if replica := next((each for each in standing if each.url and not each.end), None):
            await wait_until_healthy(replica.url, replica.api_key, settings.start_timeout)
            yield replica
            return
        require_flags(settings)
        if await asyncio.to_thread(lease.holder):  # it would take our server for its own
            raise Stopped(
                StopCause.OUTPUT_IN_USE,
                "It has no server up yet. Wait for it, or give another server with --url.",
            )
        logger.info("%s", site.describe().partition("\n\n")[0])
        started = _Started(site, clock)
        starting = asyncio.create_task(asyncio.to_thread(started.start))
        try:
            await asyncio.shield(starting)
            await started.healthy(settings.start_timeout)
            watcher = asyncio.create_task(started.keep_looking())
            try:
                yield started.replica
            finally:
                watcher.cancel()
        finally:
            await asyncio.wait([starting])  # or it would come up after we have stopped it
            if not lease.holder() and site.down():  # a run that began meanwhile has taken it over
                logger.info("Stopped the server.")


class _Started:
    replica: Replica

    def __init__(self, site: Site, clock: Clock) -> None:
        self._site = site
        self._clock = clock

    def start(self) -> None:
        left = self._site.open()
        self.replica = left[0] if left else self._site.add(next(iter(self._site.places), ""))

    async def healthy(self, timeout: float) -> None:
        """Time in a queue does not count towards the `timeout`."""
        while not self.replica.url:
            await self._look_soon()
        url, api_key = self.replica.url, self.replica.api_key
        health = asyncio.create_task(wait_until_healthy(url, api_key, timeout, clock=self._clock))
        try:
            while not health.done():
                await self._look_soon()
            await health
        finally:
            health.cancel()

    async def _look_soon(self) -> None:
        await asyncio.sleep(self._clock.look / 5)
        if (cause := await asyncio.to_thread(self._death)) is not None:
            raise DraftsetError(
                f"The server died while starting.\n{textwrap.indent(cause.strip(), '  ')}"
            )

    async def keep_looking(self) -> None:
        """That mends a dropped tunnel."""
        while True:
            await asyncio.sleep(self._clock.look)
            await asyncio.to_thread(self._death)

    def _death(self) -> str | None:
        with suppress(TransientError):
            (self.replica,) = self._site.look([self.replica])
        return self.replica.cause or self.replica.detail if self.replica.end else None
