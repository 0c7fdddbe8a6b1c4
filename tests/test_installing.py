"""draftset as a stranger gets it: from a wheel or a git URL, far from this checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.rig import ROOT, needs

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

UV = Path(sys.executable).with_name("uv")
PACKAGED = ("src/draftset/", "flows/", "tasks/", "blocks/", "infra/")


def sh(*words, cwd=None, env=None):
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    needs.program("git")
    if not (ROOT / ".git").exists() or not UV.exists():
        needs.missing("a git checkout, and uv beside this Python")
    folder = tmp_path_factory.mktemp("clone") / "draftset"
    sh("git", "clone", "--quiet", ROOT, folder)
    return folder


def install(requirements, folder):
    """Returns the `draftset` command of a new environment."""
    links = [f"--find-links={link}" for link in os.environ.get("PIP_FIND_LINKS", "").split()]
    sh(UV, "venv", "--python", sys.executable, folder / "env")
    sh(UV, "pip", "install", "--python", folder / "env/bin/python", *links, *requirements)
    return folder / "env/bin/draftset"


def test_a_wheel_holds_everything_and_runs_what_init_writes(clone, tmp_path):
    """With no Prefect server configured, and a real model on the embedded engine."""
    sh(UV, "build", "--out-dir", tmp_path, clone)
    wheel = next(tmp_path.glob("*.whl"))
    tracked = [n for n in sh("git", "ls-files", cwd=clone).splitlines() if n.startswith(PACKAGED)]
    wanted = {
        name.removeprefix("src/") if name.startswith("src/") else f"draftset/{name}"
        for name in tracked
        if not (clone / name).is_symlink()
    }
    assert wanted <= set(zipfile.ZipFile(wheel).namelist())

    draftset = install([f"{wheel}[embedded]", "torch==2.13.0"], tmp_path)
    assert "draftset run mine/recipe.yaml" in sh(draftset, "init", "mine", cwd=tmp_path)
    env = os.environ | {"PREFECT_HOME": str(tmp_path / "prefect")}
    assert "Published a release" in sh(draftset, "run", "mine/recipe.yaml", cwd=tmp_path, env=env)
    status = json.loads(sh(draftset, "status", "mine/out", "--json", cwd=tmp_path))
    assert {name: each["read"] for name, each in status["datasets"].items()} == {
        "questions": 4,
        "chats": 3,
    }


def test_an_install_from_a_git_url_runs_against_a_server_without_torch(
    clone, tmp_path, cli_project, scripted
):
    draftset = install([f"git+{clone.as_uri()}"], tmp_path)
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))
    assert "pip install torch" in sh(draftset, "init", "mine", cwd=tmp_path)
    cli_project.set(server={"urls": [scripted(dialect="0.5.9").url]})
    cli_project.set(output={"exports": ["speculators"]}).prompts("a", 5)
    sh(draftset, "run", cli_project.recipe, cwd=tmp_path, env=os.environ | cli_project.env)
    assert len(cli_project.rows()) == 5
    assert list(Path(cli_project.output).glob("exports/*/speculators/state.json"))
