"""`draftset server`: a recipe's servers, outside a run."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from draftset.errors import DraftsetError, InputError

if TYPE_CHECKING:
    from draftset.access import Secrets
    from draftset.families.family import Family
    from draftset.launch.site import Site
    from draftset.recipe.recipe import Recipe

app = typer.Typer(help="Start, stop and inspect a recipe's servers.", no_args_is_help=True)

RecipePath = Annotated[Path, typer.Argument(metavar="RECIPE", help="The recipe's YAML file.")]


@app.command()
def up(recipe: RecipePath) -> None:
    """Start the servers and keep them. Runs use them and leave them running."""
    from draftset.cli.server_status import print_replicas
    from draftset.cli.server_up import bring_up

    target = _load(recipe, starts=True)
    with _site(target) as site:
        print(site.describe(), flush=True)
        bring_up(site, target.recipe.server.start_timeout)
        print_replicas(site, [])


@app.command()
def down(recipe: RecipePath) -> None:
    """Stop the servers. That includes kept ones, and a unit that draftset did not start."""
    with _site(_load(recipe)) as site:
        idle = "It was not running." if site.replicas == 1 else "None was running."
        print("Stopped." if site.down(asked=True) else idle)


@app.command()
def status(recipe: RecipePath) -> None:
    """Show each server's state, and its speed in a live run. Exits 1 unless all are healthy."""
    from draftset.cli.server_status import live_servers, print_attached, print_replicas

    target = _load(recipe)
    server, live = target.recipe.server, live_servers(target.recipe, target.secrets)
    are_healthy = print_attached(server, target.api_key, live)
    if server.launches or not server.attaches:
        with _site(target) as site:
            are_healthy &= print_replicas(site, live)
    raise typer.Exit(0 if are_healthy else DraftsetError.exit_status)


@app.command()
def logs(
    recipe: RecipePath,
    lines: Annotated[int, typer.Option(min=1, max=100_000, help="How many lines.")] = 100,
    replica: Annotated[
        str, typer.Option(metavar="NAME", help="Only this one: its number, its host or its name.")
    ] = "",
) -> None:
    """Print the end of each server's log."""
    with _site(_load(recipe)) as site:
        found = site.logs(lines)
    words = set(replica.lower().split())
    chosen = {name: log for name, log in found.items() if words <= set(name.lower().split())}
    if found and not chosen:
        raise InputError(f"--replica: there is no {replica!r}, only {', '.join(found)}.")
    if len(found) == site.replicas == 1:
        print(*found.values())
    else:
        named = (f"==> {name} <==\n{log}" for name, log in chosen.items())
        print("\n\n".join(named) or "No server of this recipe has left a log.")


@app.command()
def unit(
    recipe: RecipePath,
    run_as: Annotated[
        str | None,
        typer.Option(help="The account that runs a system unit.", show_default="sglang or vllm"),
    ] = None,
) -> None:
    """Print a systemd unit for the server, with its parser flags."""
    from draftset.launch.unit_file import unit_file

    target = _load(recipe, starts=True)
    print(unit_file(target.recipe, target.family, target.api_key, run_as), end="")


class _Target(NamedTuple):
    recipe: "Recipe"
    family: "Family"
    secrets: "Secrets"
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
    return _Target(recipe, family, secrets, api_key_of(recipe, secrets))


@contextlib.contextmanager
def _site(target: _Target) -> Iterator["Site"]:
    from draftset.launch.sites import site_for

    site, server = site_for(target.recipe, target.family, target.api_key), target.recipe.server
    if site is None:
        urls = ", ".join(server.urls) or (server.urls_file and f"the URLs in {server.urls_file}")
        instead = f"only attaches to {urls}" if urls else "runs the model inside draftset"
        raise InputError(
            f"This recipe launches no server: it {instead}.\n"
            "  For draftset to start, stop or read one, add server.python or server.unit."
        )
    with contextlib.closing(site):
        yield site
