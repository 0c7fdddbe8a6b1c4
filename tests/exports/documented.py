"""The commands and snippets of docs/training.md."""

import re
import shlex

from tests.rig import ROOT


def blocks(language):
    text = (ROOT / "docs/training.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def words(command):
    return shlex.split(command.replace("\\\n", ""))


def commands(program):
    lines = "".join(blocks("sh")).replace("\\\n", "").splitlines()
    return [words(line) for line in lines if line.startswith(f"{program} ")]
