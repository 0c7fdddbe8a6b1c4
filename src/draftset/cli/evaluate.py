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
    """Measure a draft's acceptance length slice by slice, or compare drafts."""
    import asyncio

    from draftset.cli.arguments import resolved
    from draftset.evaluation.evaluation import Evaluation
    from draftset.flows.evaluate import evaluate as flow
    from draftset.generation.brake import Brake
    from draftset.pipeline.conductor import Conductor
    from draftset.recipe.loading import load_recipe

    settings = resolved(load_recipe(recipe))
    evaluation = Evaluation(*settings, url or [], dataset or [], limit, Path.cwd())
    result = asyncio.run(flow(evaluation, Conductor(Brake())))
    print(result.model_dump_json(indent=1))
