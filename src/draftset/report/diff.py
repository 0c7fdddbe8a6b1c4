"""What changed from one release to another, from their manifests alone."""

import math
from collections.abc import Mapping
from typing import Any

from draftset.errors import InputError
from draftset.release.manifest import Manifest
from draftset.release.reader import Release, latest_id
from draftset.report import tables
from draftset.storage import Folder

Numbers = Mapping[Any, Any]

# The column of `tables.with_ratios`, its name for people, and its format.
_MEASURES = [
    ("rows", "rows", ",.0f"),
    ("supervised", "supervised tokens", ",.0f"),
    ("mix", "share of the mix", ".1%"),
    ("row_length", "mean row length", ",.0f"),
    ("reply_length", "mean reply length", ",.0f"),
    ("past_8192_share", "tokens past 8K", ".1%"),
    ("reasoning_share", "reasoning share", ".1%"),
    ("truncated_share", "replies cut", ".1%"),
    ("rejected", "rejected", ",.0f"),
    ("pending", "pending", ",.0f"),
    ("acceptance", "latest acceptance", ".2f"),
]
_PLACES = {",.0f": 0, ".2f": 2, ".1%": 3}  # to round first, so that the printed numbers add up
_HEADLINES = ("rows", "supervised", "mix", "reply_length", "reasoning_share")


def diff(old: Manifest, new: Manifest) -> str:
    (old_total, old_numbers), (new_total, new_numbers) = _numbers(old), _numbers(new)
    blocks = [
        [f"Release {old.release} -> {new.release}"],
        ["All datasets", *_measures(old_total, new_total)],
    ]
    for name in new.datasets | old.datasets:
        heading = f"{name}: {_fate(name, old, new)}"
        blocks.append([heading, *_measures(old_numbers.get(name, {}), new_numbers.get(name, {}))])
    changes = _changed_settings(old, new)
    blocks.append(["Settings", *changes] if changes else ["Settings: the same"])
    return "\n\n".join("\n".join(block) for block in blocks)


def last_two(output: Folder) -> tuple[Release, Release]:
    """An output's latest release, after the one that was made before it."""
    latest = Release.open(output)
    releases = output / "releases"
    names = releases.names() if latest_id(output) else []
    for name in reversed(names):  # they sort by time, to the second
        # A run that died while publishing leaves a folder with no manifest.
        if releases.exists(f"{name}/manifest.json"):
            other = Release.open(releases / name)
            if other.manifest.provenance.created < latest.manifest.provenance.created:
                return other, latest
    raise InputError(f"{output} has no release before its latest. Name two releases to compare.")


def _numbers(manifest: Manifest) -> tuple[Numbers, Mapping[Any, Numbers]]:
    counted = tables.counts(manifest.datasets)
    total = tables.with_ratios(tables.total(counted)).drop(columns="mix")
    return total.iloc[0].to_dict(), tables.with_ratios(counted).to_dict("index")


def _fate(name: str, old: Manifest, new: Manifest) -> str:
    if name not in old.datasets:
        return "added"
    if name not in new.datasets:
        reason = new.left_out.get(name, "").partition("\n")[0]
        return f"left out ({reason})" if reason else "removed"
    same = old.datasets[name].rows_digest == new.datasets[name].rows_digest
    return "the same rows" if same else "changed"


def _measures(old: Numbers, new: Numbers) -> list[str]:
    """What differs or, of a dataset that only one side has, the headlines."""
    lines = []
    for key, label, form in _MEASURES:
        before, after = (round(side.get(key, math.nan), _PLACES[form]) for side in (old, new))
        shown = ["-" if math.isnan(value) else format(value, form) for value in (before, after)]
        if shown[0] != shown[1] and ((old and new) or key in _HEADLINES):
            change = "" if math.isnan(after - before) else format(after - before, f"+{form}")
            change = change.replace("%", " points")
            lines.append(f"  {label:<18}{shown[0]:>14} -> {shown[1]:<14}{change}".rstrip())
    return lines


def _changed_settings(old: Manifest, new: Manifest) -> list[str]:
    shared = [name for name in new.datasets if name in old.datasets]
    before, after = _settings(old, shared), _settings(new, shared)
    return [
        f"  {key}: {before.get(key, 'unset')} -> {after.get(key, 'unset')}"
        for key in after | before
        if before.get(key) != after.get(key)
    ]


def _settings(manifest: Manifest, datasets: list[str]) -> dict[str, str]:
    settings = manifest.provenance.model_dump(mode="json", exclude={"created"})
    settings["servers"] = dict(enumerate(settings["servers"]))
    settings["partial"] = manifest.partial
    settings["datasets"] = {
        name: account.source
        | {"sampling": account.sampling, "gates": {g.reason: g.limit for g in account.gates}}
        | {"variants": {n: v.sampling | {"share": v.share} for n, v in account.variants.items()}}
        | ({"token_budget": manifest.mix[name].token_budget} if name in manifest.mix else {})
        for name, account in manifest.datasets.items()
        if name in datasets
    }
    # repr also spells out control characters.
    return {key: repr(value) for key, value in tables.flat(settings).items()}
