"""Tools, calls, results and reasoning that a source writes in tags, as Hermes and Qwen do.

system:    ... <tools>[{"name": "f", ...}]</tools> For each function call ... </tool_call>
assistant: <think>...</think> <tool_call>{"name": "f", "arguments": {...}}</tool_call>
tool:      <tool_response>{"name": "f", "content": ...}</tool_response>
"""

import re
from contextlib import suppress

from draftset.prompts.skips import Skip
from draftset.prompts.tools import declarations
from draftset.records import Tool

_LEAD_IN = re.compile(
    r"You are a function calling AI model|# Tools\n|You are provided with function signatures"
)
_KIMI_TAGS = "<|im_system|>tool_declare<|im_middle|>", "<|im_end|>"
_CALL_FORMAT = re.compile(r"Use the following pydantic model|For each function call")


def split_tools(system: str) -> tuple[str, list[Tool]]:
    """The system prompt without the tools and the call format, which our template writes anew."""
    opening, closing = _KIMI_TAGS if _KIMI_TAGS[0] in system else ("<tools>", "</tools>")
    before, opened, rest = system.rpartition(opening)
    declared, closed, after = rest.partition(closing)
    tools: list[Tool] = []
    if opened and closed:
        with suppress(Skip):  # then it is prose that happens to use the tag
            tools = declarations(declared)
    if not tools:
        return system, []
    if lead_in := _LEAD_IN.search(before):
        before = before[: lead_in.start()]
    if call_format := _CALL_FORMAT.search(after):
        _, ended, tail = after[call_format.start() :].rpartition("</tool_call>")
        after = after[: call_format.start()] + tail if ended else after
    return "\n\n".join(part.strip() for part in (before, after) if part.strip()), tools


def opens_thought(text: str) -> bool:
    return text.lstrip().startswith("<think>")


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning and the rest."""
    if opens_thought(text) and "</think>" in text:
        reasoning, _, rest = text.lstrip().removeprefix("<think>").partition("</think>")
        return reasoning.strip(), rest.lstrip()
    return "", text


def split_tagged(text: str, tag: str) -> tuple[str, list[str]]:
    """The text outside the tags, and the text inside each pair."""
    first, *pieces = text.split(f"<{tag}>")
    pairs = [piece.partition(f"</{tag}>") for piece in pieces]
    outside = first + "".join(after for _, _, after in pairs)
    # Some Hermes rows have a backslash and an n where the line break should be.
    inside = [body.strip().removeprefix("\\n").removesuffix("\\n") for body, _, _ in pairs]
    return outside.strip(), inside
