"""A source's messages, in any dialect, as the messages of a Conversation."""

from itertools import cycle
from typing import Any, TypeAlias

from draftset.prompts import pythonic, tags, tools
from draftset.prompts.aliases import EXCHANGE_KEYS, MESSAGE_TEXT, PARTS, ROLES
from draftset.prompts.linking import answer_message, link, result_message, unwrapped
from draftset.prompts.literals import as_text
from draftset.prompts.skips import Skip, quoted
from draftset.records import Message, Tool

_Parts: TypeAlias = dict[str, list[Any]]

# It stands between the questions of a list of turns, each of which gets an answer of its own.
NEXT_TURN: Message = {"role": "next turn"}

_NO_PARTS: _Parts = {"text": [], "reasoning": [], "calls": [], "results": []}
_MEDIA = ("image", "video", "audio", "file", "document")
_SPEED_BENCH_PLACEHOLDER = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE"


def standardise(
    written: list[Any], declared: Any, recorded_history: bool
) -> tuple[list[Message], list[Tool]]:
    if not declared and _is_plain_chat(written):
        _check_prompts(written)
        return [{"role": each["role"], "content": each["content"]} for each in written], []
    messages: list[Message] = []
    for entry in written:
        messages += [entry] if entry is NEXT_TURN else _read(entry)
    roles = [message["role"] for message in messages]
    known = tools.declarations(declared) if declared else _declared_on_a_message(written)
    if "system" in roles:
        messages, in_text = _without_declarations(messages)
        known = known or in_text
    if known:
        messages = [lifted for message in messages for lifted in _lift_tags(message, known)]
    if "tool" in roles and not any("tool_calls" in message for message in messages):
        known = pythonic.lift(messages, known)
    _check_prompts(messages)
    if not recorded_history:
        messages = _as_requests(messages)
    return link([message for message in messages if message is not NEXT_TURN]), known


def content_of(entry: Any) -> Any:
    for key in MESSAGE_TEXT if isinstance(entry, dict) else ():
        if (content := entry.get(key)) not in (None, ""):
            return content
    return ""


def are_parts(value: Any) -> bool:
    """Blocks of one message's content, rather than messages or data."""
    return isinstance(value, list) and bool(value) and all(map(_is_block, value))


def _is_plain_chat(written: list[Any]) -> bool:
    """Questions and answers by turns, with nothing to convert. Most rows are, so it saves time."""
    for entry, role in zip(written, cycle(("user", "assistant"))):
        if type(entry) is not dict or len(entry) != 2 or entry.get("role") != role:
            return False
        if type(content := entry.get("content")) is not str:
            return False
        if role == "assistant" and tags.opens_thought(content):
            return False
    return True


def _is_block(value: Any) -> bool:
    if not isinstance(value, dict) or "role" in value:
        return False
    return _is_part(value) or value.keys() == {"text"}


def _declared_on_a_message(written: list[Any]) -> list[Tool]:
    for entry in written[:2]:
        if declared := entry.get("functions") or entry.get("tools"):
            return tools.if_declarations(declared)
    return []


def _without_declarations(messages: list[Message]) -> tuple[list[Message], list[Tool]]:
    known: list[Tool] = []
    for message in messages:
        if message["role"] == "system":
            message["content"], in_text = tags.split_tools(message["content"])
            known = known or in_text
    return [m for m in messages if m["role"] != "system" or m["content"].strip()], known


def _check_prompts(messages: list[Message]) -> None:
    prompts = [message["content"] for message in messages if message["role"] == "user"]
    if not prompts:
        raise Skip("no_prompt", "there is no user message")
    for prompt in prompts:
        if not prompt or prompt.isspace():
            raise Skip("no_prompt", "a user message is empty")
        if prompt.startswith(_SPEED_BENCH_PLACEHOLDER):
            raise Skip("placeholder", "SPEED-Bench's own script has yet to fill in this prompt")


def _as_requests(messages: list[Message]) -> list[Message]:
    """What stands between two answers is asked at once: its system messages, then one question.
    It is one message, since some templates insist that the user and the assistant alternate."""
    requests: list[Message] = []
    texts: list[str] = []
    for message in (*messages, NEXT_TURN):
        role = message["role"]
        if role == "user":
            texts.append(message["content"])
            continue
        if texts and role != "system":
            requests.append({"role": "user", "content": "\n\n".join(texts)})
            texts = []
        requests.append(message)
    return requests


def _read(entry: Any) -> list[Message]:
    if not isinstance(entry, dict):
        raise Skip("malformed", f"a message is not an object: {quoted(entry)}")
    speaker = entry.get("role") or entry.get("from") or entry.get("type")
    if speaker is None:
        entry = {str(key).strip().lower(): value for key, value in entry.items()}
        speaker = entry.get("role") or entry.get("from") or entry.get("speaker")
    if speaker is None:
        return _read_exchange(entry)
    speaker = str(speaker)
    role = ROLES.get(speaker) or ROLES.get(speaker.strip().lower().replace("-", "_"))
    if role is None:
        raise Skip("unknown_role", f"{quoted(speaker)} is not system, user, assistant or tool")
    content = entry.get("content") or content_of(entry)
    if role == "call":
        return [answer_message("", "", tools.calls(content or entry))]
    if role == "tool":
        answers = entry.get("tool_call_id") or entry.get("call_id")
        return [result_message(_result_text(content), answers, entry.get("name"))]
    if role == "reasoning":
        thought = "\n".join(_sort_parts(content or entry.get("summary") or [])["text"])
        return [answer_message("", thought, [])] if thought else []
    parts = _NO_PARTS if isinstance(content, str) else _sort_parts(content)
    text = content if isinstance(content, str) else "\n".join(parts["text"])
    if role == "assistant":
        return [_read_answer(entry, text, parts)]
    results = parts["results"]
    return results if results and not text else [*results, {"role": role, "content": text}]


def _read_exchange(entry: dict[str, Any]) -> list[Message]:
    """{"human": ..., "assistant": ...}, or one of Gemini's messages, whose role may be left out."""
    if "parts" in entry:
        return _read(entry | {"role": "user"})
    keys = [key for key in EXCHANGE_KEYS if entry.get(key) is not None]
    if not keys:
        raise Skip("unknown_role", f"a message has no `role` or `from`: {quoted(entry)}")
    sides = ({"role": EXCHANGE_KEYS[key], "content": entry[key]} for key in keys)
    return [message for side in sides for message in _read(side)]


def _read_answer(entry: dict[str, Any], text: str, parts: _Parts) -> Message:
    in_text, text = tags.split_reasoning(text)
    beside = entry.get("reasoning_content") or entry.get("reasoning")
    reasoning = (beside and as_text(beside)) or "\n".join(parts["reasoning"]) or in_text
    written = entry.get("tool_calls") or entry.get("function_call") or parts["calls"]
    return answer_message(text, reasoning, tools.calls(written) if written else [])


def _sort_parts(content: Any) -> _Parts:
    parts: _Parts = {name: [] for name in _NO_PARTS}
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            parts["text"].append(as_text(part))
            continue
        written = str(part.get("type") or _kind_by_keys(part))
        kind = PARTS.get(written)
        value = next((part[k] for k in ("text", "value", "thinking", "content") if part.get(k)), "")
        if kind == "media" or any(medium in written for medium in _MEDIA):
            raise Skip("image", f"a message holds {quoted(written)}, and only text is supported")
        if kind in ("text", "reasoning"):
            parts["reasoning" if part.get("thought") is True else kind].append(as_text(value))
        elif kind == "call":
            parts["calls"].append(value or part.get(written) or part)
        elif kind == "result":
            parts["results"].append(_result_part(part.get(written) or part, value))
        elif kind != "opaque":
            raise Skip("malformed", f"a message holds a part of unknown type {quoted(written)}")
    return parts


def _kind_by_keys(part: dict[str, Any]) -> str:
    """Gemini's parts have no `type`."""
    filled = (key for key, value in part.items() if value is not None and key in PARTS)
    return next(filled, "text" if "text" in part else ", ".join(map(str, part)))


def _result_part(part: Any, value: Any) -> Message:
    match part:
        case {"name": name, "response": data}:
            return result_message(as_text(data), part.get("id"), name)
        case dict():
            return result_message(_result_text(value), part.get("tool_use_id"))
    return result_message(as_text(part))


def _result_text(content: Any) -> str:
    """A result is content parts, or else data of any form."""
    if isinstance(content, list) and content and all(map(_is_part, content)):
        return "\n".join(_sort_parts(content)["text"])
    return as_text(content)


def _is_part(value: Any) -> bool:
    kinds = ("text", "input_text", "output_text", "image", "image_url", "input_image")
    return isinstance(value, dict) and value.get("type") in kinds


def _lift_tags(message: Message, known: list[Tool]) -> list[Message]:
    role, content = message["role"], message.get("content", "")
    if role == "assistant" and "<tool_call>" in content and "tool_calls" not in message:
        content, calls = tags.split_tagged(content, "tool_call")
        return [answer_message(content, message.get("reasoning_content", ""), tools.calls(calls))]
    if role in ("tool", "user") and content.lstrip().startswith("<tool_response>"):
        outside, results = tags.split_tagged(content, "tool_response")
        if not outside:
            call_id = message.get("id") if len(results) == 1 else None
            return [unwrapped(text, call_id) or result_message(text, call_id) for text in results]
    for call in message.get("tool_calls", ()):
        if ": null" in call["function"]["arguments"]:
            tools.drop_padding(call, known)
    return [message]
