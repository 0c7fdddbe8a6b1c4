"""From a YAML file and flags to a Recipe, or to a message that names the line to mend."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from draftset.errors import InputError
from draftset.recipe.mistakes import explain
from draftset.recipe.output import OutputSettings
from draftset.recipe.paths import anchor_paths
from draftset.recipe.recipe import Recipe
from draftset.recipe.yaml_file import read_yaml


def load_recipe(path: Path | None, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """`overrides` are by dotted key, such as `sampling.max_tokens`. Their paths are relative to
    the current folder, and the file's to the file."""
    written, lines = read_yaml(path) if path else ({}, {})
    _spell_out(written)
    anchor_paths(written, path.absolute().parent if path else Path.cwd())
    flags: dict[str, Any] = {}
    for key, value in (overrides or {}).items():
        _holder(flags, key)[key.rpartition(".")[2]] = value
    anchor_paths(flags, Path.cwd())
    if "id" in flags.get("model", {}) and flags["model"]["id"] != _holder(written, "model.id").get(
        "id"
    ):
        # These describe the recipe's own weights, whose replies must not be stored as another's.
        for key in ("model.tokenizer", "model.version", "server.model_path"):
            _holder(written, key).pop(key.rpartition(".")[2], None)
    for key in overrides or {}:
        last = key.rpartition(".")[2]
        _holder(written, key)[last] = _holder(flags, key)[last]
    try:
        return Recipe.model_validate(written)
    except ValidationError as error:
        raise InputError(explain(error, path, lines)) from None


def _spell_out(recipe: dict[str, Any]) -> None:
    """Short forms, and the default output, so that their paths are anchored like any other."""
    for section, key in (("model", "id"), ("output", "path")):
        if isinstance(recipe.get(section), str):
            recipe[section] = {key: recipe[section]}
    if isinstance(recipe.get("decontaminate"), str):
        recipe["decontaminate"] = [recipe["decontaminate"]]
    output = recipe.setdefault("output", {})
    if isinstance(output, dict) and not output.get("block"):
        output.setdefault("path", OutputSettings().path)


def _holder(tree: dict[str, Any], dotted: str) -> dict[str, Any]:
    for section in dotted.split(".")[:-1]:
        if not isinstance(tree.get(section), dict):
            tree[section] = {}
        tree = tree[section]
    return tree
