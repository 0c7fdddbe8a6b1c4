"""Seats on the servers: who gets the next one, and where."""

import asyncio
import math
from bisect import insort
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

from draftset.generation.paces import Paces
from draftset.generation.server import Server
from draftset.generation.sockets import sockets_for_each
from draftset.generation.vacancies import Vacancies

# A call that is in flight at this many crashes is blamed for them. From the second, fewer and
# fewer suspects share a server, until the last crash leaves no doubt.
CRASHES_TO_BLAME = 4

_UNDER_WAY = -1.0  # a conversation that has begun goes before any new one
_LOOK_AHEAD = 1024  # behind this many that no free server suits, no new conversation begins


class _Waiter(NamedTuple):
    priority: float
    seat: "Seat"
    seated: asyncio.Future[None]


class Fleet:
    """Giving a seat, or taking one back, costs the same however many servers there are."""

    def __init__(self, backlog: Callable[[], int]) -> None:
        """`backlog` counts the conversations that have not begun."""
        self.servers: list[Server] = []
        self.ceiling: int | None = None
        self.blamed: frozenset[str] = frozenset()  # servers whose rejects are made again elsewhere
        self.held: set[str] = set()  # servers that are sent nothing new for now
        self.newcomers = 0  # conversations that have asked for their first seat
        self._backlog = backlog
        self._sockets = 0
        self._waiters: list[_Waiter] = []
        self._vacancies = Vacancies()
        self._paces = Paces(())
        self._changes = 0  # to single servers, since the last survey of them all
        self._is_scheduled = False
        self._unqueued_until = -math.inf  # a priority

    def add(self, server: Server) -> None:
        server.on_change = partial(self.reconsider, server)
        server.is_wanted = lambda: self.ceiling != 0
        server.fleet_size = lambda: len(self.servers)
        self.servers.append(server)
        self._share_the_sockets()

    def remove(self, server: Server) -> None:
        self.servers.remove(server)
        server.engine, server.has_left = None, True
        server.give_up_requests()
        self._vacancies.set(server, 0)
        self._share_the_sockets()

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
        """A new conversation's priority is the share of its dataset that has begun, and one more
        for a refresh."""
        self.newcomers += priority != _UNDER_WAY
        if priority <= self._unqueued_until and self._seat(seat):
            return
        waiter = _Waiter(priority, seat, asyncio.get_running_loop().create_future())
        insort(self._waiters, waiter, key=lambda each: each.priority)
        if self._vacancies.seats:
            self._schedule()
        await waiter.seated

    def reconsider(self, server: Server | None = None) -> None:
        """After a change to one server's room or, with none named, to that of any."""
        self._changes += 1
        if server and self._changes <= len(self.servers):
            self._rank(server, self._backlog())
        else:
            self._survey()
        if self._waiters and self._vacancies.seats:
            self._schedule()

    def _share_the_sockets(self) -> None:
        self._sockets = sockets_for_each(max(1, len(self.servers)))
        self.reconsider()

    def _survey(self) -> None:
        """Limits and paces also drift, with the backlog and with each reply."""
        self._changes, backlog = 0, self._backlog()
        for server in self.servers:
            self._rank(server, backlog)
        self._paces = Paces((e.capacity.pace, self._limit(e, backlog)) for e in self.present)

    def _rank(self, server: Server, backlog: int) -> None:
        self._vacancies.set(server, self._room(server, backlog))

    def _room(self, server: Server, backlog: int) -> int:
        is_there = server.engine is not None and not server.has_left
        return self._limit(server, backlog) - server.seated if is_there else 0

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self._serve)

    def _limit(self, server: Server, backlog: int) -> int:
        if server.is_leaving or server.name in self.held:
            return 0
        capacity, servers = server.capacity, len(self.servers)
        # Near the end, a request queued on one server could have run on another.
        has_plenty = servers == 1 or backlog > 4 * capacity.slots * servers
        limit = min(capacity.slots + (capacity.headroom if has_plenty else 0), self._sockets)
        return limit if self.ceiling is None else min(limit, self.ceiling)

    def _serve(self) -> None:
        """Every conversation that is under way, and then one dataset, which takes its share of the
        free seats without queueing again. A busy loop turns too seldom to give out one a turn."""
        self._is_scheduled, self._unqueued_until = False, -math.inf
        waiters, vacancies, position = self._waiters, self._vacancies, 0
        while vacancies.seats and position < min(len(waiters), _LOOK_AHEAD):
            priority, seat, seated = waiters[position]
            if not (seated.done() or self._seat(seat)):
                position += 1
                continue
            del waiters[position]
            if seated.done():  # it was cancelled
                continue
            seated.set_result(None)
            if priority != _UNDER_WAY and vacancies.seats:
                share = min(1, vacancies.seats / max(1, self._backlog()))
                self._unqueued_until = priority + share * (1 - priority % 1)
                self._schedule()
                return

    def _seat(self, seat: "Seat") -> bool:
        backlog = self._backlog()
        while server := self._choose(seat, backlog):
            room = self._room(server, backlog)  # its limit may have fallen since it was ranked
            self._vacancies.set(server, room - 1)
            if room > 0:
                seat.sit(server)
                return True
        return False

    def _choose(self, seat: "Seat", backlog: int) -> Server | None:
        if (home := seat.home) and self._is_open(seat, home):
            return home if home in self._vacancies else None
        return next((each for each in self._vacancies if self._suits(seat, each, backlog)), None)

    def _suits(self, seat: "Seat", server: Server, backlog: int) -> bool:
        if not self._is_open(seat, server):
            return False
        if seat.crashes >= 2:
            company = 1 if seat.crashes == CRASHES_TO_BLAME - 1 else server.capacity.slots // 16 + 1
            return server.suspects[seat.crashes] < company
        if seat.failed_on and self._has_a_choice(seat):
            # A server that fails fast always has room, and would use up every try.
            return server is not seat.failed_on
        pace = server.capacity.pace_with(server.seated + 1)
        return seat.is_making_up or not self._paces.would_finish_last(pace, backlog)

    def _has_a_choice(self, seat: "Seat") -> bool:
        return any(islice((each for each in self.servers if self._is_open(seat, each)), 1, None))

    def _is_open(self, seat: "Seat", server: Server) -> bool:
        is_closed = server.engine is None or server.is_leaving or server.name in self.held
        return not (is_closed or (seat.is_making_up and server.name in self.blamed))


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
        if server := self.server:
            self.server = None
            server.seated -= 1
            server.suspects[self.crashes] -= 1
            self._fleet.reconsider(server)

    def count_crashes(self, crashes: int) -> None:
        if crashes != self.crashes:
            self.leave()
            self.crashes = crashes
