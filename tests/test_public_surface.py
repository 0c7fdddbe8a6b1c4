"""What users may rely on for good. Add to public_surface.txt freely; never take a line out."""

import inspect
import subprocess
import sys
from pathlib import Path

import typer

import draftset
from draftset.cli.app import app
from draftset.families.table import FAMILIES
from draftset.recipe.mistakes import keys_of
from draftset.release.manifest import Manifest
from draftset.release.reader import ROW_SCHEMA

PINNED = Path(__file__).with_name("public_surface.txt")


def commands(command, name):
    for position, parameter in enumerate(command.params):
        is_option = parameter.param_type_name == "option"
        spelling = parameter.opts[0] if is_option else f"<{position}:{parameter.name}>"
        yield f"command {name} {spelling}{' required' if parameter.required else ''}"
    for child, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, f"{name} {child}")


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [parameter.replace(annotation=inspect.Parameter.empty) for parameter in parameters]
    return str(inspect.Signature(bare))


def python_api():
    for name in draftset.__all__:
        value = getattr(draftset, name)
        yield f"python {name}{signature(value) if inspect.isfunction(value) else ''}"
    for name, member in vars(draftset.Release).items():
        if not name.startswith("_"):
            yield f"python Release.{name}{signature(member) if callable(member) else ''}"


def surface():
    yield from commands(typer.main.get_command(app), "draftset")
    yield from python_api()
    for kind, model in (("recipe", draftset.Recipe), ("manifest", Manifest)):
        yield from (f"{kind} {f'{section}.{key}'.lstrip('.')}" for section, key in keys_of(model))
    yield from (f"column {field.name} {field.type}" for field in ROW_SCHEMA)
    yield from (f"family {name}" for name in FAMILIES)


def test_the_public_surface_is_the_pinned_one():
    assert sorted(surface()) == PINNED.read_text().splitlines()


def test_help_loads_no_heavy_library():
    script = "import sys, draftset.cli.app; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    heavy = {"prefect", "pydantic", "pyarrow", "numpy", "transformers", "aiohttp"}
    assert not heavy & set(loaded.stdout.split())


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(surface())))
