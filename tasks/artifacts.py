"""A run's artifacts, posted from the side: a slow or absent API delays no work and fails none."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import ArtifactFilter
from slugify import slugify

from draftset.generation.progress import ServerState
from draftset.pipeline.run import Run
from draftset.pipeline.summary import Summary
from draftset.tasks import pages

logger = logging.getLogger(__name__)

_PROGRESS_SECONDS = 5
LAST_CALL_SECONDS = 12  # Prefect kills a cancelled run after 30 s


class Artifacts:
    """One post at a time, because a burst of writes can lock Prefect's SQLite database."""

    def __init__(self, flow_run: str) -> None:
        self._flow_run = UUID(flow_run)
        self._run: Run | None = None
        self._ids: dict[str, UUID] = {}
        self._shown: set[str] = set()
        self._servers: tuple[list[ServerState], float] | None = None  # and when they were seen

    @asynccontextmanager
    async def following(self, run: Run) -> AsyncIterator[None]:
        self._run = run
        follower = asyncio.create_task(self._follow(run))
        try:
            yield
        finally:
            follower.cancel()

    async def close_with(self, summary: Summary) -> None:
        run = self._run
        with suppress(TimeoutError):
            async with asyncio.timeout(LAST_CALL_SECONDS):
                await self.post("summary", pages.summary(summary))
                if run:
                    await self._post_progress(run)
            async with asyncio.timeout(3 * LAST_CALL_SECONDS):
                if run:
                    await self._post_findings(run)

    async def _follow(self, run: Run) -> None:
        while True:
            await asyncio.sleep(_PROGRESS_SECONDS)
            await self._post_progress(run)
            await self._post_findings(run)

    async def _post_progress(self, run: Run) -> None:
        if run.order.action == "generate":
            page = pages.progress(run.state, time.time(), run.recipe.schedule.timezone)
            await self.post("progress", page)
            await self._post_servers(run)

    async def _post_servers(self, run: Run) -> None:
        """Of one server that is attached to, the progress says all."""
        states = run.state.servers
        if len(states) > 1 or any(each.replica for each in states) or (states and self._servers):
            self._servers = states, time.time()
        if self._servers:
            page = pages.servers(*self._servers, run.recipe.schedule.timezone, bool(states))
            await self.post("servers", page)
            self._servers = self._servers if states else None

    async def _post_findings(self, run: Run) -> None:
        if run.results.ledgers and "prompts" not in self._shown:
            selections = [ledger.selection for ledger in run.results.ledgers.values()]
            await self.post("prompts", pages.prompts(selections))
        if run.results.checkups and "probes" not in self._shown:
            await self.post("probes", pages.probes(run.results.checkups))
        for name, key in gate_keys(list(run.state.accounts)).items():
            if key not in self._shown:
                about = name, run.state.accounts[name], run.commands, not run.order.files
                page = await asyncio.to_thread(pages.gates, *about)
                await self.post(key, page)

    async def post(self, key: str, page: pages.Page) -> None:
        """A run has one artifact of each key, also after it was resumed in another process."""
        content: dict[str, Any] = {"data": page.data, "description": page.card}
        kind = "markdown" if isinstance(page.data, str) else "progress"
        ours = {"flow_run_id": {"any_": [self._flow_run]}, "key": {"any_": [key]}}
        try:
            async with get_client() as client:
                if key not in self._ids:
                    query = ArtifactFilter.model_validate(ours)
                    for earlier in await client.read_artifacts(artifact_filter=query):
                        self._ids[key] = earlier.id
                if key in self._ids:
                    await client.update_artifact(self._ids[key], ArtifactUpdate(**content))
                else:
                    new = ArtifactCreate(key=key, type=kind, flow_run_id=self._flow_run, **content)
                    self._ids[key] = (await client.create_artifact(new)).id
            self._shown.add(key)
        except Exception as error:
            logger.warning("An artifact did not reach Prefect: %r", error)


def gate_keys(names: list[str]) -> dict[str, str]:
    """A key is its card's title, and may hold only a to z, digits and dashes."""
    slugs = [slugify(f"gates {name}") for name in names]
    return {
        name: slug if slugs.count(slug) == 1 and slug != "gates" else f"{slug}-{place}"
        for place, (name, slug) in enumerate(zip(names, slugs, strict=True), 1)
    }
