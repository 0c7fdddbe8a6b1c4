"""Reads a unit file with systemd's own parser."""

import os
import re
import shlex
import subprocess

from tests.rig import needs


def verify(path):
    """systemd's account of the unit. Any complaint of its own fails the test."""
    command = [needs.program("systemd-analyze"), "verify", "--recursive-errors=no", str(path)]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")
    debug = os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}
    return subprocess.run(command, env=debug, capture_output=True, text=True).stdout


def command_and_environment(path):
    account = verify(path)
    (line,) = re.findall(r"ExecStart:\s+Command Line: (.*)", account)
    # It is printed for a shell, whose \$ shlex does not know; $$ becomes $ only at the start.
    words = [re.sub(r"\\([$`])", r"\1", word).replace("$$", "$") for word in shlex.split(line)]
    return words, dict(re.findall(r"\tEnvironment: (\w+)=(.*)", account))
