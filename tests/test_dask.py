"""The recipe's `dask`, on a real scheduler with two workers."""

import json
import sys
from contextlib import ExitStack

import pytest

from tests.rig import needs
from tests.rig.processes import Process, free_port
from tests.rig.releases import fill_store

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    try:
        from distributed import Client
    except ImportError:
        needs.missing("needs the dask extra")
    address = f"tcp://127.0.0.1:{free_port()}"
    quiet = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    scheduler = "scheduler", "--host", address, *quiet
    worker = "worker", address, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", *quiet
    with ExitStack() as stack:
        for words in scheduler, worker, worker:
            stack.callback(Process([sys.executable, "-m", "dask", *words]).kill)
        client = stack.enter_context(Client(address, timeout=120, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        yield client


def finished_tasks(dask_scheduler):
    prefixes = dask_scheduler.task_prefixes
    return {name: each.state_counts["memory"] for name, each in prefixes.items()}


def test_a_cluster_makes_the_release_that_one_machine_makes(cli_project, scripted, cluster):
    project, server = cli_project, scripted(sigma=0.5)
    project.prompts("chat", [{"turns": [f"a {n}", f"b {n}"]} for n in range(30)])
    project.prompts("maths", 40)
    project.set(server={"urls": [server.url]})
    assert (result := project.run()).status == 0, result.text
    alone = project.release().manifest

    project.set(dask=cluster.scheduler.address, output={"path": str(project.folder / "other")})
    assert (result := project.run()).status == 0, result.text
    together = project.release().manifest

    ran = cluster.run_on_scheduler(finished_tasks)
    assert [ran.get(name) for name in ("prepare", "gate", "tokenize")] == [2, 2, 2], ran
    assert together.datasets == alone.datasets
    data = {name: sha for name, sha in alone.checksums.items() if name.startswith("data/")}
    assert len(data) == 2
    assert data.items() <= together.checksums.items()


def test_bad_input_found_on_a_worker_is_reported_as_it_is_here(cli_project, cluster):
    cli_project.prompts("chat", 3).write_text(json.dumps({"colour": "blue"}) + "\n")
    here = cli_project.run()
    there = cli_project.set(dask=cluster.scheduler.address).run()
    assert here.status == there.status == 2
    assert "colour" in there.text
    assert "Traceback" not in there.text


def test_a_worker_that_cannot_see_the_output_is_named(cli_project, cluster):
    cli_project.prompts("chat", 3)
    fill_store(cli_project)
    # Each process has a folder of its own at this path, as each machine has a disk of its own.
    needs.linux()
    cli_project.set(dask=cluster.scheduler.address, output={"path": "/proc/self/cwd/out"})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(cli_project.folder)
        result = cli_project.run()
    assert result.status == 2
    assert "cannot see" in result.text
    assert "tcp://127.0.0.1:" in result.text


@pytest.mark.parametrize("form", ["tcp://127.0.0.1:{port}", "carrier-pigeon://127.0.0.1:{port}"])
def test_a_wrong_address_gets_a_short_message(cli_project, monkeypatch, form):
    monkeypatch.setattr("draftset.tasks.dask._CONNECT_SECONDS", 0.5)
    address = form.format(port=free_port())
    cli_project.set(dask=address).prompts("chat", 3)
    result = cli_project.run()
    assert result.status == 1
    assert f"Cannot reach the Dask scheduler {address}" in result.text
    assert len(result.text.splitlines()) <= 5, result.text
