"""`draftset diff`"""

from typing import Annotated

import typer


def diff(
    old: Annotated[
        str,
        typer.Argument(help="A release's folder, or an output or recipe for its latest."),
    ],
    new: Annotated[
        str | None,
        typer.Argument(help="The same. Without it, the last two releases of OLD are compared."),
    ] = None,
) -> None:
    """Compare two releases. It covers rows, mix, lengths, reasoning share and settings."""
    from draftset.cli.arguments import output_folder
    from draftset.cli.terminal import printable
    from draftset.release.reader import Release
    from draftset.report.diff import diff, last_two

    if new is None:
        before, after = last_two(output_folder(old))
    else:
        before, after = Release.open(output_folder(old)), Release.open(output_folder(new))
    print(printable(diff(before.manifest, after.manifest)))
