"""draftset prompts: a source as draftset reads it."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from draftset.errors import InputError

if TYPE_CHECKING:
    from draftset.recipe.dataset import SourceSettings


def prompts(
    source: Annotated[str, typer.Argument(help="A file, folder, glob, s3:// URL or Hub id.")],
    config: Annotated[str, typer.Option(help="A Hub dataset's configuration.")] = "",
    split: Annotated[str, typer.Option(help="Its split, or a workbook's sheet.")] = "",
    revision: Annotated[str, typer.Option(help="Its branch, tag or commit.")] = "",
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ROLE=NAME",
            help="The column that holds the prompt, messages, system, tools or id. Repeatable.",
        ),
    ] = None,
    template: Annotated[str, typer.Option(help="Make the prompt from {columns}.")] = "",
    header: Annotated[
        bool, typer.Option(help="Without a header, a table's columns are 1, 2 and so on.")
    ] = True,
) -> None:
    """Print a source's conversations as JSON lines. What it skips and uses goes to stderr."""
    from draftset.prompts.files import ColumnsUnclear

    keys = {"config": config, "split": split, "revision": revision, "template": template}
    settings = _settings(column or [], source=source, header=header, **keys)
    try:
        _print_conversations(settings)
    except BrokenPipeError:
        # The reader has seen enough. Python would flush into the closed pipe again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except ColumnsUnclear as error:
        flags = "On this command those are --column prompt=NAME, --template and --no-header."
        if r"\n" in str(error):
            flags += r" For a line break, quote as in $'{a}\n{b}'."
        raise InputError(f"{error}\n  {flags}") from error


def _settings(pairs: list[str], **keys: Any) -> "SourceSettings":
    from pydantic import ValidationError

    from draftset.recipe.dataset import ColumnSettings, SourceSettings

    columns = {}
    for pair in pairs:
        role, _, name = pair.partition("=")
        if role not in ColumnSettings.model_fields or not name:
            roles = ", ".join(ColumnSettings.model_fields)
            raise InputError(f"--column {pair!r}: write ROLE=NAME, where ROLE is one of {roles}.")
        columns[role] = name
    try:
        return SourceSettings.model_validate({**keys, "columns": columns})
    except ValidationError as error:
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"Cannot read {keys['source']!r}: {problem}.") from None


def _print_conversations(settings: "SourceSettings") -> None:
    import msgspec

    from draftset.prompts.notes import Notes
    from draftset.prompts.reading import RowCounts, read_located
    from draftset.prompts.skips import Skip
    from draftset.prompts.sources import locate
    from draftset.prompts.survey import describe_unlisted

    counts, source = RowCounts(settings.source), locate(settings)
    notes = Notes(source)
    for folder in describe_unlisted(source.unlisted()):
        print(folder, file=sys.stderr)
    for place, _, outcome, *_ in read_located(source, settings, notes=notes):
        counts.count(place, outcome)
        if isinstance(outcome, Skip):
            print(f"{place}: {outcome}", file=sys.stderr)
        else:
            line = {key: getattr(outcome, key) for key in ("sample_id", "messages", "tools")}
            sys.stdout.buffer.write(msgspec.json.encode(line) + b"\n")
    sys.stdout.flush()
    counts.check()
    if counts.skipped:
        print(f"Skipped {counts.skipped.total():,} of {counts.read:,} rows.", file=sys.stderr)
    print(*notes.lines(), sep="\n", file=sys.stderr)
