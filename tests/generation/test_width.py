"""What a seat costs, and what is remembered, must not grow with the number of servers."""

import asyncio
import sys
from collections import Counter
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

from draftset.clock import REAL_TIME, Clock
from draftset.generation.fleet import Fleet, Seat
from draftset.generation.flight import Flight
from draftset.generation.moves import Moves
from draftset.generation.remote import RemoteServer
from draftset.generation.server import Server
from draftset.generation.standouts import Standouts
from draftset.servers.checkup import Checkup, Expected
from draftset.servers.info import Load, ServerInfo
from tests.simulation.loop import VirtualLoop

ENGINE = SimpleNamespace(takes_ids=True, streams=True)


def fleet_of(servers, slots, backlog=lambda: 10**6):
    fleet = Fleet(backlog)
    for number in range(servers):
        fleet.add(server := Server(f"gpu-{number}", None, REAL_TIME))
        server.admit(ENGINE, slots, 1000)
        server.capacity.saw_reply(10, 100, slots, 0)
    return fleet


def seats_of(fleet):
    return sum(map(fleet.limit, fleet.servers))


async def seated(fleet, priority=0.0):
    await (seat := Seat(fleet)).take(priority)
    return seat


async def calls_to_hand_over(servers, times=200):
    fleet, calls = fleet_of(servers, 1), Counter()
    seats = [await seated(fleet) for _ in range(seats_of(fleet))]
    earlier = sys.getprofile()
    sys.setprofile(lambda frame, event, _: calls.update([event]))
    try:
        for turn in range(times):
            seats[turn % len(seats)].leave()
            await seats[turn % len(seats)].take(0.5)
    finally:
        sys.setprofile(earlier)
    return calls["call"]


async def test_a_seat_changes_hands_in_as_few_steps_among_100_servers_as_among_2():
    assert await calls_to_hand_over(100) < 1.3 * await calls_to_hand_over(2)


async def test_free_seats_are_filled_evenly_and_in_proportion_in_a_few_turns_of_the_loop():
    sizes, begun = {"large": 6000, "small": 2000}, Counter()
    fleet = fleet_of(50, 14, backlog=lambda: sum(sizes.values()) - begun.total())

    async def feed(name):
        while True:
            await seated(fleet, begun[name] / sizes[name])
            begun[name] += 1

    feeds, wanted = [asyncio.create_task(feed(name)) for name in sizes], seats_of(fleet)
    for _ in range(30):
        await asyncio.sleep(0)
    for each in feeds:
        each.cancel()
    assert {server.seated for server in fleet.servers} == {wanted // 50}
    assert begun["small"] == pytest.approx(wanted / 4, rel=0.3)


async def test_the_calls_of_a_server_that_has_gone_are_seated_again_together():
    fleet = fleet_of(3, 64)
    seats = [await seated(fleet) for _ in range(120)]
    fleet.remove(gone := fleet.servers[0])
    moves = [asyncio.create_task(seat.take()) for seat in seats if seat.server is gone]
    for _ in range(4):
        await asyncio.sleep(0)
    assert len(moves) == 40 and all(move.done() for move in moves)
    assert [server.seated for server in fleet.servers] == [60, 60]


async def test_slow_replies_move_only_once_prompts_stop_coming_and_only_as_many_as_fit():
    moves = Moves(fleet := fleet_of(3, 2, backlog=lambda: 0))
    flights = [Flight(None, print, True, 1, 1, interval=4) for _ in range(5)]
    slow, *others = fleet.servers
    slow.flights = dict.fromkeys(flights)
    assert (await seated(fleet)).server is slow
    moves.make(now=60, youngest=1)
    assert not any(each.moves_to for each in flights)
    moves.make(now=61, youngest=1)
    assert Counter(each.moves_to for each in flights) == {None: 1} | dict.fromkeys(others, 2)


async def test_a_limit_that_fell_unannounced_is_kept_to():
    fleet = fleet_of(2, 8)
    for _ in range(7):
        fleet.servers[0].capacity.saw_refusal(2)
    for _ in range(seats_of(fleet)):
        await seated(fleet)
    assert [server.seated for server in fleet.servers] == [1, 10]


async def test_servers_that_have_left_give_up_their_share_of_the_sockets(monkeypatch):
    monkeypatch.setattr("draftset.generation.fleet.sockets_for_each", lambda count: 400 // count)
    fleet = fleet_of(4, 256)
    assert fleet.limit(fleet.servers[0]) == 100
    for server in fleet.servers[2:]:
        fleet.remove(server)
    assert fleet.limit(fleet.servers[0]) == 200


def test_servers_that_have_left_do_not_make_a_fault_of_all_look_like_that_of_a_few():
    standouts = Standouts()
    for name in (f"old-{number}" for number in range(40)):
        standouts.end(name, standouts.send(name), 100)
        unfinished = standouts.send(name)
        standouts.drop(name)
        standouts.end(name, unfinished, 100)
        standouts.reject(name, unfinished, "noise", 0.01)
    for name in "a", "b", "c":
        for _ in range(8):
            standouts.end(name, place := standouts.send(name), 100)
            standouts.reject(name, place, "noise", 0.01)
    assert standouts.suspected == {"a", "b", "c"}
    assert not standouts.suspects("noise")


class Answering:
    """An endpoint of 64 slots, which notes when it is asked."""

    def __init__(self, loop, load_at):
        self.loads, self.probes, self._now, self._load_at = [], [], loop.time, load_at

    url = "http://gpu-box.example"
    checkup = Checkup(url=url, probes=[], info=ServerInfo(slots=64, context=100))

    def engine(self, *_):
        return ENGINE

    async def trouble(self):
        return ""

    async def probe(self, expected):
        self.probes.append(self._now())
        return self.checkup

    async def load(self, info):
        self.loads.append(self._now())
        return self._load_at(self._now())


def watched(width, load_at=lambda now: Load(64, 2, 0.5), distrusted_at=99):
    """One of so many servers, for 50 seconds."""

    async def watch():
        fleet = fleet_of(width - 1, 64)
        clock, expected = Clock(monotonic=loop.time), Expected(None, None, needs_tools=False)
        fleet.add(server := RemoteServer(endpoint, expected, SimpleNamespace(config={}), clock))
        server.accept(endpoint.checkup)
        loop.call_at(distrusted_at, server.distrust, "The run was paused.")
        with suppress(TimeoutError):
            await asyncio.wait_for(server.watch(), 50.1)

    with closing(VirtualLoop(0)) as loop:
        endpoint = Answering(loop, load_at)
        loop.run_until_complete(watch())
    return endpoint


def test_among_many_servers_the_load_of_a_settled_one_is_read_seldom():
    assert len(watched(4).loads) == 100
    assert len(watched(80).loads) < 10


def test_a_long_queue_is_looked_at_again_at_once():
    loads = watched(80, lambda now: Load(64, 2, 0.5) if now < 30 else Load(40, 26, 0.5)).loads
    first, _, third = [each for each in loads if each >= 30][:3]
    assert first <= 40 and third == first + 1


def test_a_server_that_is_set_aside_is_probed_without_waiting_for_its_next_reading():
    assert watched(80, distrusted_at=27).probes == [27]
