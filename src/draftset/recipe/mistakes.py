"""Pydantic's complaints about a recipe, as lines that name the key, its place and the fix."""

from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from draftset.recipe.recipe import Recipe
from draftset.recipe.yaml_file import KeyPath

_SHOWN = 10
_MODEL_ID = [("model",), ("model", "id")]


def explain(error: ValidationError, path: Path | None, lines: dict[KeyPath, int]) -> str:
    """Never quotes a value that it was not asked to check: it may be a misplaced secret."""
    messages = []
    for detail in error.errors():
        where = tuple(part for part in detail["loc"] if part != "[key]")
        if where[:2] == ("model", "family") and len(where) > 2:
            # A name or a definition: pydantic tries both, and puts which one in the location.
            if where[2] == "str" and isinstance(detail["input"], dict):
                continue
            where = where[:2] + where[3:]
        line = next((lines[where[:n]] for n in range(len(where), 0, -1) if where[:n] in lines), 0)
        place = f"{path}:{line}: " if line else f"{path}: " if path else ""
        messages.append(f"{place}`{'.'.join(map(str, where))}` {_problem(detail, where)}")
    more = [f"... and {len(messages) - _SHOWN} more"] if len(messages) > _SHOWN else []
    return "\n".join(messages[:_SHOWN] + more)


def _problem(detail: ErrorDetails, where: KeyPath) -> str:
    if detail["type"] == "extra_forbidden":
        return "is not a recipe key. " + _suggestion(where)
    if detail["type"] == "missing":
        return "is missing." + (" Add it, or pass --model." if where in _MODEL_ID else "")
    if detail["type"] in ("model_type", "dict_type"):
        return "should hold keys, such as `name: value` on indented lines."
    return "is wrong: " + detail["msg"].removeprefix("Value error, ").rstrip(".") + "."


def _suggestion(where: KeyPath) -> str:
    key = str(where[-1]).lower()
    parents = (where[0], *where[2:-1]) if where[0] == "datasets" else where[:-1]  # less its name
    section = ".".join(part for part in parents if isinstance(part, str))
    known = list(keys_of(Recipe))
    siblings = [name for parent, name in known if parent == section]
    elsewhere = [f"{parent}.{name}".lstrip(".") for parent, name in known if name == key]
    if guess := get_close_matches(key, siblings, 1, 0.7) or elsewhere:
        return f"Did you mean `{guess[0]}`?"
    return f"The keys here are {', '.join(siblings)}."


def keys_of(model: type[BaseModel], section: str = "") -> Iterator[tuple[str, str]]:
    """(section, key) for every key, at any depth."""
    for name, field in model.model_fields.items():
        yield section, name
        if inner := section_model(field.annotation):
            yield from keys_of(inner, f"{section}.{name}".lstrip("."))


def section_model(annotation: Any) -> type[BaseModel] | None:
    """The model that a field holds, also inside a list, a mapping or a union."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_model, get_args(annotation))), None)
