"""The recipe's reference page and JSON Schema, both made from the models.

python -m draftset.recipe.reference docs
"""

import json
import sys
from collections.abc import Iterator
from datetime import time
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from draftset.recipe.mistakes import section_model
from draftset.recipe.recipe import Recipe
from draftset.settings import Seconds, Share

_INTRODUCTION = """\
# Recipe reference

<!-- Made by `make docs` from the models in src/draftset/recipe/. -->

A recipe is one YAML file. Unknown keys are refused, and a key left blank is not set. Paths are
relative to the recipe. A share is written `5%` or `0.05`, and a duration `90s`, `30m` or `1h30m`.
A recipe may hold 1 MB and 100,000 values, nested 20 deep.

`model`, `output`, a dataset, an evaluation set and an export can each be written as just their
first key's value: `model: Qwen/Qwen3-8B`. A list of one text can be written as that text.

For completion and checking in an editor, `draftset init` puts
[recipe.schema.json](recipe.schema.json) beside the recipe that it writes.
"""
_NAMES = {str: "text", int: "integer", float: "number", bool: "true or false", time: "time of day"}
_SHORT_FORMS = (
    "ModelSettings",
    "OutputSettings",
    "DatasetSettings",
    "SourceSettings",
    "ExportSettings",
)


def schema() -> str:
    written = Recipe.model_json_schema()
    for name in _SHORT_FORMS:
        written["$defs"][name]["type"] = ["object", "string"]
    written["$defs"]["ModelSettings"]["properties"]["version"]["type"] = ["string", "number"]
    return json.dumps(written, indent=1, ensure_ascii=False) + "\n"


def page() -> str:
    return "\n".join([_INTRODUCTION, *_section(Recipe, "", {})])


def _section(model: type[BaseModel], path: str, seen: dict[type, str]) -> Iterator[str]:
    yield (
        f"## `{path}`\n\n{' '.join((model.__doc__ or '').split())}\n" if path else "## Top level\n"
    )
    yield "| Key | Value | Default | Meaning |\n|---|---|---|---|"
    inner = []
    for name, field in model.model_fields.items():
        if (section := section_model(field.annotation)) and section not in seen:
            step = {dict: ".NAME", list: "[]"}.get(get_origin(field.annotation), "")  # type: ignore[arg-type]
            seen[section] = f"{path}.{name}{step}".lstrip(".")
            inner.append(section)
        kind = _kind(field.rebuild_annotation(), seen)
        meaning = " ".join((field.description or "").split())
        yield f"| `{name}` | {kind} | {_default(field, kind)} | {meaning} |"
    yield ""
    for section in inner:
        yield from _section(section, seen[section], seen)


def _kind(annotation: Any, sections: dict[type, str]) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation in (Share, Seconds):
        return "share" if annotation == Share else "duration"
    if origin is Annotated:
        return _kind(arguments[0], sections)
    if origin in (Union, UnionType):
        return " or ".join(_kind(each, sections) for each in arguments if each is not type(None))
    if origin is Literal:
        return ", ".join(f"`{value}`" for value in arguments)
    if origin is list:
        return f"list: {_kind(arguments[0], sections)}"
    if origin is dict:
        return _kind(arguments[1], sections) if section_model(arguments[1]) else "mapping"
    return f"see `{sections[annotation]}`" if annotation in sections else _NAMES[annotation]


def _default(field: FieldInfo, kind: str) -> str:
    value = field.default
    if field.is_required():
        return "required"
    if isinstance(value, BaseModel) or value in (None, "", [], {}):
        return ""
    if kind in ("share", "duration"):
        return f"`{value * 100:g}%`" if kind == "share" else f"`{value / 60:g}m`"
    return (
        f"`{value:%H:%M}`" if isinstance(value, time) else f"`{json.dumps(value).strip(chr(34))}`"
    )


if __name__ == "__main__":
    Path(sys.argv[1], "recipe.md").write_text(page(), encoding="utf-8")
    Path(sys.argv[1], "recipe.schema.json").write_text(schema(), encoding="utf-8")
