import json
import shutil
import time
import venv
from pathlib import Path

import psutil
import pytest

from draftset.families.family import Family
from draftset.launch.launcher import launcher_for
from draftset.recipe.recipe import Recipe
from tests.rig.processes import LOOPBACK

STAND_INS = Path(__file__).parent / "stand_ins"
KIMI = Family(name="kimi_k2", reasoning_parser="kimi_k2", tool_call_parser="kimi_k2")
KEY = "-s3cret 'k$y\" %h\\x"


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


def command_lines():
    return [" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])]


def make_environment(folder, with_sglang=True):
    venv.create(folder, symlinks=True)
    if with_sglang:
        package = next(folder.glob("lib/python*/site-packages")) / "sglang"
        package.mkdir()
        (package / "__init__.py").touch()
        shutil.copy(STAND_INS / "launch_server.py", package)
    return str(folder / "bin" / "python")


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    """An interpreter whose `sglang` is the stand-in."""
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
def launcher(recipe):
    """Makes launchers, and stops their servers after the test."""
    made = []

    def make(api_key="", family=KIMI, **settings):
        made.append(launcher_for(recipe(**settings), family, api_key))
        return made[-1]

    yield make
    for each in made:
        try:
            each.down(asked=True)
        except Exception:  # the test was about a box that cannot be used
            each.close()
