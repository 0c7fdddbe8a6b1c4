"""Near the end, moving replies from where they crawl to a server that stands idle."""

from draftset.generation.fleet import Fleet
from draftset.servers.engine import Recalled

_WORTH_MOVING = 3  # times faster


def move_slow_replies(fleet: Fleet, now: float, youngest: float) -> None:
    """Only while nothing waits for a seat, and only replies that go on from their last token."""
    room = {server: fleet.limit(server) - server.seated for server in fleet.present}
    idle = [s for s in room if room[s] > 0 and s.takes_ids and s.capacity.pace]
    if len(room) < 2 or not idle or fleet.has_waiters:
        return
    for target in sorted(idle, key=lambda server: server.capacity.pace):
        slow = [
            (server, flight)
            for server in room
            for flight in server.flights
            if flight.least_pace(now) > _WORTH_MOVING * target.capacity.pace
            and server is not target
            and flight.can_go_on
            and now - flight.started > youngest
            and not flight.moves_to
            and target.has_weights(server.identity)
        ]
        for _, flight in slow[: room[target]]:
            flight.moves_to = target
            flight.end(Recalled())
        if len(slow) <= room[target]:
            return
