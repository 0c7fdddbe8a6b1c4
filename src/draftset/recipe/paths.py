"""Telling a path from a Hub id, and making paths absolute so that a run means the same anywhere.

os.path is used because, unlike pathlib, it never raises on an overlong name or an unknown ~user.
"""
# ruff: noqa: PTH110, PTH111

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE = re.compile(r"(?i).*\.((nd)?jsonl?|parquet|[ct]sv|gz|zst|bz2|xz|txt|xlsx?|zip|tar|ya?ml|md)")


def is_hub_id(source: str, base: Path = Path()) -> bool:
    """`owner/name`, unless it ends like a file or `owner` is a folder in `base`."""
    return looks_like_hub_id(source) and not os.path.exists(base / source.partition("/")[0])


def looks_like_hub_id(source: str) -> bool:
    return bool(_HUB_ID.fullmatch(source)) and not _FILE.fullmatch(source)


def anchor_paths(recipe: dict[str, Any], base: Path) -> None:
    """Values of a wrong type are left for validation to report."""

    def anchor(holder: Any, key: Any, is_path: Callable[[str], bool] = bool) -> None:
        text = holder[key] if isinstance(key, int) else _section(holder, key)
        if isinstance(text, str) and text and "://" not in text and is_path(text):
            # Not resolved: a virtual environment's python is a symlink, and must stay one.
            holder[key] = os.path.normpath(base / os.path.expanduser(text))

    def is_model_folder(text: str) -> bool:
        return (
            text.startswith((".", "/", "~")) or text.count("/") > 1 or os.path.exists(base / text)
        )

    def anchor_source(holder: Any, key: Any) -> None:
        def is_path(text: str) -> bool:
            return not is_hub_id(text, base)

        anchor(holder, key, is_path)
        anchor(holder[key], "source", is_path)

    model, server, output = (recipe.get(name) for name in ("model", "server", "output"))
    anchor(model, "id", is_model_folder)
    anchor(model, "tokenizer", is_model_folder)
    if not _section(server, "ssh"):
        anchor(server, "python", lambda text: "/" in text)
        anchor(server, "model_path", is_model_folder)
    anchor(server, "urls_file")
    anchor(output, "path")
    for export in _of_type(_section(output, "exports"), list):
        anchor(export, "to")
        anchor(export, "vocab_from")
    for name in _of_type(recipe.get("datasets"), dict):
        anchor_source(recipe["datasets"], name)
    for position in range(len(_of_type(recipe.get("decontaminate"), list))):
        anchor_source(recipe["decontaminate"], position)


def _section(holder: Any, key: Any) -> Any:
    return holder.get(key) if isinstance(holder, dict) else None


def _of_type(value: Any, kind: type) -> Any:
    return value if isinstance(value, kind) else kind()
