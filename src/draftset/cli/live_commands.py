"""`draftset status`, `show` and `throttle`: the commands for a run that may be live."""

from typing import Annotated

import typer

from draftset.errors import InputError

OutputArgument = Annotated[str, typer.Argument(help="A run's output, or its recipe.")]


def status(
    output: OutputArgument,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Say how the live or last run stands, and name the release."""
    from draftset.cli.arguments import output_folder
    from draftset.cli.status import print_status

    print_status(output_folder(output), as_json)


def show(
    output: OutputArgument,
    dataset: Annotated[str | None, typer.Option(metavar="NAME", help="Only this dataset.")] = None,
    last: Annotated[int, typer.Option(metavar="N", min=1, help="How many replies.")] = 3,
    rejected: Annotated[bool, typer.Option("--rejected", help="Only rejected replies.")] = False,
    tokens: Annotated[
        bool, typer.Option("--tokens", help="The rows token by token, not the parsed fields.")
    ] = False,
) -> None:
    """Print the newest replies, with what is supervised in colour."""
    from draftset.cli.show import print_replies

    print_replies(output, dataset, last, rejected=rejected, tokens=tokens)


def throttle(
    output: OutputArgument,
    ceiling: Annotated[
        str, typer.Argument(help="Requests per server. 0 pauses; `off` goes back to the recipe's.")
    ],
) -> None:
    """Limit or pause a live run's requests. No token of the requests in flight is lost."""
    from draftset.cli.arguments import output_folder
    from draftset.generation.ceiling import set_throttle
    from draftset.store.store import Store

    if ceiling != "off" and not (ceiling.isdecimal() and len(ceiling) < 10):
        raise InputError(f"{ceiling!r} is not a ceiling. Give a number of requests, or `off`.")
    set_throttle(Store(output_folder(output)), None if ceiling == "off" else int(ceiling))
    effects = {
        "off": "goes back to the recipe's ceiling",
        "0": "pauses, and keeps the tokens of its requests",
    }
    print(f"The run {effects.get(ceiling, f'keeps to {ceiling} requests per server')}.")
