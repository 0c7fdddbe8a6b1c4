"""Servers that die, hang or choke on a prompt."""

import asyncio
import json
import os
import signal
import sys
import threading
from dataclasses import replace

import pytest

from draftset.clock import Clock
from draftset.errors import DraftsetError, StopCause
from draftset.launch.process import ProcessLauncher
from tests.launch.conftest import make_environment
from tests.rig import ROOT
from tests.rig.processes import LOOPBACK
from tests.rig.scripted import PROBE_QUESTION

pytestmark = pytest.mark.slow

# Takes SGLang's flags, and becomes the scripted server.
LAUNCH_SERVER = """
import argparse, os
parser = argparse.ArgumentParser()
for flag in "model-path served-model-name host port reasoning-parser tool-call-parser".split():
    parser.add_argument("--" + flag)
port = parser.parse_args().port
os.chdir({root!r})
flags = ["--port", port, "--ms-per-token", "4"]
os.execv({python!r}, [{python!r}, "-m", "tests.rig.scripted", *flags])
"""


@pytest.fixture(autouse=True)
def short_pauses(project):
    project.clock = Clock(longest_retry_pause=0.2, tick=0.1)


@pytest.fixture
def launching(project, tmp_path):
    python = make_environment(tmp_path / "env")
    (stand_in,) = (tmp_path / "env").rglob("launch_server.py")
    stand_in.write_text(LAUNCH_SERVER.format(root=str(ROOT), python=sys.executable))
    project.set(server={"python": python}).prompts("chat", 150)
    return project


async def until(run, condition):
    async with asyncio.timeout(90):
        while True:
            await asyncio.sleep(0.02)
            if condition():
                return
            assert not run.done(), run.result()


async def under_way(project):
    run = asyncio.create_task(project.generate())
    await until(run, lambda: sum(p.done for p in project.live_run.state.progress.values()) >= 10)
    return run


def absence(project, server=0):
    return project.live_run.state.servers[server].absence


def control(project, command, **arguments):
    url = f"{project.live_run.state.servers[0].name}/control/{command}"
    LOOPBACK.open(url, json.dumps(arguments).encode()).close()


def asked(server, words="question"):
    return [each for each in server.requests() if words in each["user"]]


def assert_all_kept_at_first_attempt(project, count):
    assert project.accounts()["chat"].kept == count
    assert len(list(project.store.newest_first())) == count


async def test_a_dead_server_is_dropped_and_the_other_finishes(project, scripted):
    doomed, healthy = scripted(ms_per_token=2), scripted(ms_per_token=2)
    doomed.rule("question", after=20, fault="kill")
    project.set(server={"urls": [doomed.url, healthy.url]}).prompts("chat", 120)
    assert await project.generate() == {}
    assert not doomed.process.alive
    assert_all_kept_at_first_attempt(project, 120)


async def test_a_server_that_returns_without_its_parser_gets_no_prompt_until_it_has_one(
    project, scripted
):
    server = scripted(ms_per_token=4)
    project.set(server={"urls": [server.url]}).prompts("chat", 150)
    run = await under_way(project)
    server.outage(reasoning_parser=None)
    await until(run, lambda: absence(project))
    server.forget()
    server.restore()
    await until(run, lambda: "--reasoning-parser kimi_k2" in absence(project))
    assert asked(server, PROBE_QUESTION)
    assert not asked(server)
    server.set(reasoning_parser="kimi_k2")
    assert await run == {}
    assert_all_kept_at_first_attempt(project, 150)


@pytest.mark.parametrize("trouble", ["gone", "every request fails", "every request is refused"])
async def test_with_every_server_away_the_run_waits_then_stops_and_spends_no_attempt(
    project, scripted, trouble
):
    server = scripted(ms_per_token=2)
    project.set(server={"urls": [server.url], "outage_timeout": 0.5}).prompts("chat", 100)
    run = await under_way(project)
    if trouble == "gone":
        server.outage()
    else:
        server.rule("", status=500 if "fails" in trouble else 503)
    error = (await run)["chat"]
    assert error.cause is StopCause.NO_SERVER
    assert "server.outage_timeout" in str(error)
    assert server.url in str(error)
    server.clear_rules()
    server.restore()
    assert await project.generate() == {}
    assert_all_kept_at_first_attempt(project, 100)


async def test_a_server_that_stays_without_its_parser_fails_the_run(project, scripted):
    server = scripted(ms_per_token=4)
    project.set(server={"urls": [server.url], "outage_timeout": 4}).prompts("chat", 150)
    run = await under_way(project)
    server.outage(reasoning_parser=None)
    await until(run, lambda: absence(project))
    server.restore()
    error = (await run)["chat"]
    assert error.exit_status == 1
    assert "--reasoning-parser kimi_k2" in str(error)


async def test_a_hung_request_is_aborted_on_the_server_and_sent_again(project, scripted):
    server = scripted()
    server.rule("stuck", fault="hang", times=1)
    project.set(server={"urls": [server.url], "request_timeout": 1.5})
    project.prompts("chat", ["stuck once", "fine"])
    assert await project.generate() == {}
    hung, answered = asked(server, "stuck")
    assert hung["rid"] in server.stats()["aborted"]
    assert answered["outcome"] == "stop"
    assert_all_kept_at_first_attempt(project, 2)


async def test_requests_on_a_frozen_server_move_to_another(project, scripted):
    project.clock = replace(project.clock, quiet=0.5, health_answer=1, load_answer=0.2)
    frozen, healthy = scripted(ms_per_token=4), scripted(ms_per_token=4)
    project.set(server={"urls": [frozen.url, healthy.url]}).prompts("chat", 100)
    run = await under_way(project)
    os.kill(frozen.process.pid, signal.SIGSTOP)
    assert await run == {}
    assert_all_kept_at_first_attempt(project, 100)


async def test_a_prompt_that_always_fails_is_stored_as_an_error_and_tried_again_next_run(
    project, scripted
):
    server = scripted()
    server.rule("poison", status=500)
    project.set(server={"urls": [server.url]})
    project.prompts("chat", ["poison", *(f"question {n}" for n in range(30))])
    assert await project.generate() == {}
    account = project.accounts()["chat"]
    assert (account.kept, account.rejected, account.failure) == (30, {"error": 1}, "")
    assert len(asked(server, "poison")) == 6
    server.clear_rules()
    await project.generate()
    assert project.accounts()["chat"].kept == 31


async def test_a_prompt_that_kills_the_server_is_found_and_blamed_alone(project, scripted):
    server = scripted(slots=16, ms_per_token=8)
    server.rule("poison", fault="kill", down_for=0.5)
    project.set(server={"urls": [server.url]})
    project.prompts("chat", ["poison", *(f"question {n}" for n in range(60))])
    assert await project.generate() == {}
    account = project.accounts()["chat"]
    assert (account.kept, account.rejected) == (60, {"error": 1})
    assert account.examples[0].prompt == "poison"
    await project.generate()  # the next night leaves the server in peace
    assert len(asked(server, "poison")) == 4


async def test_a_server_that_passes_the_probes_and_fails_all_else_costs_no_reply(project, scripted):
    broken, healthy = scripted(), scripted(ms_per_token=4)
    broken.rule("question", status=500)
    project.set(server={"urls": [broken.url, healthy.url]}).prompts("chat", 100)
    assert await project.generate() == {}
    assert_all_kept_at_first_attempt(project, 100)


async def test_a_launched_server_that_dies_is_restarted(launching, caplog):
    run = await under_way(launching)
    control(launching, "rule", fault="kill")
    assert await run == {}
    assert "died. It is being replaced" in caplog.text
    assert_all_kept_at_first_attempt(launching, 150)


async def test_a_launched_server_that_hangs_is_restarted_once_that_is_allowed(
    launching, monkeypatch, caplog
):
    allowed, restart = threading.Event(), ProcessLauncher.restart

    def restart_if_allowed(*arguments):
        if not allowed.is_set():
            raise DraftsetError("Restart it yourself.")  # as for a unit that we did not start
        return restart(*arguments)

    launching.clock = replace(launching.clock, hung=0.5)
    monkeypatch.setattr(ProcessLauncher, "restart", restart_if_allowed)
    run = await under_way(launching)
    control(launching, "set", healthy=False)
    control(launching, "rule", match="", status=500)
    await until(run, lambda: absence(launching) == "Restart it yourself.")
    allowed.set()
    assert await run == {}
    assert_all_kept_at_first_attempt(launching, 150)
