"""The README of an export, which says where its data came from wherever it is copied."""

import re
from collections.abc import Mapping

from draftset.recipe.export import ExportSettings
from draftset.release.manifest import Manifest

CARD = "README.md"


def card(manifest: Manifest, settings: ExportSettings, rows: Mapping[str, int]) -> str:
    """`rows` has the datasets that were exported."""
    model = manifest.provenance.model
    lines = [
        f"# Replies of {_plain(f'{model.id} {model.version}')}",
        "",
        f"Release {_plain(manifest.release)}, exported by draftset as `{settings.format}`. "
        "Each source's licence applies to its prompts, and the model's to the replies.",
        "",
        "| Dataset | Rows | Source | Revision | Licence |",
        "|---|--:|---|---|---|",
    ]
    for dataset in sorted(rows):
        source = manifest.datasets[dataset].source
        facts = [source.get(key) or "not stated" for key in ("source", "revision", "license")]
        cells = [_plain(dataset), f"{rows[dataset]:,}", *map(_plain, facts)]
        lines.append(f"| {' | '.join(cells)} |")
    if settings.max_length:
        fate = "dropped" if settings.too_long == "drop" else "cut"
        lines += ["", f"Rows over {settings.max_length:,} tokens were {fate}."]
    return "\n".join(lines) + "\n"


def _plain(text: str) -> str:
    """Markdown that shows as this very text. An underscore inside a word marks nothing."""
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))
