"""draftset's own commands, run as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import yaml


def draftset(*arguments: object) -> bytes:
    command = [sys.executable, "-m", "draftset", *map(str, arguments)]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"{done.stdout.decode()}`draftset {arguments[0]}` failed.")
    return done.stdout


def make_release(recipe: dict, folder: Path) -> Path:
    """The output folder. Its store lets a second run reuse every reply."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    draftset("run", folder / "recipe.yaml")
    return folder / "out"


def export(output: Path, format: str, *flags: object, to: Path | None = None) -> Path:
    to = to or output.parent / format
    draftset("export", output, "--format", format, "--to", to, *flags)
    return to


def json_lines(data: bytes) -> list[dict]:
    return [json.loads(line) for line in data.splitlines()]
