"""The command's entry point: its subcommands, and how failures end it."""

import os
import sys
from contextlib import suppress
from typing import Annotated

import typer

import draftset
from draftset.cli import (
    diff,
    evaluate,
    export,
    init,
    live_commands,
    probe,
    prompts,
    run,
    serve,
    server,
    sharing,
)
from draftset.cli.terminal import printable
from draftset.errors import DraftsetError, StoppedEarly
from draftset.garbage import skip_the_last_collection

_INTERRUPTED = 130  # Typer's status for Ctrl-C

app = typer.Typer(
    help="Make training data for speculative-decoding drafts from a model's own replies.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(init.init)
app.command()(run.run)
app.command()(probe.probe)
app.command()(prompts.prompts)
app.command()(live_commands.status)
app.command()(live_commands.show)
app.command()(live_commands.throttle)
app.command()(run.publish)
app.command("import")(run.import_)
app.command()(export.export)
app.command()(evaluate.evaluate)
app.command()(diff.diff)
app.command()(run.compact)
app.command()(sharing.merge)
app.command()(sharing.push)
app.command()(serve.serve)
app.add_typer(server.app, name="server")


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
    skip_the_last_collection()
    try:
        app(prog_name="draftset")
    except DraftsetError as error:
        print(printable(str(error)), file=sys.stderr)
        sys.exit(error.exit_status)
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:  # before a flow began, so nothing is lost
            sys.exit(StoppedEarly.exit_status)
        if ending.code == StoppedEarly.exit_status:
            _leave_at_once()
        raise


def _leave_at_once() -> None:
    """Everything is saved by now, and Python would wait for any thread that is still reading."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(StoppedEarly.exit_status)
