"""`draftset export`"""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from draftset.errors import InputError

if TYPE_CHECKING:
    from draftset.recipe.export import ExportSettings


def export(
    output: Annotated[
        str, typer.Argument(help="An output or recipe, for its latest release, or one release.")
    ],
    format: Annotated[
        str,
        typer.Option(metavar="NAME", help="speculators, specforge, torchspec, messages or raw."),
    ],
    to: Annotated[
        str,
        typer.Option(metavar="DIR", help="A folder or s3:// URL. An export there is replaced."),
    ],
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Leave out a dataset. Repeatable.")
    ] = None,
    draft_vocab: Annotated[
        int | None, typer.Option(metavar="N", help="Also write a draft vocabulary of this size.")
    ] = None,
    vocab_from: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Keep this draft checkpoint's vocabulary instead."),
    ] = None,
    max_length: Annotated[
        int | None,
        typer.Option(metavar="N", help="The longest row, in tokens. By default rows stay whole."),
    ] = None,
    too_long: Annotated[
        str | None,
        typer.Option(metavar="cut|drop", help="What becomes of longer rows. By default, cut."),
    ] = None,
) -> None:
    """Write a release in the form that a trainer or a person reads."""
    from draftset.cli.arguments import output_folder
    from draftset.exports.export import export
    from draftset.release.reader import Release
    from draftset.storage import Folder

    settings = _settings(
        format=format,
        exclude=exclude,
        draft_vocab=draft_vocab,
        vocab_from=vocab_from,
        max_length=max_length,
        too_long=too_long,
    )
    source = output_folder(output)
    print(export(Release.open(source), settings, Folder(to, source.options)).summary)


def _settings(**flags: object) -> "ExportSettings":
    from pydantic import ValidationError

    from draftset.recipe.export import ExportSettings

    try:
        return ExportSettings.model_validate({k: v for k, v in flags.items() if v is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        cause = problem["msg"].removeprefix("Value error, ")
        cause = re.sub(r"[a-z]+_[a-z]+", lambda key: _flag(key[0]), cause)
        place = (
            f" with {_flag(str(problem['loc'][0]))} {problem['input']}" if problem["loc"] else ""
        )
        raise InputError(f"Cannot export{place}: {cause}.") from None


def _flag(key: str) -> str:
    return f"--{key.replace('_', '-')}"
