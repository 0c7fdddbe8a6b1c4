"""Charts of the tables, a colour for each dataset.

No dataset's name is drawn here. The page sets the legend as HTML, where every script has a font
and a dollar sign is not the start of a formula.
"""

import base64
import io
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from draftset.gates.account import Account
from draftset.report import tables

COLOURS = [
    *("#3b6fb6", "#e8913a", "#3f9e74", "#cf5a62", "#8a6fc0", "#4fb3c8", "#c9b037", "#d67fb4"),
    *("#8c6d57", "#7f8b99", "#9cbbe6", "#f3c590", "#9bd3b4", "#eba9ad", "#c5b6e6", "#7a8a1e"),
]
# The light theme's. On the page they give way to the style sheet's, which follow the theme.
_INK, _RULE = "#57606a", "#e3e6ea"
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def stacked_histogram(table: pd.DataFrame, x_label: str) -> str:
    figure, axes = _figure(x_label, "replies")
    _draw_bars(axes, table)
    return _svg(figure)


def coverage_curves(table: pd.DataFrame) -> str:
    figure, axes = _figure("size of the draft vocabulary", "supervised tokens covered")
    _draw_lines(axes, table.rename(columns="{:,}".format))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(top=1 + (1 - axes.get_ylim()[0]) / 25)
    return _svg(figure)


def acceptance_curves(table: pd.DataFrame) -> str:
    figure, axes = _figure("tokens of context", "acceptance length")
    _draw_lines(axes, table)
    axes.set_ylim(bottom=1)
    return _svg(figure)


def reasoning_histogram(account: Account) -> str:
    """One dataset's reasoning lengths as a PNG data URI, for a Markdown image."""
    table = tables.histograms({"": account.replies.reasoning_lengths}, tables.LENGTH_LABELS)
    figure, axes = _figure("tokens of reasoning", "replies")
    _draw_bars(axes, without_empty_ends(table))
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"


def without_empty_ends(table: pd.DataFrame) -> pd.DataFrame:
    """At least six bins stay, so that one bar does not fill the chart."""
    used = np.flatnonzero(table.sum().to_numpy())
    first, last = (used[0], used[-1]) if len(used) else (0, 0)
    first = max(0, min(first, last - 5))
    return table.iloc[:, first : max(last + 1, first + 6)]


def _figure(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(4.4, 2.9), layout="constrained")  # a phone need not shrink it
    axes = figure.add_subplot()
    axes.set_xlabel(x_label, color=_INK, fontsize=9)
    axes.set_ylabel(y_label, color=_INK, fontsize=9)
    axes.tick_params(length=0, labelsize=9, labelcolor=_INK)
    axes.grid(axis="y", color=_RULE)
    axes.set_axisbelow(True)
    for spine in axes.spines.values():
        spine.set_visible(False)
    return figure, axes


def _draw_bars(axes: Axes, table: pd.DataFrame) -> None:
    below = np.zeros(table.shape[1])
    for counts, colour in zip(table.to_numpy(), cycle(COLOURS)):
        used = np.flatnonzero(counts)
        axes.bar(used, counts[used], width=0.86, bottom=below[used], color=colour)
        below += counts
    axes.set_ylim(0, max(below.max(), 1) * 1.04)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    _label_columns(axes, table)


def _draw_lines(axes: Axes, table: pd.DataFrame) -> None:
    for values, colour in zip(table.to_numpy(), cycle(COLOURS)):
        known = np.flatnonzero(~np.isnan(values))
        axes.plot(known, values[known], color=colour, linewidth=1.6, marker="o", markersize=3)
    _label_columns(axes, table)


def _label_columns(axes: Axes, table: pd.DataFrame) -> None:
    axes.set_xticks(range(table.shape[1]), list(table.columns))
    if table.shape[1] > 6:
        axes.tick_params(axis="x", labelrotation=60)
    axes.set_xlim(-0.6, table.shape[1] - 0.4)


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", transparent=True, metadata=_NO_METADATA)
    document = text.getvalue().replace(_INK, "var(--soft)").replace(_RULE, "var(--rule)")
    return document[document.index("<svg") :]
