"""`draftset evaluate`"""

from pathlib import Path
from typing import Annotated

import typer


def evaluate(
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE", help="The recipe's YAML file.")],
    url: Annotated[
        list[str] | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="A server that decodes with a draft. Repeat it to compare others with the first.",
            show_default="the recipe's",
        ),
    ] = None,
    dataset: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SOURCE",
            help="A file, folder, glob, URL or Hub id. Repeatable.",
            show_default="the latest release's validation prompts",
        ),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Take a seeded sample of N conversations from each dataset.",
            show_default="200, or 1,000 with --dataset",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Measure a draft's acceptance length, or compare drafts."""
    from draftset.cli.evaluation_runner import evaluate_and_print

    evaluate_and_print(recipe, url or [], dataset or [], limit, as_json=as_json)
