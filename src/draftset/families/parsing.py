"""A reply's raw text, split into reasoning, content and tool calls.

What does not parse stays in the text with its markers, where the gates will find it.
"""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from draftset.families.family import Family
from draftset.records import Tool, ToolCall, View


def parse_reply(family: Family, text: str, tools: list[Tool], *, mid_thought: bool) -> View:
    """`mid_thought` says that the prompt has already opened the reasoning."""
    reasoning, answer = _split_reasoning(family, text, mid_thought)
    content, tool_calls = _split_tool_calls(family, answer, tools)
    return View(reasoning.strip(), content.strip(), tool_calls)


def _split_reasoning(family: Family, text: str, mid_thought: bool) -> tuple[str, str]:
    opens = bool(family.think_open) and text.lstrip().startswith(family.think_open)
    if not family.think_close or not (mid_thought or opens):
        return "", text
    if not mid_thought:
        text = text.lstrip().removeprefix(family.think_open)
    reasoning, _, answer = text.partition(family.think_close)
    return reasoning, answer


def _split_tool_calls(
    family: Family, answer: str, tools: list[Tool]
) -> tuple[str, tuple[ToolCall, ...]]:
    if not family.tool_call_pattern:
        return answer, ()
    content, marker, rest = answer.partition(family.tool_markers[0])
    section = marker + rest
    pattern = re.compile(family.tool_call_pattern, re.DOTALL)
    calls = tuple(_tool_call(family, match, tools) for match in pattern.finditer(section))
    leftover = pattern.sub("", section)
    for wrapper in family.tool_markers[:2]:
        if wrapper not in family.tool_call_pattern.replace("\\", ""):  # not each call's own
            leftover = leftover.replace(wrapper, "", 1)
    if not calls or any(marker in leftover for marker in family.tool_markers):
        return answer, ()
    return content + leftover, calls


def _tool_call(family: Family, match: re.Match[str], tools: list[Tool]) -> ToolCall:
    name, arguments = match["name"].strip(), match["arguments"].strip()
    if not family.argument_pattern:
        return ToolCall(name, arguments)
    pattern = re.compile(family.argument_pattern, re.DOTALL)
    if pattern.sub("", arguments).strip():
        return ToolCall(name, arguments)  # not JSON, so no argument is lost unnoticed
    declared: Tool = next((t["function"] for t in tools if t["function"]["name"] == name), {})
    properties = (declared.get("parameters") or {}).get("properties", {})
    texts = {found["key"].strip(): found["value"] for found in pattern.finditer(arguments)}
    pairs = (f"{_quoted(key)}: {_as_json(texts[key], properties.get(key))}" for key in texts)
    return ToolCall(name, "{" + ", ".join(pairs) + "}")


def _as_json(text: str, schema: Any) -> str:
    """XML-style arguments are all text, so only the schema can tell 42 from "42"."""
    kind = schema.get("type") if isinstance(schema, dict) else None
    if kind != "string":
        # Qwen3.5's template writes True, so its models do.
        value = text.strip().lower() if kind == "boolean" else text.strip()
        with suppress(msgspec.DecodeError, RecursionError):
            msgspec.json.decode(value)
            return value
    return _quoted(text)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
