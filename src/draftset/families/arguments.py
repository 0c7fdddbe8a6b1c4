"""The arguments of a tool call, from each family's notation to JSON.

Arguments that are not well written stay as they are. They are not JSON, so a gate rejects them.
"""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from draftset.families.family import Family

GEMMA_QUOTE = '<|"|>'
MINIMAX_PREFIX = "]<]minimax[>["

_BARE_KEY = re.compile(r"(?<=[{,])([^{}\[\],:]+):")
_EMPTY = {"array": "[]", "object": "{}", "null": "null"}


def arguments_as_json(family: Family, text: str, schema: Any) -> str:
    """`schema` is the tool's `parameters`."""
    with suppress(ValueError, RecursionError):
        if family.argument_notation == "gemma":
            return _from_gemma(text)
        if family.argument_notation == "minimax":
            return _from_minimax(text, schema)
        if family.argument_pattern:
            return _from_pairs(re.compile(family.argument_pattern, re.DOTALL), text, schema)
    return text


def is_json(text: str) -> bool:
    with suppress(msgspec.DecodeError, RecursionError):
        msgspec.json.decode(text)
        return True
    return False


def _from_pairs(pattern: re.Pattern[str], text: str, schema: Any) -> str:
    if pattern.sub("", text).strip():
        raise ValueError("something is no argument")
    values = {}
    for found in pattern.finditer(text):
        key = found["key"].strip()
        declared = _part(schema, "properties", key)
        if "is_text" in pattern.groupindex:  # the model says so itself
            declared = {"type": "string"} if found["is_text"] else None
        values[key] = _value(found["value"], declared)
    return _object(values)


def _from_gemma(text: str) -> str:
    """city:<|"|>Oslo<|"|>,days:[1,2]"""
    parts = f"{{{text}}}".split(GEMMA_QUOTE)
    bare, strings = parts[::2], parts[1::2]
    parts[::2] = (_BARE_KEY.sub(lambda key: f"{_quoted(key[1].strip())}:", each) for each in bare)
    parts[1::2] = map(_quoted, strings)
    if any('"' in each for each in bare) or not is_json(result := "".join(parts)):
        raise ValueError("not Gemma's notation")
    return result


def _from_minimax(text: str, schema: Any) -> str:
    """Nested tags, each behind the prefix: <city>Oslo</city><days><item>1</item></days>"""
    before, *chunks = text.split(MINIMAX_PREFIX)
    tags = [chunk.partition(">") for chunk in reversed(chunks)]  # the next one is last
    values = dict(_minimax_children(tags, schema))
    if before or tags:
        raise ValueError("something is outside the tags")
    return _object(values)


def _minimax_children(tags: list[tuple[str, str, str]], schema: Any) -> list[tuple[str, str]]:
    children = []
    while tags and not tags[-1][0].startswith("</"):
        opener, _, text = tags.pop()
        name = opener.removeprefix("<")
        declared = _part(schema, "properties", name) or _part(schema, "items")
        inner = _minimax_children(tags, declared)
        closer, _, after = tags.pop() if tags else ("", "", "")
        if closer != f"</{opener[1:]}" or after.strip() or (inner and text.strip()):
            raise ValueError(f"{name} is not closed")
        children.append((name, _minimax_value(text, inner, declared)))
    return children


def _minimax_value(text: str, children: list[tuple[str, str]], schema: Any) -> str:
    kind = _part(schema, "type")
    kinds = kind if isinstance(kind, list) else [kind]
    if not children:
        empty = (value for name, value in _EMPTY.items() if name in kinds and not text)
        return next(empty, None) or _value(text, schema)
    if "object" not in kinds and all(name == "item" for name, _ in children):
        return f"[{', '.join(value for _, value in children)}]"
    return _object(dict(children))


def _part(schema: Any, *keys: str) -> Any:
    for key in keys:
        schema = schema.get(key) if isinstance(schema, dict) else None
    return schema


def _value(text: str, schema: Any) -> str:
    """XML-style arguments are all text, so only the schema can tell 42 from "42"."""
    kind = _part(schema, "type")
    # Qwen3.5's template writes True, so its models do.
    value = text.strip().lower() if kind == "boolean" else text.strip()
    return value if kind != "string" and is_json(value) else _quoted(text)


def _object(values: dict[str, str]) -> str:
    return "{" + ", ".join(f"{_quoted(key)}: {value}" for key, value in values.items()) + "}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
