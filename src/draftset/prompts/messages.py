"""A source's messages, in any dialect, as the messages of a Conversation."""

from collections import defaultdict, deque
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeAlias

from draftset.prompts import literals, tags, tools
from draftset.prompts.literals import as_text
from draftset.prompts.skips import Skip, quoted
from draftset.records import Message, Tool

_Parts: TypeAlias = dict[str, list[Any]]

_ROLES = {
    spelling: role
    for role, spellings in {
        "system": "system developer",
        "user": "user human prompter",
        "assistant": "assistant gpt ai chatgpt bing bard model bot",
        "call": "function_call tool_call",
        "tool": "tool function observation ipython function_response function_call_output",
    }.items()
    for spelling in spellings.split()
}
_TEXT_KEYS = ("content", "value", "text", "system_prompt", "output", "parts")
_MEDIA = ("image", "video", "audio", "file", "document")


def standardise(written: list[Any], declared: Any) -> tuple[list[Message], list[Tool]]:
    messages = [message for entry in written for message in _read(entry)]
    known = tools.declarations(declared) if declared else []
    for message in messages:
        if message["role"] == "system":
            message["content"], in_text = tags.split_tools(message["content"])
            known = known or in_text
    if known:
        messages = [lifted for message in messages for lifted in _lift_tags(message)]
    messages = [m for m in messages if m["role"] != "system" or m["content"].strip()]
    _check_prompts(messages)
    return (_link(messages) if len(messages) > 1 else messages), known


def _check_prompts(messages: list[Message]) -> None:
    prompts = [message["content"] for message in messages if message["role"] == "user"]
    if not prompts:
        raise Skip("no_prompt", "there is no user message")
    if not all(map(str.strip, prompts)):
        raise Skip("no_prompt", "a user message is empty")


def _read(entry: Any) -> list[Message]:
    if not isinstance(entry, dict):
        raise Skip("malformed", f"a message is not an object: {quoted(entry)}")
    speaker = entry.get("role") or entry.get("from") or entry.get("type")
    if speaker is None:
        entry = {str(key).strip().lower(): value for key, value in entry.items()}
        speaker = entry.get("role") or entry.get("from")
    if speaker is None:
        raise Skip("unknown_role", f"a message has no `role` or `from`: {quoted(entry)}")
    role = _ROLES.get(str(speaker).strip().lower().replace("-", "_"))
    if role is None:
        raise Skip("unknown_role", f"{quoted(speaker)} is not system, user, assistant or tool")
    content = _content(entry)
    if role == "call":
        return [_assistant("", "", tools.calls(content or entry))]
    if role == "tool":
        answers = entry.get("tool_call_id") or entry.get("call_id")
        return [_result(_result_text(content), answers, entry.get("name"))]
    parts: _Parts = {"text": [content]} if isinstance(content, str) else _sort_parts(content)
    text = "\n".join(parts["text"])
    if role == "assistant":
        return [_read_answer(entry, text, parts)]
    results = parts.get("results", [])
    return results if results and not text else [*results, {"role": role, "content": text}]


def _content(entry: dict[str, Any]) -> Any:
    for key in _TEXT_KEYS:
        if (content := entry.get(key)) not in (None, ""):
            return content
    return ""


def _read_answer(entry: dict[str, Any], text: str, parts: _Parts) -> Message:
    in_text, text = tags.split_reasoning(text)
    beside = as_text(entry.get("reasoning_content") or entry.get("reasoning"))
    reasoning = beside or "\n".join(parts.get("reasoning", [])) or in_text
    written = entry.get("tool_calls") or entry.get("function_call") or parts.get("calls")
    return _assistant(text, reasoning, tools.calls(written) if written else [])


def _sort_parts(content: Any) -> _Parts:
    parts: _Parts = {"text": [], "reasoning": [], "calls": [], "results": []}
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            parts["text"].append(as_text(part))
            continue
        kind = str(part.get("type") or ("text" if "text" in part else ", ".join(map(str, part))))
        value = next((part[k] for k in ("text", "value", "thinking", "content") if part.get(k)), "")
        if any(medium in kind for medium in _MEDIA):
            raise Skip("image", f"a message holds {quoted(kind)}, and only text is supported")
        if kind in ("text", "input_text", "output_text"):
            parts["text"].append(as_text(value))
        elif kind in ("reasoning", "thinking"):
            parts["reasoning"].append(as_text(value))
        elif kind in ("tool_call", "tool_use"):
            parts["calls"].append(value or part)
        elif kind == "tool_result":
            parts["results"].append(_result(_result_text(value), part.get("tool_use_id")))
        else:
            raise Skip("malformed", f"a message holds a part of unknown type {quoted(kind)}")
    return parts


def _result_text(content: Any) -> str:
    """A result is content parts, or else data of any form."""
    if isinstance(content, list) and content and all(map(_is_part, content)):
        return "\n".join(_sort_parts(content)["text"])
    return as_text(content)


def _is_part(value: Any) -> bool:
    kinds = ("text", "input_text", "output_text", "image", "image_url", "input_image")
    return isinstance(value, dict) and value.get("type") in kinds


def _assistant(content: str, reasoning: str, calls: list[dict[str, Any]]) -> Message:
    message: Message = {"role": "assistant", "content": content}
    if reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = calls
    return message


def _result(content: str, call_id: Any = None, name: Any = None) -> Message:
    return {"role": "tool", "id": as_text(call_id), "name": as_text(name), "content": content}


def _lift_tags(message: Message) -> list[Message]:
    role, content = message["role"], message["content"]
    if role == "assistant" and "<tool_call>" in content and "tool_calls" not in message:
        content, calls = tags.split_tagged(content, "tool_call")
        return [_assistant(content, message.get("reasoning_content", ""), tools.calls(calls))]
    if role in ("tool", "user") and content.lstrip().startswith("<tool_response>"):
        outside, results = tags.split_tagged(content, "tool_response")
        if not outside:
            call_id = message.get("id") if len(results) == 1 else None
            return [_unwrapped(text, call_id) or _result(text, call_id) for text in results]
    return [message]


def _unwrapped(text: str, call_id: str | None = None) -> Message | None:
    """A result written as {"name": ..., "content": ...}, perhaps with a `tool_call_id`."""
    with suppress(ValueError):
        match literals.parse(text):
            case {"name": str(name), "content": data, **rest} if rest.keys() <= {"tool_call_id"}:
                return _result(as_text(data), rest.get("tool_call_id", call_id), name)
    return None


def _link(messages: list[Message]) -> list[Message]:
    """Makes one turn of neighbouring answers, and ties each result to one call of that turn."""
    linked: list[Message] = []
    waiting: list[tuple[str, dict[str, Any]]] = []
    used_ids: set[str] = set()
    for role, group in groupby(messages, itemgetter("role")):
        run = list(group)
        if role == "assistant":
            linked.append(_one_turn(run))
            calls = linked[-1].get("tool_calls", [])
            waiting = [(_give_unique_id(call, used_ids), call) for call in calls]
        else:
            linked += _answer(waiting, run) if role == "tool" else run
            waiting = []
    return linked


def _one_turn(answers: list[Message]) -> Message:
    if len(answers) == 1:
        return answers[0]
    content, reasoning = (
        "\n\n".join(answer[key] for answer in answers if answer.get(key))
        for key in ("content", "reasoning_content")
    )
    calls = [call for answer in answers for call in answer.get("tool_calls", [])]
    return _assistant(content, reasoning, calls)


def _give_unique_id(call: dict[str, Any], used_ids: set[str]) -> str:
    """Returns the id that the source gave."""
    written: str = call["id"]
    if not written or written in used_ids:
        call["id"] = f"call_{len(used_ids)}"
        while call["id"] in used_ids:
            call["id"] += "_"
    used_ids.add(call["id"])
    return written


def _answer(waiting: list[tuple[str, dict[str, Any]]], results: list[Message]) -> list[Message]:
    """A result goes to the first open call with its id, else with its tool's name, else to any."""
    open_calls: dict[tuple[str, str], deque[str]] = defaultdict(deque)
    for written_id, call in waiting:
        for key in ("id", written_id), ("name", call["function"]["name"]), ("name", ""):
            open_calls[key].append(call["id"])
    calls_have_ids = any(written_id for written_id, _ in waiting)
    answers: dict[str, Message] = {}
    for result in _one_per_call(results, [call["function"]["name"] for _, call in waiting]):
        by = "id" if result["id"] and calls_have_ids else "name"
        queue = open_calls[by, result[by]]
        while queue and queue[0] in answers:
            queue.popleft()
        if not queue:
            raise Skip("bad_tool_result", f"a result answers no call: {quoted(result['content'])}")
        answers[queue[0]] = {"role": "tool", "tool_call_id": queue[0], "content": result["content"]}
    return list(answers.values())


def _one_per_call(results: list[Message], calls: list[str]) -> list[Message]:
    """Some sources answer parallel calls with a single message that lists the results."""
    if len(results) == 1 and not (results[0]["id"] or results[0]["name"]):
        with suppress(ValueError):
            texts = list(map(as_text, literals.parse_several(results[0]["content"])))
            unwrapped = [result for text in texts if (result := _unwrapped(text))]
            if len(texts) == len(calls):
                if sorted(result["name"] for result in unwrapped) == sorted(calls):
                    return unwrapped
                if len(calls) > 1:
                    return list(map(_result, texts))
    return results
