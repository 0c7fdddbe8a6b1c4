"""`draftset probe`"""

import json
from typing import Annotated

import typer

from draftset.errors import DraftsetError, InputError


def probe(
    url: Annotated[str, typer.Argument(help="The server, with or without /v1.")],
    family: Annotated[
        str, typer.Option(metavar="NAME", help="The model's family, if its name does not tell.")
    ] = "",
    model: Annotated[
        str,
        typer.Option(
            metavar="ID_OR_DIR", help="Also check the served model and prompt against it."
        ),
    ] = "",
    api_key_env: Annotated[
        str, typer.Option(metavar="NAME", help="The environment variable that holds the API key.")
    ] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    trust_remote_code: Annotated[
        bool,
        typer.Option(
            "--trust-remote-code",
            help="Let --model's tokenizer run its own Python, as Kimi's must.",
        ),
    ] = False,
) -> None:
    """Check a server's parsers and token ids with real requests."""
    import asyncio

    from rich.console import Console

    from draftset.cli.terminal import safe
    from draftset.recipe.server import base_url
    from draftset.servers.bare_url import probe_url

    try:
        url = base_url(url)
    except ValueError as error:
        raise InputError(f"The URL is wrong: {error}.") from None
    checkup = asyncio.run(probe_url(url, family, model, api_key_env, trust_remote_code))
    if as_json:
        facts = checkup.model_dump(exclude={"route", "rendering"})
        print(json.dumps({"ok": not checkup.failure} | facts, indent=1))
        raise typer.Exit(DraftsetError.exit_status if checkup.failure else 0)
    console, colours = Console(highlight=False), {"passed": "green", "failed": "red"}
    for each in checkup.probes:
        outcome = safe(f"{each.outcome:<13}", colours.get(each.outcome, "yellow"))
        detail = "" if each.outcome == "failed" else each.detail
        console.print(f"{each.name:<10}", outcome, safe(detail), soft_wrap=True)
    if checkup.failure:
        raise DraftsetError(checkup.failure)
