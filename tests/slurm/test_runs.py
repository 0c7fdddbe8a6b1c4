"""Whole runs on real Slurm. Those that wait for minutes go on beside the others."""

import shlex
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from draftset.errors import DraftsetError
from draftset.launch.site import End
from tests.flows.watching import replies_so_far, stored_replies
from tests.rig import needs
from tests.rig.project import Project, block_on, command, wait_for
from tests.rig.sglang import CPU_ARGS, START_TIMEOUT
from tests.slurm.conftest import StandIns, look_until, number

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("meanwhile")]

A_MINUTE_ASIDE = {"partition": "aside", "time": "1m"}


def prompts_of(project):
    return sorted(row["id"] for row in project.rows())


def outlive_a_preemption_and_a_time_limit(folder, slurm):
    """It has work for 80 s, since a server gives 2 replies a second however idle the machine is."""
    stand_ins = StandIns(folder / "stand-ins")
    pace = "--slots 4 --reply-tokens 100 --ms-per-token 20"
    where = A_MINUTE_ASIDE | {"options": "--nodelist=n5"}
    project = Project(folder).set(server=stand_ins.server(scripted=pace, slurm=where))
    project.prompts("chat", 160)
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(block_on, project.run_flow())
        wait_for(lambda: run.done() or replies_so_far(project), every=0.5)
        slurm.submit("--partition=urgent", "--nodelist=n5", "--exclusive", script="sleep 1")
        run.result()
    return project, [slurm.state(job) for job in stand_ins.jobs()]


def leave_alone(folder, slurm, *, keep=False, **settings):
    """One job, which nothing looks at."""
    server = StandIns(folder / "stand-ins").server("idle", gpus=0, slurm=A_MINUTE_ASIDE | settings)
    site = Project(folder).set(server=server).open(action="check").launch.site
    return site, site.add(keep=keep)


@pytest.fixture(scope="module")
def meanwhile(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("meanwhile")
    orphan = {"time": "1h", "orphan_timeout": "1m", "options": "--exclude=n5"}
    with ThreadPoolExecutor(1) as thread:
        yield {
            "overtime": leave_alone(folder / "a", cluster, options="--exclude=n5"),
            "orphan": leave_alone(folder / "b", cluster, **orphan),
            "kept": leave_alone(folder / "c", cluster, keep=True, **orphan),
            "queued": leave_alone(folder / "d", cluster, **orphan | {"options": "--hold -x n5"}),
            "run": thread.submit(outlive_a_preemption_and_a_time_limit, folder / "e", cluster),
        }
    cluster.clear("aside,urgent")


@pytest.fixture
def busy(project, stand_ins, slurm):
    """A project with more work than a test waits for."""
    project.set(server=stand_ins.server(scripted="--ms-per-token 20", replicas=2))
    project.prompts("chat", 5000)
    return project


def test_a_run_that_is_killed_finds_its_jobs_again_and_sigterm_ends_them(
    cli_project, busy, stand_ins, slurm
):
    theirs = slurm.submit()
    first = busy.spawn("run", busy.recipe)
    wait_for(lambda: len(stand_ins.jobs()) == 2 and replies_so_far(busy), every=0.3)
    first.kill()
    first.communicate()
    jobs, before = stand_ins.jobs(), stored_replies(busy)
    assert slurm.queue() == dict.fromkeys([theirs, *jobs], "RUNNING")

    crashed = busy.store.lease().holder()
    second = busy.spawn("run", busy.recipe)
    wait_for(lambda: busy.store.lease().holder() != crashed and replies_so_far(busy), every=0.3)
    second.send_signal(signal.SIGTERM)
    said = second.communicate()[0]
    assert second.returncode == 3 and all(f"Found job {job}" in said for job in jobs), said
    assert stand_ins.jobs() == jobs and stored_replies(busy) > before
    assert slurm.queue() == {theirs: "RUNNING"} and stand_ins.are_gone()


async def test_a_deadline_ends_the_jobs_that_run_and_those_that_wait(busy, stand_ins, slurm):
    busy.set(server={"replicas": 5, "gpus": 2}, schedule={"max_duration": "1h"})
    hours = []
    busy.clock = replace(busy.clock, now=lambda: time.time() + 3600 * len(hours))
    with ThreadPoolExecutor(1) as thread:
        seen = thread.submit(wait_for, lambda: replies_so_far(busy) and slurm.queue(), every=0.3)
        seen.add_done_callback(hours.append)
        assert "deadline" in str((await busy.generate())["chat"])
    assert "PENDING" in seen.result().values()
    assert slurm.queue() == {}


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"mode": "crash-0"}, r"(?s)MemoryError: CUDA out of memory.*3 in a row"),
        ({"args": "--reasoning-parser kimi"}, "reasoning parser"),
        ({"scripted": '--rule {"skip_reasoning":true}'}, "empty.reasoning"),
    ],
    ids=["deaths", "probe", "gate"],
)
async def test_a_run_that_fails_gives_the_cause_and_leaves_no_job(
    project, stand_ins, slurm, server, words
):
    project.set(server=stand_ins.server(**server)).prompts("chat", 30)
    with pytest.raises(DraftsetError, match=words):
        await project.run_flow()
    assert stand_ins.jobs() and slurm.queue() == {} and project.releases() == []


def test_over_ssh_jobs_from_server_up_serve_a_run_and_stay_until_server_down(
    login_node, project, stand_ins, slurm
):
    server = stand_ins.server(replicas=2, ssh=login_node.host, slurm={"options": "--exclude=n2"})
    project.set(server=server).prompts("chat", 20)
    assert command("server", "up", project.recipe).status == 0
    block_on(project.run_flow())
    jobs = stand_ins.jobs()
    assert len(project.rows()) == 20 and sorted(slurm.queue(), key=int) == jobs and len(jobs) == 2
    status = command("server", "status", project.recipe)
    assert status.status == 0 and all(f"job {job}" in status.out.lower() for job in jobs)
    assert "Stopped." in command("server", "down", project.recipe).out
    assert slurm.queue() == {}
    assert f"==> job {jobs[0]} <==" in command("server", "logs", project.recipe).out


@pytest.mark.timeout(START_TIMEOUT + 300)
def test_two_replicas_of_real_sglang_yield_a_release(project, slurm):
    python, args = needs.environment("sglang-1.0.1"), shlex.join(CPU_ARGS)
    project.set(server={"python": str(python), "args": args, "replicas": 2, "slurm": {}})
    project.set(server={"concurrency": 1}).prompts("chat", 60)
    block_on(project.run_flow())
    assert len(project.rows()) == 60 and slurm.queue() == {}
    logs = project.live_run.launch.site.logs(10_000).values()
    answered = [log.count('POST /generate HTTP/1.1" 200') for log in logs]
    assert len(answered) == 2 and min(answered) > 0


def test_a_preemption_and_a_time_limit_are_outlived_with_each_prompt_published_once(meanwhile):
    project, states = meanwhile["run"].result()
    assert states[0] == "PREEMPTED" and len(states) >= 3, "the second job needed a successor"
    assert set(states[1:]) <= {"CANCELLED", "TIMEOUT"}
    assert len(prompts_of(project)) == len(set(prompts_of(project))) == 160


def test_a_job_that_runs_out_of_time_is_not_taken_for_dead(meanwhile):
    site, replica = meanwhile["overtime"]
    assert look_until(site, [replica], lambda each: each.end, 120)[0].end is End.TIME_LIMIT


def test_a_job_whose_run_has_vanished_ends_itself_unless_it_is_kept(meanwhile, cluster):
    orphan, queued, kept = (meanwhile[name] for name in ("orphan", "queued", "kept"))
    wait_for(lambda: number(orphan[1]) not in cluster.queue("aside"), every=0.5)
    cluster.say("scontrol", "release", number(queued[1]))
    wait_for(lambda: number(queued[1]) not in cluster.queue("aside"), seconds=30, every=0.5)
    for site, replica in (orphan, queued):
        (seen,) = site.look([replica])
        assert seen.end is End.TAKEN and "did not hear from its run" in seen.detail
    assert "Loading" not in queued[0].logs(10)[queued[1].name]
    assert cluster.state(number(kept[1])) == "RUNNING"
