"""Seats on the servers: who gets the next one, and where."""

import asyncio
from bisect import insort
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

from draftset.generation.server import Server
from draftset.generation.sockets import sockets_for_each

# A call that is in flight at this many crashes is blamed for them. From the second, fewer and
# fewer suspects share a server, until the last crash leaves no doubt.
CRASHES_TO_BLAME = 4

_UNDER_WAY = -1.0  # a conversation that has begun goes before any new one
_LOOK_AHEAD = 1024  # behind this many that no free server suits, no new conversation begins
_BATCH = 32  # seats


class _Waiter(NamedTuple):
    priority: float
    seat: "Seat"
    seated: asyncio.Future[None]


class Fleet:
    def __init__(self, backlog: Callable[[], int]) -> None:
        """`backlog` counts the conversations that have not begun."""
        self.servers: list[Server] = []
        self.ceiling: int | None = None
        self.blamed: frozenset[str] = frozenset()  # servers whose rejects are made again elsewhere
        self.held: set[str] = set()  # servers that are sent nothing new for now
        self._backlog = backlog
        self._sockets = 0
        self._waiters: list[_Waiter] = []
        self._is_scheduled = False
        self._spare = 0  # seats that the waiter who was served last may take without queueing

    def add(self, server: Server) -> None:
        server.on_change, server.is_wanted = self.reconsider, lambda: self.ceiling != 0
        self.servers.append(server)
        self._sockets = sockets_for_each(len(self.servers))
        self.reconsider()

    def remove(self, server: Server) -> None:
        self.servers.remove(server)
        server.engine, server.has_left = None, True
        server.give_up_requests()

    @property
    def present(self) -> list[Server]:
        return [server for server in self.servers if server.engine is not None]

    @property
    def has_waiters(self) -> bool:
        return any(not waiter.seated.done() for waiter in self._waiters)

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def limit(self, server: Server) -> int:
        return self._limit(server, self._backlog())

    async def wait_for(self, seat: "Seat", priority: float) -> None:
        if self._spare and (server := self._first_to_suit(seat, self._free())):
            self._spare -= 1
            seat.sit(server)
            return
        waiter = _Waiter(priority, seat, asyncio.get_running_loop().create_future())
        insort(self._waiters, waiter, key=lambda each: each.priority)
        self.reconsider()
        await waiter.seated

    def reconsider(self) -> None:
        if self._waiters:
            self._schedule()

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._seat_one)

    def _limit(self, server: Server, backlog: int) -> int:
        if server.is_leaving or server.name in self.held:
            return 0
        capacity, servers = server.capacity, len(self.servers)
        # Near the end, a request queued on one server could have run on another.
        has_plenty = servers == 1 or backlog > 4 * capacity.slots * servers
        limit = min(capacity.slots + (capacity.headroom if has_plenty else 0), self._sockets)
        return limit if self.ceiling is None else min(limit, self.ceiling)

    def _seat_one(self) -> None:
        """One at a time, so that a dataset that was just served can queue again in its place. With
        many seats free it gets a batch, because requests that go out together cost less CPU."""
        self._is_scheduled, self._spare = False, 0
        free = self._free()
        waiters = islice(self._waiters, _LOOK_AHEAD if free else 0)
        for position, (_, seat, seated) in enumerate(waiters):
            if not seated.done():
                if (server := self._first_to_suit(seat, free)) is None:
                    continue
                seat.sit(server)
                seated.set_result(None)
                self._spare = _BATCH if sum(free.values()) > 2 * _BATCH else 0
            del self._waiters[position]
            self._schedule()
            return

    def _free(self) -> dict[Server, int]:
        """The servers with room, emptiest first."""
        backlog = self._backlog()
        room = [(server, self._limit(server, backlog) - server.seated) for server in self.present]
        free = [(server, seats) for server, seats in room if seats > 0]
        return dict(sorted(free, key=lambda pair: -pair[1] / pair[0].capacity.slots))

    def _first_to_suit(self, seat: "Seat", servers: Iterable[Server]) -> Server | None:
        return next((server for server in servers if self._suits(seat, server)), None)

    def _suits(self, seat: "Seat", server: Server) -> bool:
        if self._shuns(seat, server):
            return False
        if seat.home and seat.home.engine is not None and not self._shuns(seat, seat.home):
            return server is seat.home
        if seat.crashes >= 2:
            company = 1 if seat.crashes == CRASHES_TO_BLAME - 1 else server.capacity.slots // 16 + 1
            return server.suspects[seat.crashes] < company
        if seat.failed_on and sum(not self._shuns(seat, each) for each in self.present) > 1:
            # A server that fails fast always has room, and would use up every try.
            return server is not seat.failed_on
        return seat.is_making_up or not self._would_finish_last(server)

    def _shuns(self, seat: "Seat", server: Server) -> bool:
        is_closed = server.is_leaving or server.name in self.held
        return is_closed or (seat.is_making_up and server.name in self.blamed)

    def _would_finish_last(self, server: Server) -> bool:
        """Whether much faster servers would be through all that is left before this one replies."""
        pace = server.capacity.pace_with(server.seated + 1)
        faster = [other for other in self.present if 0 < other.capacity.pace < pace / 2]
        backlog = self._backlog()
        rate = sum(self._limit(other, backlog) / other.capacity.pace for other in faster)
        if not rate:
            return False
        return backlog / rate + max(other.capacity.pace for other in faster) < pace


class Seat:
    """A conversation's place on a server. It is kept from turn to turn, for the prefix cache."""

    def __init__(self, fleet: Fleet, *, is_making_up: bool = False) -> None:
        self.is_making_up = is_making_up  # for a reply that was disowned
        self.server: Server | None = None
        self.home: Server | None = None  # where its earlier turns are cached
        self.failed_on: Server | None = None
        self.crashes = 0
        self._fleet = fleet

    async def take(self, priority: float = _UNDER_WAY) -> Server:
        while True:
            server = self.server
            if server and server.engine is not None and server.seated <= self._fleet.limit(server):
                return server
            self.leave()
            await self._fleet.wait_for(self, priority)

    def sit(self, server: Server) -> None:
        self.server = server
        server.seated += 1
        server.suspects[self.crashes] += 1

    def leave(self) -> None:
        if self.server:
            self.server.seated -= 1
            self.server.suspects[self.crashes] -= 1
            self.server = None
            self._fleet.reconsider()

    def count_crashes(self, crashes: int) -> None:
        if crashes != self.crashes:
            self.leave()
            self.crashes = crashes
