"""Concurrency finds itself: from what a server reports, its queue, its cache and its refusals."""

import asyncio
import subprocess
import sys

import pytest

from draftset.generation.capacity import Capacity
from draftset.servers.info import Load
from tests.rig import ROOT


async def limit_reaches(project, is_right):
    """Generates until the one server's limit is right, and stops there."""
    run = asyncio.create_task(project.generate())
    try:
        while True:
            await asyncio.sleep(0.05)
            assert not run.done(), "the prompts ran out first"
            servers = project.live_run.state.servers
            if servers and servers[0].in_flight and is_right(servers[0].limit):
                return
    finally:
        run.cancel()
        await asyncio.wait([run])


@pytest.mark.slow
async def test_reported_slots_are_filled_with_a_short_queue_behind_them(project, scripted):
    server = scripted(slots=48, ms_per_token=20)
    project.set(server={"urls": [server.url]}).prompts("chat", 150)
    assert await project.generate() == {}
    assert 48 < server.stats()["peak_in_flight"] <= 48 + 3


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["1.0.1", "vllm"])
async def test_a_lasting_queue_lowers_the_limit_to_what_runs(project, scripted, dialect):
    server = scripted(dialect=dialect, slots=100, reported_slots=256, ms_per_token=100)
    project.set(server={"urls": [server.url]}).prompts("chat", 3000)
    await limit_reaches(project, lambda limit: 100 <= limit <= 110)


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["vllm", "bare"])
async def test_a_server_that_reports_no_slots_gets_more_while_it_keeps_up(
    project, scripted, dialect
):
    server = scripted(dialect=dialect, slots=1000, ms_per_token=80, record_ids=False)
    project.set(server={"urls": [server.url]}).prompts("chat", 3000)
    await limit_reaches(project, lambda limit: limit > 350)


@pytest.mark.slow
async def test_a_full_queue_lowers_the_limit_and_costs_no_reply(project, scripted):
    server = scripted(dialect="bare", slots=24, max_queue=4, ms_per_token=4)
    project.set(server={"urls": [server.url]}).prompts("chat", 600)
    assert await project.generate() == {}
    assert project.accounts()["chat"].kept == 600
    last = server.requests(probes=False)[-200:]
    assert server.stats()["outcomes"]["503"] > 0
    assert sum(each["outcome"] == "503" for each in last) < 30


@pytest.mark.slow
async def test_the_ceiling_holds_for_each_server(project, scripted):
    servers = [scripted(slots=32, ms_per_token=8) for _ in range(2)]
    project.set(server={"urls": [each.url for each in servers], "concurrency": 5})
    project.prompts("chat", 40)
    assert await project.generate() == {}
    assert [each.stats()["peak_in_flight"] for each in servers] == [5, 5]


def test_a_full_cache_with_a_queue_lowers_the_limit_at_once():
    capacity = Capacity(256)
    capacity.saw_load(Load(running=180, waiting=90, cache_use=0.98), in_flight=270)
    assert capacity.slots == 180


def test_a_nearly_full_cache_stops_growth_until_it_has_room():
    capacity = Capacity(2048)
    capacity.saw_load(Load(running=512, waiting=0, cache_use=0.93), in_flight=512)
    assert capacity.slots == 512
    capacity.saw_load(Load(running=512, waiting=0, cache_use=0.5), in_flight=512)
    assert capacity.slots > 512


def test_a_brief_queue_changes_nothing():
    capacity = Capacity(256)
    for waiting in (200, 100, 10, 200, 10):
        capacity.saw_load(Load(270 - waiting, waiting, 0.5), in_flight=270)
    assert capacity.slots == 256


def test_a_queue_that_has_drained_no_longer_makes_a_server_seem_slow():
    capacity = Capacity(0)
    for position in range(256):  # 64 slots, and replies of 4 s
        capacity.saw_reply(4 * (1 + position // 64), 200, company=position + 1, in_flight=256)
    assert capacity.pace_with(256) > 0.07
    assert capacity.pace_with(30) == pytest.approx(0.02)


def test_stray_refusals_do_not_wear_the_limit_down():
    capacity = Capacity(256)
    for request in range(20_000):
        if request % 25:
            capacity.saw_reply(3.0, 300, capacity.slots, in_flight=capacity.slots)
        else:
            capacity.saw_refusal(in_flight=capacity.slots)
    assert capacity.slots >= 250


@pytest.mark.parametrize(("hard", "each"), [(1024, range(150, 256)), (4096, range(900, 1024))])
def test_requests_stay_within_the_open_files_that_can_be_had(hard, each):
    program = (
        "import resource; from draftset.generation.sockets import sockets_for_each;"
        f"resource.setrlimit(resource.RLIMIT_NOFILE, (256, {hard})); print(sockets_for_each(4))"
    )
    assert int(subprocess.check_output([sys.executable, "-c", program], cwd=ROOT)) in each
