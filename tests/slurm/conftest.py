import json
import os
import shutil
import sys
from pathlib import Path

import psutil
import pytest

from draftset.families.table import family_named
from draftset.launch.backends import BACKENDS
from draftset.launch.sites import site_for
from draftset.recipe.recipe import Recipe
from tests.rig import ROOT, needs
from tests.rig.project import wait_for
from tests.rig.slurm import cluster  # noqa: F401
from tests.rig.sshd import gpu_box, sshd  # noqa: F401

KIMI = family_named("kimi_k2")


class StandIns:
    """A `server` section whose SGLang and vLLM are stand_in.py, and how those were started."""

    def __init__(self, folder):
        self.folder = folder
        for backend in BACKENDS.values():
            module = folder / f"{backend.module.replace('.', '/')}.py"
            module.parent.mkdir(parents=True)
            shutil.copy(Path(__file__).with_name("stand_in.py"), module)

    def server(self, mode="", scripted="", env=None, **settings):
        paths = {"PYTHONPATH": f"{self.folder}:{ROOT}", "RECORDS": str(self.folder)}
        env = paths | {"STAND_IN": mode, "SCRIPTED": scripted} | (env or {})
        return {"python": sys.executable, "env": env, "slurm": {}} | settings

    def started(self, job, rank=0):
        record = self.folder / f"{job}-{rank}.json"
        wait_for(record.exists)
        return json.loads(record.read_text())

    def jobs(self):
        return sorted((path.name.split("-")[0] for path in self.folder.glob("*-0.json")), key=int)

    def are_gone(self):
        pids = (json.loads(path.read_text())["pid"] for path in self.folder.glob("*.json"))
        return not any(map(psutil.pid_exists, pids))


def number(replica):
    return replica.name.removeprefix("job ")


def look_until(site, replicas, condition, seconds=90):
    """The replicas, once it holds for them all."""

    def look():
        replicas[:] = site.look(replicas)
        return all(map(condition, replicas))

    replicas = list(replicas)
    wait_for(look, seconds, every=0.3)
    return replicas


@pytest.fixture
def stand_ins(tmp_path):
    return StandIns(tmp_path / "stand-ins")


@pytest.fixture
def slurm(cluster):  # noqa: F811
    yield cluster
    cluster.clear()


@pytest.fixture
def login_node(gpu_box, slurm):  # noqa: F811
    """Its sshd forwards only to 127.0.0.1, and so not to n2."""
    commands = [gpu_box.home / "bin" / name for name in ("sbatch", "squeue", "scancel", "scontrol")]
    for each in commands:
        each.write_text(
            f'#!/bin/sh\nSLURM_CONF={slurm.config} exec {needs.program(each.name)} "$@"'
        )
        each.chmod(0o755)
    yield gpu_box
    for each in commands:
        each.unlink()


@pytest.fixture
def state(tmp_path, monkeypatch):
    """Where the jobs' folders go. Its name needs quoting in a shell, and in --output."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "the state's 100%j"))
    return Path(os.environ["XDG_STATE_HOME"])


@pytest.fixture
def site(stand_ins, tmp_path, state):
    """Makes sites of one output, whose servers never finish loading unless `mode` is empty."""
    made = []

    def make(api_key="", mode="idle", **server):
        settings = {"model": {"id": "acme/tiny"}, "output": {"path": str(tmp_path / "out")}}
        recipe = Recipe.model_validate(settings | {"server": stand_ins.server(mode, **server)})
        made.append(site_for(recipe, KIMI, api_key))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script on PATH, in which $real is the program that it hides."""
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)

    def install(name, script):
        (folder / name).unlink(missing_ok=True)
        real = shutil.which(name)
        (folder / name).write_text(f"#!/bin/sh\nreal={real}\n{script}\n")
        (folder / name).chmod(0o755)
        return folder / name

    return install
