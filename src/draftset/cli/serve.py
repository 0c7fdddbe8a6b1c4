"""`draftset serve`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from draftset.errors import InputError

if TYPE_CHECKING:
    from draftset.flows.deployments import Schedules


def serve(
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE", help="The recipe's YAML file.")],
    port: Annotated[
        int,
        typer.Option(
            min=1,
            max=65535,
            metavar="N",
            envvar="PREFECT_SERVER_API_PORT",
            help="The port of the Prefect server that is started when none is configured.",
        ),
    ] = 4200,
) -> None:
    """Put the recipe in the Prefect UI, and run it on its schedule."""
    import asyncio

    from draftset.flows.prefect_server import prefect_api
    from draftset.recipe.loading import load_recipe

    path = recipe.absolute()
    loaded = load_recipe(path)
    if not loaded.datasets:
        raise InputError(f"{recipe} has no `datasets`, so there is nothing to serve.")
    with prefect_api(ui_port=port) as wait_until_ready:
        from draftset.flows import deployments

        schedules = deployments.schedules_of(loaded, path)
        wait_until_ready()
        asyncio.run(deployments.serve(loaded, path, schedules, _announce))


def _announce(schedules: "Schedules") -> None:
    from prefect.settings import PREFECT_UI_URL

    width = max(map(len, schedules))
    lines = [
        f"  {name:<{width}}  {f'{each.cron} ({each.timezone})' if each else 'by hand'}"
        for name, each in schedules.items()
    ]
    where = str(PREFECT_UI_URL.value()).rstrip("/")
    print(f"Serving at {where}", *lines, sep="\n")
    print("Ctrl-C stops it. A live run saves its work first.", flush=True)
