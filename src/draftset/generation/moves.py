"""Near the end, moving replies from where they crawl to a server that stands idle."""

from itertools import takewhile

from draftset.generation.fleet import Fleet
from draftset.generation.server import Server
from draftset.servers.engine import Recalled

_WORTH_MOVING = 3  # times faster


def move_slow_replies(fleet: Fleet, now: float, youngest: float) -> None:
    """Only while nothing waits for a seat, and only replies that go on from their last token."""
    if len(fleet.servers) < 2 or fleet.has_waiters:
        return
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
