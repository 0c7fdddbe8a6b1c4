"""A run's servers, as a set of endpoints that can change while it generates."""

from functools import cached_property

from draftset.clock import REAL_TIME, Clock
from draftset.families.family import Family
from draftset.families.tokenizer import ChatTokenizer
from draftset.launch.launcher import Launcher, launcher_for
from draftset.recipe.recipe import Recipe
from draftset.servers.chat import ChatEngine
from draftset.servers.checkup import Checkup, Expected
from draftset.servers.connection import Connection
from draftset.servers.engine import Engine
from draftset.servers.health import trouble, wait_until_healthy
from draftset.servers.identity import Identity, read_identity
from draftset.servers.info import Load, ServerInfo, read_load
from draftset.servers.native import NativeEngine
from draftset.servers.probes import check_server


class Endpoint:
    """One server's URL, and every question that a run puts to it."""

    def __init__(
        self, url: str, api_key: str, launcher: Launcher | None = None, clock: Clock = REAL_TIME
    ) -> None:
        self.url = url
        self.launcher = launcher  # None for a server that is not ours to restart
        self._api_key = api_key
        self._clock = clock

    async def wait_until_healthy(self, timeout: float, silence: float | None = None) -> None:
        death = self.launcher.death if self.launcher else None
        await wait_until_healthy(self.url, self._api_key, timeout, death, silence, self._clock)

    async def trouble(self) -> str:
        return await trouble(self._connection, self._clock)

    async def probe(self, expected: Expected) -> Checkup:
        return await check_server(self.url, self._api_key, expected)

    async def identity(self, checkup: Checkup, tokenizer: ChatTokenizer) -> Identity:
        return await read_identity(self._connection, checkup.model, tokenizer, checkup.rendering)

    async def load(self, info: ServerInfo) -> Load | None:
        return await read_load(self._connection, info, self._clock.load_answer)

    def engine(self, checkup: Checkup, tokenizer: ChatTokenizer, context: int) -> Engine:
        rendering = checkup.rendering
        render = rendering.on(self._connection, checkup.model, tokenizer) if rendering else None
        if checkup.route is None:
            return ChatEngine(self._connection, checkup.model, tokenizer, context, render)
        info = checkup.info
        is_old_sglang = info.backend == "sglang" and info.version.startswith("0.")
        skips_chunks = is_old_sglang and info.speculative_algorithm
        route = checkup.route.on(self._connection, checkup.model, skips_chunks=bool(skips_chunks))
        return NativeEngine(route, tokenizer, context, render)

    async def close(self) -> None:
        if connection := vars(self).pop("_connection", None):
            await connection.close()

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self.url, self._api_key)


class Launch:
    """The servers that a recipe attaches to, and the one that it starts. A run reads `endpoints`
    again and again: one that appears is probed and used, and one that goes is let go."""

    def __init__(self, recipe: Recipe, family: Family, api_key: str, clock: Clock) -> None:
        self.launcher = launcher_for(recipe, family, api_key)
        self.endpoints = {url: Endpoint(url, api_key, None, clock) for url in recipe.server.urls}
        self.is_embedded = not (self.launcher or self.endpoints)
        self._api_key = api_key
        self._clock = clock

    def describe(self) -> list[str]:
        lines = [f"Attach to {url}" for url in self.endpoints]
        return [*lines, self.launcher.describe()] if self.launcher else lines

    def start(self) -> None:
        """It blocks, and does not wait for health."""
        if self.launcher:
            self.add(self.launcher.up(), self.launcher)

    def add(self, url: str, launcher: Launcher | None = None) -> None:
        self.endpoints = self.endpoints | {url: Endpoint(url, self._api_key, launcher, self._clock)}

    def stop(self) -> bool:
        """Also what a dead run left behind. It blocks. True if anything was running."""
        return bool(self.launcher and self.launcher.down())
