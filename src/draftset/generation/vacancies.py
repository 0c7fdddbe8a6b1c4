"""The servers that have room, kept in order so that finding a seat does not look at them all."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from draftset.generation.server import Server


class _Vacancy(NamedTuple):
    fullness: float
    number: int  # so that the one that has waited longest wins a tie
    seats: int
    server: Server


class Vacancies:
    def __init__(self) -> None:
        self.seats = 0
        self._ranked: list[_Vacancy] = []
        self._by_server: dict[Server, _Vacancy] = {}
        self._numbers = count()

    def __iter__(self) -> Iterator[Server]:
        """The emptiest first."""
        return (each.server for each in self._ranked)

    def __contains__(self, server: Server) -> bool:
        return server in self._by_server

    def set(self, server: Server, seats: int) -> None:
        if old := self._by_server.pop(server, None):
            del self._ranked[bisect_left(self._ranked, old)]
            self.seats -= old.seats
        if seats > 0:
            new = _Vacancy(-seats / server.capacity.slots, next(self._numbers), seats, server)
            insort(self._ranked, new)
            self._by_server[server] = new
            self.seats += seats
