"""Tool declarations and calls, however a source writes them, in OpenAI's form."""

import json
from typing import Any

from draftset.prompts import literals
from draftset.prompts.schemas import parameters_schema
from draftset.prompts.skips import Skip, quoted
from draftset.records import Tool


def declarations(value: Any) -> list[Tool]:
    """From a list or its text, of wrapped or bare functions. Of one name, the first stands."""
    tools: dict[str, Tool] = {}
    try:
        for entry in _entries(value):
            tool = _declaration(entry)
            tools.setdefault(tool["function"]["name"], tool)
    except ValueError:
        raise Skip("bad_tools", f"the tools are not JSON: {quoted(value)}") from None
    return list(tools.values())


def calls(value: Any) -> list[dict[str, Any]]:
    """Each keeps the source's id, or has an empty one."""
    try:
        return [_call(entry) for entry in _entries(value)]
    except ValueError:
        written = value[0] if isinstance(value, list) and len(value) == 1 else value
        raise Skip("bad_tool_call", f"a recorded call is not JSON: {quoted(written)}") from None


def _entries(value: Any) -> list[Any]:
    if isinstance(value, str):
        value = literals.parse_several(value)
    entries = value if isinstance(value, list) else [value]
    return [
        literals.parse(entry) if isinstance(entry, str) else entry
        for entry in entries
        if entry and entry == entry  # pandas writes a gap as NaN
    ]


def _function(entry: Any) -> dict[str, Any] | None:
    function = entry.get("function") or entry if isinstance(entry, dict) else None
    named = isinstance(function, dict) and isinstance(function.get("name"), str)
    return function if named and function and function["name"].strip() else None


def _declaration(entry: Any) -> Tool:
    function = _function(entry)
    if function is None:
        raise Skip("bad_tools", f"a tool has no name: {quoted(entry)}")
    parameters = function.get("parameters") or function.get("input_schema")
    if isinstance(parameters, str):
        parameters = literals.parse(parameters)
    return {
        "type": "function",
        "function": {
            "name": function["name"],
            "description": literals.as_text(function.get("description")),
            "parameters": parameters_schema(parameters),
        },
    }


def _call(entry: Any) -> dict[str, Any]:
    function = _function(entry)
    if function is None:
        raise Skip("bad_tool_call", f"a recorded call has no name: {quoted(entry)}")
    written = function.get("arguments") or function.get("parameters") or function.get("input") or {}
    arguments = literals.parse(written) if isinstance(written, str) else written
    if not isinstance(arguments, dict):
        raise Skip("bad_tool_call", f"a call's arguments are not an object: {quoted(written)}")
    text = json.dumps(arguments, ensure_ascii=False, allow_nan=False, default=str, skipkeys=True)
    return {
        "id": literals.as_text(entry.get("call_id") or entry.get("id")),
        "type": "function",
        "function": {"name": function["name"], "arguments": text},
    }
