"""The servers that a run talks to, as they join and part, and how each is doing."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from draftset.clock import Clock
from draftset.generation.chores import Chores
from draftset.generation.dispatcher import Dispatcher
from draftset.generation.progress import ServerState, Stage
from draftset.generation.remote import RemoteServer
from draftset.generation.server import Server
from draftset.servers.endpoints import Endpoint

LAST_LOOK_SECONDS = 30
_SPEED_SECONDS = 30  # a few chunks of each reply


@dataclass
class _Member:
    endpoint: Endpoint | None
    watch: asyncio.Task[None]
    read_at: float
    tokens: int = 0
    speed: float = 0
    weight: float = 0  # of the readings so far, or the speed would creep up from nothing


class Members:
    def __init__(
        self,
        dispatcher: Dispatcher,
        server_at: Callable[[Endpoint], RemoteServer],
        chores: Chores,
        clock: Clock,
    ) -> None:
        self.may_probe = asyncio.Event()  # once it is known what the probes are to expect
        self.fleet = dispatcher.fleet
        self.on_part: Callable[[Server], None] = lambda server: None
        self._dispatcher = dispatcher
        self._server_at = server_at
        self._chores = chores
        self._clock = clock
        self._members: dict[Server, _Member] = {}
        self._parted: set[Endpoint] = set()  # and still open

    def join(self, endpoint: Endpoint, name: str = "") -> RemoteServer:
        """It gets work once it has passed the probes. With no `name`, it goes by its URL."""
        server = self._server_at(endpoint)
        server.name = name or server.name
        self.add(server, endpoint)
        return server

    def add(self, server: Server, endpoint: Endpoint | None = None) -> None:
        self._dispatcher.add(server)
        watch = self._chores.start(self._watch(server))
        self._members[server] = _Member(endpoint, watch, self._clock.monotonic())

    def part(self, server: Server) -> None:
        """At once. Its requests are made again elsewhere."""
        if member := self._members.pop(server, None):
            member.watch.cancel()
            self._dispatcher.remove(server)
            self.on_part(server)
            if member.endpoint:
                self._parted.add(member.endpoint)
                self._chores.start(self._close_later(member.endpoint))

    async def let_go(self, server: Server) -> None:
        """With no token lost: each reply moves at its next chunk or, if it cannot, ends there."""
        server.is_leaving = True
        self.fleet.reconsider()
        while server.flights or (server.seated and server.engine is not None):
            await asyncio.sleep(self._clock.tick)
        with suppress(TimeoutError):
            await asyncio.wait_for(server.confirm(), LAST_LOOK_SECONDS)
        self.part(server)

    async def close(self) -> None:
        endpoints = [each.endpoint for each in self._members.values() if each.endpoint]
        await asyncio.gather(*(each.close() for each in (*endpoints, *self._parted)))

    def states(self) -> dict[Server, ServerState]:
        return {server: self._state(server, each) for server, each in self._members.items()}

    async def _close_later(self, endpoint: Endpoint) -> None:
        """Its requests are still ending, and each that is cut off sends an abort."""
        await asyncio.sleep(self._clock.hung)
        await endpoint.close()
        self._parted.discard(endpoint)

    async def _watch(self, server: Server) -> None:
        await self.may_probe.wait()
        await server.watch()

    def _state(self, server: Server, member: _Member) -> ServerState:
        now = self._clock.monotonic()
        if seconds := now - member.read_at:
            share = -math.expm1(-seconds / _SPEED_SECONDS)
            member.speed += share * ((server.tokens - member.tokens) / seconds - member.speed)
            member.weight += share * (1 - member.weight) if server.seated or server.tokens else 0
            member.read_at, member.tokens = now, server.tokens
        stage = Stage.AWAY if server.engine is None else Stage.IN_USE
        return ServerState(
            name=server.name,
            in_flight=server.seated,
            limit=self.fleet.limit(server),
            absence=server.absence,
            stage=Stage.LEAVING if server.is_leaving else stage,
            tokens_per_second=member.speed / member.weight
            if server.seated and member.weight
            else 0,
        )
