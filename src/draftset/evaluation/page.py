"""An evaluation as one self-contained page, in the look of a release's report."""

import math
from itertools import cycle, islice
from typing import NamedTuple

import jinja2
import pandas as pd
from markupsafe import Markup

from draftset.evaluation import text
from draftset.evaluation.result import Result
from draftset.evaluation.slices import TITLES
from draftset.report import charts


class _Scale(NamedTuple):
    """From 1, which a draft that is never accepted gets. All of the page's bars share it."""

    top: int

    @property
    def ticks(self) -> range:
        return range(1, self.top + 1, math.ceil(self.top / 8))

    def at(self, length: float) -> str:
        return f"{100 * (min(length, self.top) - 1) / (self.top - 1):.1f}%"


def render(result: Result) -> str:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(f"draftset.{each}", ".") for each in ("evaluation", "report")]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    shown = text.shown(result)
    lengths = (
        server.of(each).acceptance_length
        for server in result.servers
        for group in shown.values()
        for each in group
    )
    return environment.get_template("page.html.jinja").render(
        result=result,
        text=text,
        titles=TITLES,
        shown=shown,
        colours=list(islice(cycle(charts.COLOURS), len(result.servers))),
        scale=_Scale(math.ceil(max(lengths) + 0.1)),
        by_context=_by_context(result),
    )


def _by_context(result: Result) -> Markup | None:
    """Only a curve shows a draft that fades as the context grows."""
    table = pd.DataFrame(
        [
            {name: e.acceptance_length for name, e in server.context.items()}
            for server in result.servers
        ]
    )
    return Markup(charts.acceptance_curves(table)) if table.shape[1] > 2 else None
