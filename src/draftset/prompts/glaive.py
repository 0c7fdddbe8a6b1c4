"""Glaive's function-calling transcripts, which hold a whole conversation as text.

system: SYSTEM: You are a helpful assistant with access to the following functions. Use them
        if required - {"name": "f", ...} {"name": "g", ...}
chat:   USER: ...  ASSISTANT: <functioncall> {"name": "f", "arguments": '{"x": 1}'}
        <|endoftext|>  FUNCTION RESPONSE: ...
"""

import re
from typing import Any

from draftset.prompts.skips import Skip, quoted

_SPEAKER = re.compile(r"\n\n(USER|ASSISTANT|FUNCTION RESPONSE): ?")
_ROLES = {"USER": "user", "ASSISTANT": "assistant", "FUNCTION RESPONSE": "tool"}
_TOOLS_FOLLOW = " with access to the following functions. Use them if required -"
_QUOTED_ARGUMENTS = re.compile(r"""("arguments":\s*)'(.*)'\s*\}\Z""", re.DOTALL)


def split_system(text: str) -> tuple[str, str]:
    """The system prompt proper, and the text of the declarations."""
    prompt, found, tools = text.removeprefix("SYSTEM:").strip().partition(_TOOLS_FOLLOW)
    return (f"{prompt}." if found else prompt), tools


def split_chat(text: str) -> list[dict[str, Any]]:
    before, *pieces = _SPEAKER.split(f"\n\n{text.strip()}")
    if before:
        raise Skip("malformed", f"the chat does not start with `USER:`: {quoted(before.strip())}")
    return [_message(*turn) for turn in zip(pieces[::2], pieces[1::2], strict=True)]


def _message(speaker: str, text: str) -> dict[str, Any]:
    text = text.strip()
    if speaker != "ASSISTANT":
        return {"role": _ROLES[speaker], "content": text}
    content, *calls = text.removesuffix("<|endoftext|>").split("<functioncall>")
    return {
        "role": "assistant",
        "content": content.strip(),
        "tool_calls": [_unquoted(call.strip()) for call in calls],
    }


def _unquoted(call: str) -> str:
    """The arguments stand in single quotes, whether or not they hold an apostrophe."""
    found = _QUOTED_ARGUMENTS.match(call, max(call.find('"arguments"'), 0))
    if not found:
        return call
    return call[: found.end(1)] + found[2].replace("\\'", "'") + "}"
