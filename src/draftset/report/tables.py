"""The numbers behind the report and the diff, as tables with a row for each dataset."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from draftset.gates.account import LENGTH_BINS, POSITIONS, Acceptance, Account

_COUNTS = [
    *("read", "skipped", "selected", "kept", "rejected", "pending", "rows", "tokens"),
    *("replies", "kept_replies", "truncated", "supervised", "reasoning", "drafted", "verify_steps"),
    *(f"past_{position}" for position in POSITIONS),
]


def short_count(count: int) -> str:
    """2048 is 2K, as lengths are usually written."""
    return f"{count // 1024}K" if count >= 1024 else str(count)


LENGTH_LABELS = [*(f"≤{short_count(bound)}" for bound in LENGTH_BINS), "more"]
SHARE_LABELS = [f"{10 * tenth}–{10 * tenth + 10}" for tenth in range(10)]


def counts(accounts: Mapping[str, Account]) -> pd.DataFrame:
    rows = [_counts_of(account) for account in accounts.values()]
    return pd.DataFrame(rows, index=list(accounts), columns=_COUNTS, dtype="int64")


def total(counted: pd.DataFrame) -> pd.DataFrame:
    """It has no acceptance length: the datasets may have been made with different drafts."""
    return counted.sum().to_frame().T.assign(drafted=0, verify_steps=0)


def with_ratios(counted: pd.DataFrame) -> pd.DataFrame:
    """Counts and what follows from them. A ratio with nothing under it is NaN."""
    supervised = counted["supervised"]
    return counted.assign(
        mix=supervised / supervised.sum() if supervised.any() else np.nan,
        row_length=counted["tokens"] / counted["rows"],
        reply_length=supervised / counted["kept_replies"],
        reasoning_share=counted["reasoning"] / supervised,
        truncated_share=counted["truncated"] / counted["replies"],
        acceptance=counted["drafted"] / counted["verify_steps"],
        **{f"past_{p}_share": counted[f"past_{p}"] / supervised for p in POSITIONS},
    )


def histograms(bins: Mapping[str, Sequence[int]], labels: Sequence[str]) -> pd.DataFrame:
    rows = [[*counted, *[0] * (len(labels) - len(counted))] for counted in bins.values()]
    return pd.DataFrame(rows, index=list(bins), columns=list(labels), dtype="int64")


def drafts(account: Account) -> list[list[Acceptance]]:
    """Each draft's figures, first those of the one that was used last."""
    grouped = groupby(account.replies.acceptance, lambda each: (each.draft, each.since))
    return [list(figures) for _, figures in grouped][::-1]


def acceptance(figures: Mapping[Any, list[Acceptance]]) -> pd.DataFrame:
    """Tokens per pass of the target model, by context length. NaN where no reply fell."""
    labels = dict(zip([*LENGTH_BINS, None], LENGTH_LABELS, strict=True))
    rows = [
        {labels[each.context_up_to]: pooled([each]) for each in row} for row in figures.values()
    ]
    table = pd.DataFrame(rows, index=list(figures), columns=LENGTH_LABELS, dtype="float64")
    return table.dropna(axis="columns", how="all")


def pooled(figures: list[Acceptance]) -> float:
    steps = sum(each.verify_steps for each in figures)
    return sum(each.tokens for each in figures) / steps if steps else np.nan


def coverage(token_counts: pa.Table, datasets: Sequence[str], sizes: Sequence[int]) -> pd.DataFrame:
    """The share of each dataset's supervised tokens that lie among the N commonest of all."""
    counted = token_counts.to_pandas()
    totals = counted.groupby("token")["count"].sum()
    rank = totals.rank(method="first", ascending=False)  # a tie goes to the lower id
    counted["size"] = np.searchsorted(sizes, rank.loc[counted["token"]].to_numpy())
    within = counted.groupby(["dataset", "size"])["count"].sum().unstack(fill_value=0)
    within = within.reindex(index=datasets, columns=range(len(sizes) + 1), fill_value=0)
    shares = within.cumsum(axis="columns").div(within.sum(axis="columns"), axis="index")
    return pd.DataFrame(shares.to_numpy()[:, :-1], index=list(datasets), columns=list(sizes))


def flat(settings: Mapping[Any, Any], prefix: str = "") -> dict[str, object]:
    """Nested settings under dotted keys."""
    found: dict[str, object] = {}
    for key, value in settings.items():
        name = f"{prefix}{key}"
        found |= flat(value, f"{name}.") if isinstance(value, Mapping) else {name: value}
    return found


def _counts_of(account: Account) -> dict[str, int]:
    replies, latest_draft = account.replies, next(iter(drafts(account)), [])
    return {
        "read": account.read,
        "skipped": sum(account.skipped.values()),
        "selected": account.selected,
        "kept": account.kept,
        "rejected": sum(account.rejected.values()),
        "pending": account.pending,
        "rows": account.rows,
        "tokens": account.tokens,
        "replies": replies.total,
        "kept_replies": replies.kept,
        "truncated": replies.truncated,
        "supervised": replies.supervised_tokens,
        "reasoning": replies.reasoning_tokens,
        "drafted": sum(entry.tokens for entry in latest_draft),
        "verify_steps": sum(entry.verify_steps for entry in latest_draft),
        **{f"past_{p}": replies.supervised_past.get(p, 0) for p in POSITIONS},
    }
