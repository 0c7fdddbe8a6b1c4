"""`draftset server`: a recipe's server, outside a run."""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from draftset.errors import DraftsetError, InputError

if TYPE_CHECKING:
    from draftset.families.family import Family
    from draftset.launch.launcher import Launcher
    from draftset.recipe.recipe import Recipe

app = typer.Typer(help="Start, stop and inspect a recipe's server.", no_args_is_help=True)

RecipePath = Annotated[Path, typer.Argument(metavar="RECIPE", help="The recipe's YAML file.")]


@app.command()
def up(recipe: RecipePath) -> None:
    """Start the server and keep it: runs use it and leave it running."""
    from draftset.servers.health import wait_until_healthy

    target = _load(recipe, starts=True)
    with _launcher(target) as launcher:
        print(launcher.describe(), flush=True)
        url = launcher.up(keep=True)
        print("Waiting for it to be healthy. After Ctrl-C it goes on loading.", flush=True)
        timeout = target.recipe.server.start_timeout
        asyncio.run(wait_until_healthy(url, target.api_key, timeout, launcher.death))
        print(launcher.status())


@app.command()
def down(recipe: RecipePath) -> None:
    """Stop the server, even a kept one or a unit that draftset did not start."""
    with _launcher(_load(recipe)) as launcher:
        print("Stopped." if launcher.down(asked=True) else "It was not running.")


@app.command()
def status(recipe: RecipePath) -> None:
    """Say whether each server runs and is healthy. Exits 1 unless all are."""
    target = _load(recipe)
    server = target.recipe.server
    healthy = [_report_health(url, url, target.api_key) for url in server.urls]
    if server.launches or not server.urls:
        with _launcher(target) as launcher:
            print(launcher.status(), flush=True)
            url = launcher.standing_url()
            healthy.append(url is not None and _report_health("It", url, target.api_key))
    raise typer.Exit(0 if all(healthy) else DraftsetError.exit_status)


@app.command()
def logs(
    recipe: RecipePath,
    lines: Annotated[int, typer.Option(min=1, max=100_000, help="How many lines.")] = 100,
) -> None:
    """Print the end of the server's log."""
    with _launcher(_load(recipe)) as launcher:
        print(launcher.logs(lines))


@app.command()
def unit(
    recipe: RecipePath,
    run_as: Annotated[
        str | None,
        typer.Option(help="The account that runs a system unit.", show_default="sglang or vllm"),
    ] = None,
) -> None:
    """Print a systemd unit that starts the server, parser flags included."""
    from draftset.launch.unit_file import unit_file

    target = _load(recipe, starts=True)
    print(unit_file(target.recipe, target.family, target.api_key, run_as), end="")


class _Target(NamedTuple):
    recipe: "Recipe"
    family: "Family"
    api_key: str


def _load(path: Path, *, starts: bool = False) -> _Target:
    """Only a start needs the family's flags, so a server can be stopped without its tokenizer."""
    from draftset.access import api_key_of
    from draftset.cli.arguments import resolved
    from draftset.families.table import PLAIN, family_named
    from draftset.model import tokenizer_of
    from draftset.recipe.loading import load_recipe

    recipe, secrets = resolved(load_recipe(path))
    family = recipe.model.family
    if not family:
        family = tokenizer_of(recipe.model).family if starts else PLAIN
    elif isinstance(family, str):
        family = family_named(family)
    return _Target(recipe, family, api_key_of(recipe, secrets))


@contextlib.contextmanager
def _launcher(target: _Target) -> Iterator["Launcher"]:
    from draftset.launch.launcher import launcher_for

    launcher = launcher_for(target.recipe, target.family, target.api_key)
    if launcher is None:
        urls = ", ".join(target.recipe.server.urls)
        instead = f"only attaches to {urls}" if urls else "runs the model inside draftset"
        raise InputError(
            f"This recipe launches no server: it {instead}.\n"
            "  For draftset to start, stop or read one, add server.python or server.unit."
        )
    with contextlib.closing(launcher):
        yield launcher


def _report_health(subject: str, url: str, api_key: str) -> bool:
    problem = asyncio.run(_trouble(url, api_key))
    print(f"{subject} is not healthy: {problem}." if problem else f"{subject} is healthy.")
    return not problem


async def _trouble(url: str, api_key: str) -> str:
    from draftset.servers.connection import Connection
    from draftset.servers.engine import Fault
    from draftset.servers.health import trouble

    async with Connection(url, api_key) as connection:
        try:
            return await trouble(connection)
        except Fault as fault:
            return f"it cannot be reached ({fault})"
