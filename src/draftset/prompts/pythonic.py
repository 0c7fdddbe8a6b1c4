"""Tools that a system prompt lists in its prose, and calls written as Python, as ToolACE has them.

system:    ... Here are the functions: [{"name": "f", ...}] Put calls in the format [f(key=value)]
assistant: [f(city="Oslo"), g()]
"""

import re
from contextlib import suppress
from itertools import islice
from typing import Any

from draftset.prompts import literals, tools
from draftset.records import Message, Tool

_LIST_OF_OBJECTS = re.compile(r"\[\s*\{")
_MOST_TRIES = 10
_SENTENCE = re.compile(r"(?:[^.\n]|\.(?=\S))*(?:\.+|\n|\Z)\s*")
_CALL_FORMAT = re.compile(r"\[\w+\(|JSON|function call|other text|:\s*\Z")


def lift(messages: list[Message], known: list[Tool]) -> list[Tool]:
    """For a conversation whose results follow no call. Changes `messages`, and gives the tools."""
    if not known and messages[0]["role"] == "system":
        messages[0]["content"], known = _split_tools(messages[0]["content"])
        if not messages[0]["content"]:
            del messages[0]
    names = [tool["function"]["name"] for tool in known]
    for message in messages:
        if message["role"] == "assistant" and (calls := _calls(message["content"], names)):
            message |= {"content": "", "tool_calls": tools.calls(calls)}
    return known


def _split_tools(system: str) -> tuple[str, list[Tool]]:
    """Without the list and the call format, which the model's own template writes anew."""
    for start in islice(_LIST_OF_OBJECTS.finditer(system), _MOST_TRIES):
        with suppress(ValueError):
            value, end = literals.parse_at(system, start.start())
            if known := tools.if_declarations(value):
                around = system[: start.start()], system[end:].lstrip(". ")
                sentences = (each for part in around for each in _SENTENCE.findall(part))
                return "".join(s for s in sentences if not _CALL_FORMAT.search(s)).strip(), known
    return system, []


def _calls(text: str, names: list[str]) -> list[dict[str, Any]]:
    """A tool's name may hold spaces, so the calls are found by the names."""
    text = text.strip()
    if not (names and text.startswith("[") and text.endswith(")]")):
        return []
    opening = rf"(?:\A\[|(?<=\)),)\s*({'|'.join(map(re.escape, names))})\("
    starts = list(re.finditer(opening, text))
    if not starts or starts[0].start():
        return []
    ends = [*(start.start() for start in starts[1:]), len(text) - 1]
    with suppress(ValueError):
        return [
            {"name": start[1], "arguments": literals.parse_keywords(text[start.end() : end - 1])}
            for start, end in zip(starts, ends, strict=True)
        ]
    return []
