"""`draftset init`"""

import shlex
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from draftset.errors import InputError

_STARTER = ("recipe.yaml", "prompts/questions.csv", "prompts/chats.jsonl")


def init(folder: Annotated[Path, typer.Argument(help="Where to write them.")] = Path()) -> None:
    """Write a commented recipe, and sample prompts for it."""
    from draftset.recipe.reference import schema

    starter = files("draftset.cli") / "starter"
    texts = {folder / name: (starter / Path(name).name).read_text("utf-8") for name in _STARTER}
    if taken := [path for path in texts if path.exists()]:
        raise InputError(f"{taken[0]} is already there, so nothing was written. Name a new folder.")
    try:
        for path, text in (texts | {folder / "recipe.schema.json": schema()}).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
            print(f"Wrote {path}")
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from error
    if not find_spec("torch"):
        print("The recipe runs a small model on this machine, so first:  pip install torch")
    print(f"Next:  draftset run {shlex.quote(str(folder / 'recipe.yaml'))}")
