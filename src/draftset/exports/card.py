"""The README of an export, which says where its data came from wherever it is copied."""

from collections.abc import Mapping

from draftset.recipe.export import ExportSettings
from draftset.release.card import markdown_text
from draftset.release.manifest import Manifest
from draftset.release.shareable import shareable

CARD = "README.md"


def card(manifest: Manifest, settings: ExportSettings, rows: Mapping[str, int]) -> str:
    """`rows` has the datasets that were exported."""
    manifest = shareable(manifest)
    model = manifest.provenance.model
    lines = [
        f"# Replies of {markdown_text(f'{model.id} {model.version}')}",
        "",
        f"Release {markdown_text(manifest.release)}, exported by draftset as `{settings.format}`. "
        "Each source's licence applies to its prompts, and the model's to the replies.",
        "",
        "| Dataset | Rows | Source | Revision | Licence |",
        "|---|--:|---|---|---|",
    ]
    for dataset in sorted(rows):
        source = manifest.datasets[dataset].source
        facts = [source.get(key) or "not stated" for key in ("source", "revision", "license")]
        cells = [markdown_text(dataset), f"{rows[dataset]:,}", *map(markdown_text, facts)]
        lines.append(f"| {' | '.join(cells)} |")
    if settings.max_length:
        fate = "dropped" if settings.too_long == "drop" else "cut"
        lines += ["", f"Rows over {settings.max_length:,} tokens were {fate}."]
    return "\n".join(lines) + "\n"
