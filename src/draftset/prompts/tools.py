"""Tool declarations and calls, however a source writes them, in OpenAI's form."""

import json
from contextlib import suppress
from typing import Any

from draftset.prompts import literals
from draftset.prompts.aliases import ARGUMENTS, COLUMNS, PARAMETERS
from draftset.prompts.schemas import parameters_schema
from draftset.prompts.skips import Skip, quoted
from draftset.records import Tool

_LISTS = {*COLUMNS["tools"], *COLUMNS["other_tools"]} - {"function"}
_DESCRIBING = {"description", *PARAMETERS} - {"arguments"}
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str, skipkeys=True)


def declarations(value: Any) -> list[Tool]:
    """From a list or its text, of wrapped or bare functions. Of one name, the first stands."""
    tools: dict[str, Tool] = {}
    try:
        for entry in _declared(value):
            tool = _declaration(entry)
            tools.setdefault(tool["function"]["name"], tool)
    except ValueError:
        raise Skip("bad_tools", f"the tools are not JSON: {quoted(value)}") from None
    return list(tools.values())


def if_declarations(value: Any) -> list[Tool]:
    """For a place that may as well hold something else, such as a list of tools' names."""
    with suppress(Skip, ValueError):
        functions = [_function(entry) or {} for entry in _declared(value)] if value else []
        if any(not function.keys().isdisjoint(_DESCRIBING) for function in functions):
            return declarations(functions)
    return []


def drop_padding(call: dict[str, Any], known: list[Tool]) -> None:
    """Rows that were once in Arrow have, as null, each argument that any other call has."""
    function = call["function"]
    for tool in (each["function"] for each in known):
        if tool["name"] == function["name"] and "properties" in tool["parameters"]:
            arguments, own = json.loads(function["arguments"]), tool["parameters"]["properties"]
            kept = {key: v for key, v in arguments.items() if v is not None or key in own}
            function["arguments"] = _ENCODER.encode(kept)


def calls(value: Any) -> list[dict[str, Any]]:
    """Each keeps the source's id, or has an empty one."""
    try:
        return [_call(entry) for entry in _entries(value)]
    except ValueError:
        written = value[0] if isinstance(value, list) and len(value) == 1 else value
        raise Skip("bad_tool_call", f"a recorded call is not JSON: {quoted(written)}") from None


def _declared(value: Any) -> list[Any]:
    """An object with no name may hold the list, as Gemini's `functionDeclarations` does."""
    declared = []
    for entry in _entries(value):
        is_holder = isinstance(entry, dict) and not _function(entry)
        lists = is_holder and [entry[key] for key in entry if str(key).lower() in _LISTS]
        declared += [inner for each in lists for inner in _entries(each)] if lists else [entry]
    return declared


def _first(function: dict[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if value := function.get(key):
            return value
    return None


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
    parameters = _first(function, PARAMETERS)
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
    written = _first(function, ARGUMENTS) or {}
    arguments = literals.parse(written) if isinstance(written, str) else written
    if not isinstance(arguments, dict):
        raise Skip("bad_tool_call", f"a call's arguments are not an object: {quoted(written)}")
    return {
        "id": literals.as_text(entry.get("call_id") or entry.get("id")),
        "type": "function",
        "function": {"name": function["name"], "arguments": _ENCODER.encode(arguments)},
    }
