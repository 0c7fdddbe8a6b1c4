"""One owner for the servers: the deadline, a gentle stop, and endpoints that come and go."""

import asyncio
import logging
import time
from dataclasses import replace

import pytest

from draftset.errors import StopCause, Stopped
from draftset.flows.regenerate import regenerate
from draftset.generation.progress import Phase
from tests.flows.conftest import launched  # noqa: F401
from tests.rig.project import perform, wait_for
from tests.rig.releases import fill_store

pytestmark = pytest.mark.slow


async def until(condition):
    await asyncio.to_thread(wait_for, condition)


def outcomes(server):
    return [each["outcome"] for each in server.requests() if " question " in each["user"]]


def a_day_passes_when(project, condition):
    project.clock = replace(project.clock, now=lambda: time.time() + 86400 * bool(condition()))


async def test_the_deadline_ends_the_wait_for_a_server_that_is_loading(project, scripted):
    server = scripted(healthy=False)
    project.set(server={"urls": [server.url]}, schedule={"max_duration": "9h"}).prompts("a", 5)
    run = None
    a_day_passes_when(project, lambda: run and run.state.phase is Phase.AWAITING_HEALTH)
    run = project.open()
    assert (await project.generate(run))["a"].cause is StopCause.DEADLINE
    assert server.requests() == []


async def test_a_deadline_in_the_load_stops_our_server_and_still_publishes_a_refresh(
    project,
    launched,  # noqa: F811
):
    project.set(schedule={"max_duration": "9h"}, refresh="50%").prompts("a", 6)
    fill_store(project)
    a_day_passes_when(project, lambda: launched.is_up)
    with pytest.raises(Stopped, match=r"(?s)deadline.*Published a release: 6 rows"):
        await perform(project.open(), regenerate)
    assert not launched.is_up


async def test_a_gentle_stop_lets_replies_finish_that_could_not_go_on(project, scripted):
    server = scripted(ms_per_token=40)
    project.set(server={"urls": [server.url], "engine": "chat"}).prompts("a", 500)
    run = project.open()
    generating = asyncio.create_task(project.generate(run))
    await until(lambda: outcomes(server))
    await run.brake.pull_gently(Stopped(StopCause.SUSPENSION))
    with pytest.raises(Stopped, match="click Resume"):
        await generating
    assert set(outcomes(server)) == {"stop"}
    assert project.accounts()["a"].kept == len(outcomes(server)) < 500


async def test_an_endpoint_that_appears_is_probed_and_one_that_goes_is_let_go(project, scripted):
    first, second = scripted(ms_per_token=60), scripted()
    unparsed = scripted(reasoning_parser=None)
    listed = project.folder / "servers.txt"
    listed.write_text(first.url)
    project.set(server={"urls_file": "servers.txt", "concurrency": 4}).prompts("a", 200)
    run = project.open()
    generating = asyncio.create_task(project.generate(run))
    await until(lambda: None in outcomes(first))
    listed.write_text(f"{first.url}\n{unparsed.url}")
    await until(lambda: any("--reasoning-parser" in each.absence for each in run.state.servers))
    listed.write_text(f"{second.url}/v1  # new\n{unparsed.url}")
    assert await generating == {}
    assert (project.accounts()["a"].kept, outcomes(unparsed)) == (200, [])
    assert outcomes(first).count("stop") + len(outcomes(second)) == 200


async def test_the_log_gets_a_line_now_and_then_with_no_speed_in_an_outage(
    project, scripted, caplog
):
    caplog.set_level(logging.INFO, "draftset")
    server = scripted(ms_per_token=5)
    project.clock = replace(project.clock, first_progress_line=0.2, tick=0.1)
    project.set(server={"urls": [server.url]}).prompts("a", 400)
    generating = asyncio.create_task(project.generate())
    await until(lambda: any("Generating." in m and "tokens/s" in m for m in caplog.messages))
    server.outage()
    await until(lambda: any(m.startswith("Waiting for a server.") for m in caplog.messages))
    assert "tokens/s" not in next(m for m in caplog.messages if m.startswith("Waiting for a s"))
    server.restore(ms_per_token=0)
    assert await generating == {}
    assert project.live_run.state.progress["a"].describe() == "400 of 400 done"
