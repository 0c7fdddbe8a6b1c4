"""report.html: one self-contained page about a release, or about a run that failed."""

import json
import math
from collections.abc import Mapping
from itertools import cycle
from typing import Any

import jinja2
import pandas as pd
import pyarrow as pa
from markupsafe import Markup

from draftset.gates.account import Account
from draftset.gates.remarks import doubts, remarks
from draftset.release.manifest import Part
from draftset.report import charts, tables
from draftset.report.sample import SampleRow
from draftset.wording import counted

_VOCABULARY_SIZES = (125, 250, 500, 1000, 2000, 4000, 8000, 16000, 32000, 64000, 128000)


def render(
    title: str,
    accounts: dict[str, Account],
    problems: list[str],
    token_counts: pa.Table | None,
    samples: list[SampleRow],
    facts: dict[str, str],
    mix: Mapping[str, Part] | None = None,
) -> str:
    """`problems` are a failed run's messages, and `facts` the lines under the title."""
    counts = tables.counts(accounts)
    return _template().render(
        title=title,
        facts=facts,
        problems=problems,
        doubts=doubts(accounts),
        remarks=[line for name, account in accounts.items() for line in remarks(name, account)],
        rejected={name: account.replies.newest_rejects for name, account in accounts.items()},
        accounts=accounts,
        samples=samples,
        mix=mix or {},
        colours=dict(zip(accounts, cycle(charts.COLOURS))),
        numbers=_rows(tables.with_ratios(counts)),
        total=tables.with_ratios(tables.total(counts)).iloc[0].to_dict(),
        histograms=_histograms(accounts),
        coverage=_coverage(token_counts, list(accounts)),
        acceptance=_acceptance(accounts),
    )


def _histograms(accounts: Mapping[str, Account]) -> dict[str, Markup]:
    replies = {name: account.replies for name, account in accounts.items()}
    lengths = {name: each.reply_lengths for name, each in replies.items()}
    shares = {name: each.reasoning_shares for name, each in replies.items()}
    drawn = {}
    if any(map(any, lengths.values())):
        table = charts.without_empty_ends(tables.histograms(lengths, tables.LENGTH_LABELS))
        drawn["Reply length"] = charts.stacked_histogram(table, "tokens in the reply")
    if any(each.reasoning_tokens for each in replies.values()):
        table = tables.histograms(shares, tables.SHARE_LABELS)
        drawn["Reasoning share"] = charts.stacked_histogram(table, "% of the reply's tokens")
    return {caption: Markup(svg) for caption, svg in drawn.items()}


def _coverage(token_counts: pa.Table | None, datasets: list[str]) -> dict[str, Any] | None:
    if token_counts is None or not token_counts.num_rows or not datasets:
        return None
    distinct = len(token_counts["token"].unique())
    # The first size that holds every token is the last one worth showing.
    sizes = [size for size in _VOCABULARY_SIZES if size < 2 * distinct][-7:]
    table = tables.coverage(token_counts, datasets, sizes or _VOCABULARY_SIZES[:1])
    return {
        "distinct": distinct,
        "chart": Markup(charts.coverage_curves(table)),
        "sizes": list(table.columns[-4:]),
        "rows": _rows(table),
    }


def _acceptance(accounts: Mapping[str, Account]) -> dict[str, Any] | None:
    """A row for each dataset and draft. The chart has each dataset's latest."""
    drafts = {name: tables.drafts(account) or [[]] for name, account in accounts.items()}
    rows = [(name, figures) for name, each in drafts.items() for figures in each]
    table = tables.acceptance(dict(enumerate(figures for _, figures in rows)))
    if table.empty:
        return None
    latest = tables.acceptance({name: each[0] for name, each in drafts.items()})
    return {
        "chart": Markup(charts.acceptance_curves(latest)),
        "contexts": list(table.columns),
        "rows": [
            {
                "dataset": name,
                "first": next(iter(figures), None),
                "replies": sum(each.replies for each in figures),
                "all": tables.pooled(figures),
                "by_context": by_context,
            }
            for (name, figures), by_context in zip(rows, _rows(table).values(), strict=True)
        ],
    }


def _rows(table: pd.DataFrame) -> Mapping[Any, Mapping[Any, Any]]:
    return table.to_dict("index")


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("draftset.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=_number, percent=_percent, settings=_settings)
    environment.globals.update(counted=counted)
    return environment.get_template("page.html.jinja")


def _settings(sampling: Mapping[str, object]) -> dict[str, str]:
    """Values as a recipe spells them: true, not True."""
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in tables.flat(sampling).items()
    }


def _number(value: float, places: int = 0) -> str:
    return "–" if math.isnan(value) else f"{value:,.{places}f}"


def _percent(value: float) -> str:
    return "–" if math.isnan(value) else f"{value:.1%}"
