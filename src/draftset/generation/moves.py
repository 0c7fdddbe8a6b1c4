"""Near the end, moving replies from where they crawl to a server that stands idle."""

from itertools import takewhile

from draftset.generation.fleet import Fleet
from draftset.generation.server import Server
from draftset.servers.engine import Recalled

_WORTH_MOVING = 3  # times faster


class Moves:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._newcomers = 0

    def make(self, now: float, youngest: float) -> None:
        """Not while prompts still come: a free seat then only means that we have fallen behind."""
        fleet = self._fleet
        if len(fleet.servers) > 1 and self._newcomers == fleet.newcomers and not fleet.has_waiters:
            _move_slow_replies(fleet, now, youngest)
        self._newcomers = fleet.newcomers


def _move_slow_replies(fleet: Fleet, now: float, youngest: float) -> None:
    """Only replies that go on from their last token."""
    room = {server: fleet.limit(server) - server.seated for server in fleet.present}
    idle = [s for s in room if room[s] > 0 and s.takes_ids and s.capacity.pace]
    if not idle:
        return
    idle.sort(key=lambda server: server.capacity.pace)
    too_slow = _WORTH_MOVING * idle[0].capacity.pace
    for server in room:
        for flight in server.flights:
            if (pace := flight.least_pace(now)) <= too_slow or flight.moves_to:
                continue
            if not flight.can_go_on or now - flight.started <= youngest:
                continue
            if target := _fastest_for(server, pace, idle):
                flight.moves_to = target
                flight.end(Recalled())
                room[target] -= 1
                if not room[target]:
                    idle.remove(target)


def _fastest_for(server: Server, pace: float, idle: list[Server]) -> Server | None:
    worthwhile = takewhile(lambda each: pace > _WORTH_MOVING * each.capacity.pace, idle)
    return next((e for e in worthwhile if e is not server and e.has_weights(server.identity)), None)
