import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
import venv
from pathlib import Path

import psutil
import pytest

from draftset.errors import DraftsetError
from draftset.families.table import family_named
from draftset.launch.backends import BACKENDS
from draftset.launch.machine import port_fault
from draftset.launch.sites import site_for
from draftset.recipe.recipe import Recipe
from tests.rig.processes import LOOPBACK, free_port
from tests.rig.sshd import gpu_box, sshd  # noqa: F401

STAND_INS = Path(__file__).parent / "stand_ins"
KIMI = family_named("kimi_k2")
KEY = "-s3cret 'k$y\" %h\\x"
RUN = """
import sys
from draftset.families.family import Family
from draftset.launch.sites import site_for
from draftset.recipe.recipe import Recipe
recipe, family = Recipe.model_validate_json(sys.argv[1]), Family.model_validate_json(sys.argv[2])
site = site_for(recipe, family, "")
print(*(site.add(place).url for place in site.places), flush=True)
sys.stdin.read()
"""


def eventually(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.03)
    return result


def ask(url):
    """What the stand-in at `url` was started with, or None if nothing answers."""
    try:
        with LOOPBACK.open(url, timeout=5) as reply:
            return json.load(reply)
    except OSError:
        return None


def served(url):
    return eventually(lambda: ask(url))


def lives(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def free_ports(count):
    """The first of so many in a row."""
    while True:
        first = free_port()
        if not any(port_fault("127.0.0.1", first + step) for step in range(count)):
            return first


def command_lines():
    return [" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])]


def another_run(recipe):
    """A process that brings the servers up and then waits, and their URLs on one line."""
    settings = [recipe.model_dump_json(exclude_unset=True), KIMI.model_dump_json()]
    run = subprocess.Popen(
        [sys.executable, "-c", RUN, *settings], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    return run, run.stdout.readline().decode().strip()


class OneServer:
    """Asks a site about its only server."""

    def __init__(self, site):
        self.site, self.replica = site, None
        self.describe, self.down, self.close = site.describe, site.down, site.close

    def up(self, keep=False):
        self.replica = self.site.add(*self.site.places, keep=keep)
        return self.replica.url

    def restart(self):
        self.site.give_back([self.replica], are_hung=True)
        return self.up()

    def death(self):
        (seen,) = self.site.look([self.replica])
        return seen.cause if seen.end else None

    def standing_url(self):
        return next((each.url for each in self.site.standing() if not each.end), None)

    def status(self):
        return self.site.standing()[0].detail

    def logs(self, lines):
        return "".join(self.site.logs(lines).values())


def make_environment(folder, with_servers=True):
    venv.create(folder, symlinks=True)
    for backend in BACKENDS.values() if with_servers else ():
        packages = next(folder.glob("lib/python*/site-packages"))
        module = packages / f"{backend.module.replace('.', '/')}.py"
        module.parent.mkdir(parents=True)
        (module.parent / "__init__.py").touch()
        shutil.copy(STAND_INS / "launch_server.py", module)
    return str(folder / "bin" / "python")


class Systemd:
    """Installs the stand-ins for an ordinary user's systemctl, journalctl and sudo in a folder."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("systemctl", "journalctl", "sudo"):
            shutil.copy(STAND_INS / "systemctl", folder / name)
        (folder / "id").write_text("#!/bin/sh\necho 1000\n")
        (folder / "id").chmod(0o755)
        (folder / "calls").write_text("")
        (folder / "journal").write_text("")
        self.set(running=False)

    def set(self, running, **properties):
        shown = {
            "LoadState": "loaded",
            "ActiveState": "active" if running else "inactive",
            "SubState": "running" if running else "dead",
            "InvocationID": "earlier" if running else "",
            "NRestarts": 0,
        } | properties
        (self.folder / "properties").write_text("".join(f"{k}={v}\n" for k, v in shown.items()))

    def log(self, text):
        """Sets what the present invocation has logged."""
        invocation = re.search("InvocationID=(.*)", (self.folder / "properties").read_text())[1]
        (self.folder / f"journal-{invocation}").write_text(text)

    def calls(self):
        return (self.folder / "calls").read_text().splitlines()

    def verbs(self):
        words = [w for call in self.calls() if call.startswith("systemctl") for w in call.split()]
        return [word for word in words if word in ("start", "restart", "stop")]


@pytest.fixture
def unit(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    return Systemd(tmp_path / "bin")


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    """An interpreter whose `sglang` and `vllm` are the stand-in."""
    return make_environment(tmp_path_factory.mktemp("env"))


@pytest.fixture
def recipe(python, tmp_path):
    def make(model=None, output="out", **server):
        return Recipe.model_validate(
            {
                "model": {"id": "acme/tiny"} | (model or {}),
                "server": {"python": python} | server,
                "output": {"path": str(tmp_path / output)},
            }
        )

    return make


@pytest.fixture
def site(recipe):
    """Makes sites, and stops their servers after the test."""
    made = []

    def make(api_key="", family=KIMI, **settings):
        made.append(site_for(recipe(**settings), family, api_key))
        return made[-1]

    yield make
    for each in made:
        with contextlib.suppress(DraftsetError):  # the test was about a box that cannot be used
            each.down(asked=True)


@pytest.fixture
def launcher(site):
    return lambda *arguments, **settings: OneServer(site(*arguments, **settings))
