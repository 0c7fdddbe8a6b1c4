"""prefect.yaml, deployed by the commands in its head and run by a real worker."""

import os
import re
import shlex
import subprocess
import sys

import pytest
import yaml

from draftset.recipe.loading import load_recipe
from tests.rig import ROOT

DEPLOYMENTS = ROOT / "prefect.yaml"


def test_its_schedules_are_the_nightly_recipes():
    schedule = load_recipe(ROOT / "examples/nightly.yaml").schedule
    deployments = yaml.safe_load(DEPLOYMENTS.read_text())["deployments"]
    assert {each["name"]: each.get("schedules") for each in deployments} == {
        "nightly-regenerate": [{"cron": schedule.cron, "timezone": schedule.timezone}],
        "nightly-rerun": None,
        "nightly-evaluate": None,
        "nightly-check": [{"cron": schedule.check_cron, "timezone": schedule.timezone}],
    }


@pytest.mark.slow
def test_a_worker_runs_what_it_deploys(cli_project, scripted, api, tmp_path):
    def prefect(words):
        done = subprocess.run(
            [sys.executable, "-m", "prefect", *shlex.split(words)],
            cwd=tmp_path,
            env=os.environ | cli_project.env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr

    (tmp_path / "prefect.yaml").write_text(DEPLOYMENTS.read_text())
    api.post("work_pools/", {"name": "draftset", "type": "process"})
    for words in re.findall(r"^#   prefect (.*)", DEPLOYMENTS.read_text(), re.MULTILINE):
        prefect(words)
    assert api.get("block_types/slug/draftset-storage")
    for kind in ("regenerate", "check"):
        api.post(f"deployments/{api.deployment(f'nightly-{kind}')['id']}/pause_deployment")

    cli_project.prompts("chat", 4)
    cli_project.set(server={"urls": [scripted().url]})
    run = api.start("nightly-rerun", recipe=str(cli_project.recipe), datasets=["chat"])
    prefect("worker start --pool draftset --type process --run-once")
    assert api.ending(run)["type"] == "COMPLETED" and len(cli_project.rows()) == 4
