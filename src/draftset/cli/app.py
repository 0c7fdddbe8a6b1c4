"""The command's entry point: its subcommands, and how failures end it."""

import sys
from typing import Annotated

import typer

import draftset
from draftset.cli.prompts import prompts
from draftset.cli.server import app as server
from draftset.errors import DraftsetError

app = typer.Typer(
    help="Make EAGLE-3 training data from a model's own replies.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(prompts)
app.add_typer(server, name="server")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"draftset {draftset.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="draftset")
    except DraftsetError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
