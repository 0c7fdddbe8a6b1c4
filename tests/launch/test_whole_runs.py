"""Runs on several replicas, each of which is the scripted server."""

import asyncio
import os
import re
import signal
import time
from dataclasses import replace

import pytest

from draftset.errors import DraftsetError, StopCause, Stopped
from draftset.generation.ceiling import set_throttle
from draftset.generation.progress import Stage
from draftset.pipeline.state import read_local_state
from tests.flows.watching import Launched
from tests.launch.conftest import eventually, lives
from tests.rig.project import command

pytestmark = pytest.mark.slow


class Replicas:
    """Each files its pid under the number of its GPU."""

    def __init__(self, project, count, ms_per_token=10):
        Launched(project, ms_per_token)
        env = {
            "PID_FILE": str(project.folder / "{gpus}.pid"),
            "CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7",
        }
        project.set(server={"replicas": count, "env": env, "concurrency": 4})
        self.project = project

    def pid(self, gpu):
        return int((self.project.folder / f"{gpu}.pid").read_text())

    def running(self):
        return [f.stem for f in self.project.folder.glob("*.pid") if lives(self.pid(f.stem))]

    def stages(self):
        run = getattr(self.project, "live_run", None)
        return {each.replica or each.name: each.stage for each in run.state.servers} if run else {}

    async def until(self, condition):
        await asyncio.to_thread(eventually, condition, 120)

    async def until_in_use(self, count):
        await self.until(lambda: list(self.stages().values()).count(Stage.IN_USE) == count)


@pytest.fixture
def replicas(project):
    yield lambda *arguments, **options: Replicas(project, *arguments, **options)
    command("server", "down", project.recipe)


async def test_eight_replicas_publish_every_prompt_once_with_one_broken_and_one_killed(
    project, replicas
):
    eight = replicas(8)
    project.set(server={"env": {"BROKEN_GPUS": "5"}, "concurrency": 1}).prompts("chat", 2000)
    run = asyncio.create_task(project.run_flow())
    await eight.until_in_use(7)
    await eight.until(lambda: all(e.tokens_per_second for e in project.live_run.state.servers[:1]))
    os.kill(killed := eight.pid(2), signal.SIGKILL)
    await eight.until(lambda: eight.pid(2) != killed)
    await eight.until(lambda: project.live_run.results.notices)  # after three tries
    told = time.time() + 1  # commands read a file, which is written twice a second
    await eight.until(lambda: read_local_state(project.store).updated > told)
    status = (await asyncio.to_thread(command, "server", "status", project.recipe)).out
    progress = (await asyncio.to_thread(command, "status", project.output)).out
    set_throttle(project.store, 64)  # it has been slow, so as to last until now
    await run
    assert re.search(r"healthy, and in use with \d requests?, at [\d,]+ tokens/s", status)
    assert re.search(r"replica 6 +away", progress) and re.search(r"in use +\d/1 +\d", progress)
    assert re.search(r"(?s)Replica 6 died while starting.*ECC error", progress)
    assert "Replica 6: it has died" in status and "other settings" not in status
    assert len({row["id"] for row in project.rows()}) == len(project.rows()) == 2000
    assert eight.running() == []


async def test_a_host_that_cannot_be_reached_holds_back_no_other(gpu_box, project, replicas):
    two = replicas(2, ms_per_token=1)
    project.set(server={"ssh": [gpu_box.host, "jump.example"]}).prompts("chat", 30)
    gpu_box.link.cut()
    await project.run_flow()
    assert len(project.rows()) == 30 and two.running() == []


@pytest.mark.parametrize("ending", ["request", "deadline", "probe"])
async def test_no_replica_is_left_running_however_a_run_ends(project, replicas, ending, caplog):
    two = replicas(2)
    project.set(schedule={"max_duration": "9h"}).prompts("chat", 2000)
    is_late = False
    project.clock = replace(project.clock, now=lambda: time.time() + 86400 * is_late)
    if ending == "probe":
        project.set(server={"env": {"SCRIPTED": "--reasoning-parser null"}})
    run = asyncio.create_task(project.run_flow())
    if ending != "probe":
        await two.until_in_use(2)
        is_late = ending == "deadline"
    if ending == "request":
        project.live_run.brake.pull(Stopped(StopCause.REQUEST))
    with pytest.raises(DraftsetError, match=ending):
        await run
    assert list(project.folder.glob("*.pid")) and two.running() == []
    warnings = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert str(warnings).count("probe failed") <= 1, "replicas that fail alike are told of once"
