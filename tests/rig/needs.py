"""What a test needs from the machine.

Anything missing skips the test with the reason. With DRAFTSET_REQUIRE_ALL=1, which .ci/run sets
after installing it all, it fails the test instead.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn

import pytest

from tests.rig import INSTALLED, ROOT, environments


def missing(reason: str) -> NoReturn:
    if os.environ.get("DRAFTSET_REQUIRE_ALL") == "1":
        pytest.fail(f"{reason} (and DRAFTSET_REQUIRE_ALL=1 forbids skipping)", pytrace=False)
    pytest.skip(reason)


def linux() -> None:
    if sys.platform != "linux":
        missing(f"needs Linux, and this is {sys.platform}")


def find_program(name: str) -> str | None:
    folders = [*os.get_exec_path(), "/usr/sbin", str(INSTALLED / "tools" / "bin")]
    return shutil.which(name, path=os.pathsep.join(folders))


def program(name: str) -> str:
    return find_program(name) or missing(f"needs the program {name}, which is not installed")


def environment(name: str) -> Path:
    """The environment's python or, for `templates`, the folder that holds `qwen3.jinja`."""
    linux()
    if not environments.is_built(name):
        missing(f"needs the {name} environment: python -m tests.rig.environments {name}")
    return environments.location(name)


def shared(relative: str) -> Path:
    """A file of outside data beside the checkout. It is never committed, so never required."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"needs ../shared/{relative}, outside data that is not part of the project")
    return path
