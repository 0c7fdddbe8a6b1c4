"""One server's endpoint, and where a recipe's endpoints come from."""

from functools import cached_property

from draftset.clock import REAL_TIME, Clock
from draftset.families.family import Family
from draftset.families.tokenizer import ChatTokenizer
from draftset.launch.sites import site_for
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
from draftset.servers.urls_file import read_urls
from draftset.wording import counted


class Endpoint:
    """One server's URL, and every question that a run puts to it."""

    def __init__(self, url: str, api_key: str, clock: Clock = REAL_TIME) -> None:
        self.url = url
        self._api_key = api_key
        self._clock = clock

    async def wait_until_healthy(self, timeout: float, silence: float | None = None) -> None:
        await wait_until_healthy(
            self.url, self._api_key, timeout, silence=silence, clock=self._clock
        )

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
        skips_chunks = checkup.info.skips_chunks
        route = checkup.route.on(self._connection, checkup.model, skips_chunks=skips_chunks)
        return NativeEngine(route, tokenizer, context, render)

    async def close(self) -> None:
        if connection := vars(self).pop("_connection", None):
            await connection.close()

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self.url, self._api_key)


class Launch:
    """A recipe's servers: those that it names, those in its file, and the site that starts more."""

    def __init__(self, recipe: Recipe, family: Family, api_key: str, clock: Clock) -> None:
        self.site = site_for(recipe, family, api_key)
        self.urls_file = recipe.server.urls_file
        self._api_key = api_key
        self._clock = clock
        self.endpoints = {url: self.endpoint(url) for url in recipe.server.urls}
        self.is_embedded = not (self.site or recipe.server.attaches)

    def describe(self, *, in_full: bool) -> list[str]:
        lines = [f"Attach to {url}" for url in self.endpoints]
        if self.urls_file:
            count = counted(len(self.listed()), "server")
            lines.append(f"Attach to what {self.urls_file} lists, which is now {count}.")
        if self.site:
            told = self.site.describe()
            lines.append(told if in_full else told.partition("\n\n")[0])
        return lines

    def listed(self) -> list[str]:
        """It reads the file."""
        urls = read_urls(self.urls_file) if self.urls_file else []
        return [url for url in urls if url not in self.endpoints]

    def endpoint(self, url: str, api_key: str = "") -> Endpoint:
        return Endpoint(url, api_key or self._api_key, self._clock)

    def add(self, url: str, api_key: str = "") -> None:
        self.endpoints[url] = self.endpoint(url, api_key)
