"""A reply's raw text, split into reasoning, content and tool calls.

What does not parse stays in the text with its markers, where the gates will find it.
"""

import re

from draftset.families.arguments import arguments_as_json, is_json
from draftset.families.family import Family
from draftset.records import Tool, ToolCall, View


def parse_reply(family: Family, text: str, tools: list[Tool], *, mid_thought: bool) -> View:
    """`mid_thought` says that the prompt has already opened the reasoning."""
    reasoning, answer = _split_reasoning(family, text, mid_thought)
    for marker in family.answer_frame:
        answer = answer.replace(marker, "", 1)
    content, tool_calls = _split_tool_calls(family, answer, tools)
    return View(reasoning.strip(), content.strip(), tool_calls)


def has_any(markers: list[str], text: str) -> bool:
    """One character is found many times as fast as a word, and much text lacks a marker's first."""
    return any(each[:1] in text and each in text for each in markers)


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
    if not family.tool_call_pattern or not has_any(family.tool_markers[:1], answer):
        return answer, ()
    content, marker, rest = answer.partition(family.tool_markers[0])
    section = marker + rest
    pattern = re.compile(family.tool_call_pattern, re.DOTALL)
    matches = list(pattern.finditer(section))
    calls = tuple(_tool_call(family, match, tools) for match in matches)
    leftover = pattern.sub("", section)
    for wrapper in family.tool_markers[:2]:
        if wrapper not in family.tool_call_pattern.replace("\\", ""):  # not each call's own
            leftover = leftover.replace(wrapper, "", 1)
    is_whole = bool(calls) and not _is_cut(matches[-1], calls[-1])
    if not is_whole or has_any(family.tool_markers, leftover):
        return answer, ()
    return content + leftover, calls


def _is_cut(match: re.Match[str], call: ToolCall) -> bool:
    """Mistral's calls have no closing marker, so only their JSON shows that they are whole."""
    return match.end("arguments") == len(match.string) and not is_json(call.arguments)


def _tool_call(family: Family, match: re.Match[str], tools: list[Tool]) -> ToolCall:
    name, arguments = match["name"].strip(), (match["arguments"] or "").strip()
    declared: Tool = next((t["function"] for t in tools if t["function"]["name"] == name), {})
    return ToolCall(name, arguments_as_json(family, arguments, declared.get("parameters")))
