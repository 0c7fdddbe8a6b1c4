"""From a YAML file and flags to a Recipe, or to a message that names the line to mend."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from draftset.errors import InputError
from draftset.recipe.explaining import explain
from draftset.recipe.recipe import Recipe
from draftset.recipe.yaml_file import read_yaml


def load_recipe(path: Path | None, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """`overrides` are by dotted key, such as `sampling.max_tokens`."""
    written, lines = read_yaml(path) if path else ({}, {})
    _anchor_paths(written, path.absolute().parent if path else Path.cwd())
    flags: dict[str, Any] = {}
    for key, value in (overrides or {}).items():
        _put(flags, key, value)
    _anchor_paths(flags, Path.cwd())
    for key in overrides or {}:
        _put(written, key, _get(flags, key))
    try:
        recipe = Recipe.model_validate(written)
    except ValidationError as error:
        raise InputError(explain(error, path, lines)) from None
    if "path" in recipe.output.model_fields_set or recipe.output.block:
        return recipe
    beside = (path.absolute().parent if path else Path.cwd()) / recipe.output.path
    return recipe.model_copy(
        update={"output": recipe.output.model_copy(update={"path": str(beside)})}
    )


def _anchor_paths(recipe: dict[str, Any], base: Path) -> None:
    """Make paths absolute, so that a run means the same from any folder or worker."""
    if isinstance(recipe.get("model"), str):
        recipe["model"] = {"id": recipe["model"]}
    if isinstance(recipe.get("output"), str):
        recipe["output"] = {"path": recipe["output"]}
    _anchor(recipe.get("output"), "path", base, always=True)
    for export in _items(_get(recipe, "output.exports")):
        _anchor(export, "to", base, always=True)
        _anchor(export, "vocab_from", base)
    for key in ("id", "tokenizer"):
        _anchor(recipe.get("model"), key, base)
    if not _get(recipe, "server.ssh"):
        _anchor(
            recipe.get("server"), "python", base, always="/" in str(_get(recipe, "server.python"))
        )
        _anchor(recipe.get("server"), "model_path", base)
    if isinstance(datasets := recipe.get("datasets"), dict):
        for name, dataset in datasets.items():
            _anchor(datasets, name, base)
            _anchor(dataset, "source", base)
    _anchor(recipe, "decontaminate", base)
    for position in range(len(_items(recipe.get("decontaminate")))):
        _anchor(recipe["decontaminate"], position, base)


def _anchor(holder: Any, key: Any, base: Path, always: bool = False) -> None:
    try:
        text = holder[key]
    except (KeyError, TypeError):
        return  # absent, or of a wrong type that validation will report
    if isinstance(text, str) and text and "://" not in text and (always or _is_path(text, base)):
        # Not resolved: a virtual environment's python is a symlink, and must stay one.
        holder[key] = os.path.normpath(base / os.path.expanduser(text))  # noqa: PTH111


_DATA_SUFFIXES = (".json", ".jsonl", ".parquet", ".csv", ".tsv", ".gz", ".zst", ".bz2", ".xz")


def _is_path(text: str, base: Path) -> bool:
    """Anything else is a Hub id."""
    return (
        text.startswith((".", "/", "~"))
        or text.lower().endswith(_DATA_SUFFIXES)
        or any(sign in text for sign in "*?[")
        or text.count("/") > 1
        or os.path.exists(base / text)  # noqa: PTH110 (Path.exists raises on a very long name)
    )


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _get(tree: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _put(tree: dict[str, Any], dotted: str, value: Any) -> None:
    *sections, last = dotted.split(".")
    for section in sections:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    tree[last] = value
