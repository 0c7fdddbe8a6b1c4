"""Loose parameter descriptions as valid JSON Schema (2020-12), which SGLang insists on.

What is valid stays as it is. A keyword that is null, or cannot be mended, is dropped.
"""

import math
import re
from collections.abc import Callable
from typing import Any

_MAX_PATTERN = 2000  # compiling is slow, here and on the server
_TYPES = {
    spelling: name
    for name, spellings in {
        "string": "string str char text date datetime",
        "integer": "integer int long short byte bigint",
        "number": "number float double decimal",
        "boolean": "boolean bool",
        "array": "array list tuple set sequence arraylist",
        "object": "object dict map hashmap mapping dictionary",
        "null": "null none",
    }.items()
    for spelling in spellings.split()
}


def parameters_schema(parameters: Any) -> dict[str, Any]:
    if not parameters or not isinstance(parameters, (dict, list)):
        return {"type": "object", "properties": {}}
    if isinstance(parameters, list):
        parameters = {"type": "object", "properties": _by_name(parameters)}
    elif _names_parameters(parameters):
        required = [name for name, spec in parameters.items() if _is_needed(spec)]
        parameters = {"type": "object", "properties": parameters, "required": required}
    return _mended(parameters)


def _by_name(parameters: list[Any]) -> dict[str, Any]:
    """[{"name": "city", "type": "str"}]"""
    return {
        str(spec["name"]): {key: value for key, value in spec.items() if key != "name"}
        for spec in parameters
        if isinstance(spec, dict) and "name" in spec
    }


def _names_parameters(parameters: dict[str, Any]) -> bool:
    """xLAM writes {"city": {"type": "str, optional"}}, with no object around it."""
    is_schema = parameters.keys() & {"properties", "$ref", "$defs", "anyOf", "oneOf", "allOf"}
    return not is_schema and all(
        isinstance(spec, dict) or (name != "type" and isinstance(spec, str) and spec in _TYPES)
        for name, spec in parameters.items()
    )


def _is_needed(spec: Any) -> bool:
    if not isinstance(spec, dict):
        return True
    optional = "optional" in str(spec.get("type")).lower() or "default" in spec
    return bool(spec.get("required", not optional))


def _mended(schema: dict[str, Any]) -> dict[str, Any]:
    mended = {}
    for keyword, value in schema.items():
        if (mend := _KEYWORDS.get(keyword)) is not None:
            value = mend(value)
        # Parquet fills every key that another row has with null.
        if value is not None or keyword == "const":
            mended[keyword] = value
    if "properties" in schema and (flagged := _flagged_required(schema["properties"])):
        mended["required"] = _names([*mended.get("required", []), *flagged])
    return mended


def _flagged_required(properties: Any) -> list[str]:
    specs = properties.items() if isinstance(properties, dict) else ()
    return [name for name, spec in specs if isinstance(spec, dict) and spec.get("required") is True]


def _schema(value: Any) -> Any:
    if isinstance(value, dict):
        return _mended(value)
    if isinstance(value, str):
        return _mended({"type": value}) or {"description": value}
    if isinstance(value, list):
        return {"anyOf": options} if (options := _schemas(value)) else {}
    return value if isinstance(value, bool) else None


def _schemas(value: Any) -> list[Any] | None:
    schemas = map(_schema, value) if isinstance(value, list) else ()
    return [schema for schema in schemas if schema is not None] or None


def _named_schemas(value: Any) -> dict[str, Any] | None:
    if not isinstance(value, (dict, list)):
        return None
    specs = _by_name(value) if isinstance(value, list) else value
    return {name: schema for name, spec in specs.items() if (schema := _schema(spec)) is not None}


def _type(value: Any) -> str | list[str] | None:
    """`List[int]`, `Optional[str]` and `str, optional` go by their first word. `any` is no type."""
    if isinstance(value, list):
        names = [_type(item) if isinstance(item, str) else None for item in value]
        return None if None in names else _names(names) or None
    word = re.match(r"\s*(?:optional\[)?(\w+)", value.lower()) if isinstance(value, str) else None
    return _TYPES.get(word[1]) if word else None


def _names(value: Any) -> list[str] | None:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list):
        return None
    return list(dict.fromkeys(name for name in names if isinstance(name, str)))


def _named_names(value: Any) -> dict[str, list[str]] | None:
    if not isinstance(value, dict):
        return None
    return {name: _names(names) or [] for name, names in value.items()}


def _number(value: Any) -> int | float | None:
    if isinstance(value, str) and re.fullmatch(r"-?\d{1,18}(\.\d+)?", value):
        return float(value) if "." in value else int(value)
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else None


def _count(value: Any) -> int | None:
    number = _number(value)
    return int(number) if number is not None and number >= 0 else None


def _step(value: Any) -> int | float | None:
    number = _number(value)
    return number if number is not None and number > 0 else None


def _pattern(value: Any) -> str | None:
    if not isinstance(value, str) or len(value) > _MAX_PATTERN:
        return None
    try:
        return re.compile(value).pattern
    except (re.error, ValueError, OverflowError, RecursionError):
        return None


def _pattern_schemas(value: Any) -> dict[str, Any] | None:
    schemas = _named_schemas(value) or {}
    return {key: schema for key, schema in schemas.items() if _pattern(key) is not None} or None


def _only(kind: type) -> Callable[[Any], Any]:
    return lambda value: value if isinstance(value, kind) else None


def _never(value: Any) -> None:
    return None


_MENDERS: dict[str, Callable[[Any], Any]] = {
    "type": _type,
    "items contains additionalProperties propertyNames not if then else": _schema,
    "unevaluatedItems unevaluatedProperties contentSchema": _schema,
    "allOf anyOf oneOf prefixItems": _schemas,
    "properties $defs definitions dependentSchemas": _named_schemas,
    "patternProperties": _pattern_schemas,
    "required": _names,
    "dependentRequired": _named_names,
    "minimum maximum exclusiveMinimum exclusiveMaximum": _number,
    "minLength maxLength minItems maxItems minContains maxContains": _count,
    "minProperties maxProperties": _count,
    "multipleOf": _step,
    "pattern": _pattern,
    "enum examples": _only(list),
    "uniqueItems deprecated readOnly writeOnly": _only(bool),
    "title description format contentEncoding contentMediaType $ref $schema $comment": _only(str),
    "$id $anchor $dynamicAnchor $dynamicRef $recursiveAnchor $recursiveRef": _never,
    "$vocabulary dependencies": _never,
}
_KEYWORDS = {keyword: mend for keywords, mend in _MENDERS.items() for keyword in keywords.split()}
