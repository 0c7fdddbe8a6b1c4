"""An evaluation in the terminal. It needs no Prefect server, and only its result goes to stdout."""

import asyncio
import logging
from pathlib import Path

from rich.console import Console
from rich.text import Text

from draftset.cli.arguments import resolved
from draftset.cli.display import Display
from draftset.cli.tables import Table
from draftset.cli.terminal import printable, safe
from draftset.evaluation import text
from draftset.evaluation.evaluation import Evaluation
from draftset.evaluation.result import Result
from draftset.flows.evaluate import evaluate
from draftset.flows.signals import stopping_on_signals
from draftset.generation.brake import Brake
from draftset.pipeline.conductor import Conductor
from draftset.pipeline.log import logging_to
from draftset.recipe.loading import load_recipe

_COLOURS = {"better": "green", "worse": "red"}


class _Progress(Display):
    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else ""
        self.say(record.getMessage(), style, is_error=True)


def evaluate_and_print(
    recipe: Path, urls: list[str], sources: list[str], limit: int | None, *, as_json: bool
) -> None:
    with logging_to(_Progress()):
        evaluation = Evaluation(*resolved(load_recipe(recipe)), urls, sources, limit, Path.cwd())
        result = asyncio.run(_until_stopped(evaluation))
    if as_json:
        print(result.model_dump_json(indent=1))
    else:
        _print(result)
    if failure := text.failure(result):
        raise failure


async def _until_stopped(evaluation: Evaluation) -> Result:
    with stopping_on_signals(brake := Brake()):
        return await evaluate(evaluation, Conductor(brake))


def _print(result: Result) -> None:
    console = Console(highlight=False)
    console.print(safe(text.headline(result), "bold"), end="\n\n", soft_wrap=True)
    for part in [*text.saved(result), *text.parts(result)]:
        if isinstance(part, str):
            console.print(safe(part), soft_wrap=True)
            continue
        (corner, *headings), *rows = part
        cells: dict[str, list[str | Text]] = {
            printable(name): [safe(cell, _COLOURS.get(cell, "")) for cell in rest]
            for name, *rest in rows
        }
        console.print()
        console.print(Table(headings, cells, corner))
