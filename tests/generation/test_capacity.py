"""Whose figures a server's limit follows: its own, or those of our streams."""

import asyncio
from types import SimpleNamespace

from draftset.clock import Clock
from draftset.generation.capacity import Capacity
from draftset.generation.flight import Flight
from draftset.generation.server import Server
from draftset.records import NO_IDS, Call, Reply
from draftset.servers.info import Load


def read(capacity, told, seen, times):
    for _ in range(times):
        capacity.saw_load(told, capacity.slots + capacity.headroom, seen)


def test_it_grows_past_the_one_worker_that_a_router_shows():
    read(capacity := Capacity(64), Load(17, 0, 0.1), Load(68, 0, 0), times=5)
    assert capacity.slots > 128


def test_a_servers_figures_count_again_after_a_gap():
    read(capacity := Capacity(2048), None, Load(512, 32, 0), times=3)
    read(capacity, Load(400, 144, 0.99), Load(512, 32, 0), times=5)
    assert (capacity.slots, capacity.headroom) == (400, 25)


async def test_the_parts_of_an_unstreamed_reply_tell_nothing_of_a_queue():
    clock, seen = Clock(monotonic=iter(range(99)).__next__), []

    async def in_parts(call, begun, watch):
        for tokens in (1, 2, 3):
            watch.see(Reply("length", NO_IDS, [0] * tokens))
        seen.append(server.seen_load())
        return Reply("stop", NO_IDS, NO_IDS)

    server = Server("one", None, clock)
    for streams in (False, True):
        server.admit(SimpleNamespace(streams=streams, generate=in_parts), 8, 100)
        await server.request(Call([], [], {}, {}, True, 9), Flight(None, print, False, 1, 1))
    assert seen == [None, Load(1, 0, 0)]


async def test_a_reply_that_has_come_is_handed_on_before_a_stop_takes_effect():
    server, stored = Server("one", None, Clock()), []

    async def stopped_as_it_ends(call, begun, watch):
        asyncio.get_running_loop().call_soon(task.cancel)
        return Reply("stop", NO_IDS, NO_IDS)

    async def converse():
        flight = Flight(None, lambda so_far: None, True, 1, 1)
        stored.append(await server.request(Call([], [], {}, {}, False, 8), flight))
        await asyncio.sleep(1)

    server.admit(SimpleNamespace(streams=True, generate=stopped_as_it_ends), 8, 100)
    await asyncio.wait([task := asyncio.create_task(converse())])
    assert stored and task.cancelled()
