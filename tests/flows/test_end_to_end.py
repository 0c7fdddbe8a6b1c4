"""Blocks, a loopback sshd, real SGLang and S3, all at once."""

import json
import os
import shlex
from pathlib import Path

import pytest

from tests.rig import TINY_KIMI, needs
from tests.rig.processes import free_port
from tests.rig.project import command, wait_for
from tests.rig.s3 import KEY, SECRET
from tests.rig.sglang import CPU_ARGS, START_TIMEOUT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(START_TIMEOUT + 300)]
API_KEY = "key-of-the-gpu-box"


def files_under(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return {str(path): path.read_bytes() for path in paths}


def test_a_run_goes_over_ssh_to_sglang_into_s3_and_shows_no_secret(
    gpu_box, cli_project, s3_service, api, monkeypatch, request
):
    from draftset.blocks import DraftsetServer, DraftsetStorage

    output = f"{s3_service.new_bucket()}/nightly"
    DraftsetServer(
        ssh=gpu_box.host,
        python=str(needs.environment("sglang-0.5.9")),
        model_path=str(TINY_KIMI),
        args=shlex.join([*CPU_ARGS, "--nccl-port", str(free_port())]),
        api_key=API_KEY,
    ).save("real-box", overwrite=True)
    DraftsetStorage(
        path=output, endpoint_url=s3_service.endpoint, access_key_id=KEY, secret_access_key=SECRET
    ).save("real-bucket", overwrite=True)
    cli_project.prompts("sums", [f"What is {n}+3?" for n in range(8)])
    cli_project.set(server={"block": "real-box"}, output={"block": "real-bucket", "path": None})
    request.addfinalizer(lambda: command("server", "down", cli_project.recipe))

    result = cli_project.run()
    assert result.status == 0, result.text
    assert "Stopped the server." in result.out
    assert "It was not running" in command("server", "down", cli_project.recipe).out
    # Only the recipe knows the endpoint and the keys, so the advice names it.
    assert f"draftset export {cli_project.recipe} " in result.out
    assert json.loads(command("status", cli_project.recipe, "--json").out)["state"] == "done"

    run = api.newest_run()
    wait_for(lambda: "publish" in api.parents(run))
    of_the_run = {"flow_run_id": {"any_": [run]}}
    places = {
        "terminal": result.text,
        "run": api.get(f"flow_runs/{run}"),
        "tasks": api.post("task_runs/filter", {"task_runs": of_the_run}),
        "logs": api.post("logs/filter", {"logs": of_the_run}),
        "artifacts": api.artifacts(run),
        "events": api.post("events/filter")["events"],
        "blocks": api.post("block_documents/filter"),
        "S3": s3_service.filesystem().cat(output, recursive=True, on_error="omit"),
        "here": files_under(*map(os.getenv, ("XDG_STATE_HOME", "PREFECT_HOME"))),
        "project": files_under(cli_project.folder),
        "box": files_under(gpu_box.home),
    }
    assert all(places.values())
    assert [name for name in places for s in (API_KEY, KEY, SECRET) if s in str(places[name])] == []

    for name, value in s3_service.env.items():
        monkeypatch.setenv(name, value)
    cli_project.set(output={"path": output})
    assert len(cli_project.rows()) == 8 and cli_project.store.lease().holder() is None
