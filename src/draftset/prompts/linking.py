"""Recorded answers and tool results, and tying each result to its call."""

from collections import defaultdict, deque
from contextlib import suppress
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

from draftset.prompts import literals
from draftset.prompts.literals import as_text
from draftset.prompts.skips import Skip, quoted
from draftset.records import Message

_PARTS_IN_ORDER = "reasoning_content", "content", "tool_calls"


class Spliced(dict[str, Any]):
    """Neighbouring answers that no model wrote as one reply. They will do only as history."""


def answer_message(content: str, reasoning: str, calls: list[dict[str, Any]]) -> Message:
    message: Message = {"role": "assistant", "content": content}
    if reasoning:
        message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = calls
    return message


def result_message(content: str, call_id: Any = None, name: Any = None) -> Message:
    return {"role": "tool", "id": as_text(call_id), "name": as_text(name), "content": content}


def unwrapped(text: str, call_id: str | None = None) -> Message | None:
    """A result written as {"name": ..., "content": ...}, perhaps with a `tool_call_id`."""
    if "name" not in text:
        return None
    with suppress(ValueError):
        match literals.parse(text):
            case {"name": str(name), "content": data, **rest} if rest.keys() <= {"tool_call_id"}:
                return result_message(as_text(data), rest.get("tool_call_id", call_id), name)
    return None


def link(messages: list[Message]) -> list[Message]:
    """Makes one turn of neighbouring answers, and ties each result to one call of that turn."""
    if not _needs_linking(messages):
        return messages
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


def _needs_linking(messages: list[Message]) -> bool:
    before = ""
    for message in messages:
        role = message["role"]
        if role == "tool" or role == before == "assistant" or "tool_calls" in message:
            return True
        before = role
    return False


def _one_turn(answers: list[Message]) -> Message:
    if len(answers) == 1:
        return answers[0]
    content, reasoning = (
        "\n\n".join(answer[key] for answer in answers if answer.get(key))
        for key in ("content", "reasoning_content")
    )
    calls = [call for answer in answers for call in answer.get("tool_calls", [])]
    joined = answer_message(content, reasoning, calls)
    return joined if _are_one_reply(answers) else Spliced(joined)


def _are_one_reply(answers: list[Message]) -> bool:
    """Some sources give a reply in pieces: one thought, then one text, then each of its calls."""
    parts = [part for answer in answers for part in _PARTS_IN_ORDER if answer.get(part)]
    return all(
        _PARTS_IN_ORDER.index(a) < _PARTS_IN_ORDER.index(b) or a == b == "tool_calls"
        for a, b in pairwise(parts)
    )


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
    results = _one_per_call(results, [call["function"]["name"] for _, call in waiting])
    if len(waiting) == len(results) == 1 and not (results[0]["id"] or results[0]["name"]):
        return [_answering(waiting[0][1]["id"], results[0])]
    open_calls: dict[tuple[str, str], deque[str]] = defaultdict(deque)
    for written_id, call in waiting:
        for key in ("id", written_id), ("name", call["function"]["name"]), ("name", ""):
            open_calls[key].append(call["id"])
    calls_have_ids = any(written_id for written_id, _ in waiting)
    answers: dict[str, Message] = {}
    for result in results:
        by = "id" if result["id"] and calls_have_ids else "name"
        queue = open_calls[by, result[by]]
        while queue and queue[0] in answers:
            queue.popleft()
        if not queue:
            raise Skip("bad_tool_result", f"a result answers no call: {quoted(result['content'])}")
        answers[queue[0]] = _answering(queue[0], result)
    return list(answers.values())


def _answering(call_id: str, result: Message) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": result["content"]}


def _one_per_call(results: list[Message], calls: list[str]) -> list[Message]:
    """Some sources answer parallel calls with a single message that lists the results."""
    is_bare = len(results) == 1 and not (results[0]["id"] or results[0]["name"])
    if is_bare and (len(calls) != 1 or "name" in results[0]["content"]):
        with suppress(ValueError):
            texts = list(map(as_text, literals.parse_several(results[0]["content"])))
            named = [result for text in texts if (result := unwrapped(text))]
            if len(texts) == len(calls):
                if sorted(result["name"] for result in named) == sorted(calls):
                    return named
                if len(calls) > 1:
                    return list(map(result_message, texts))
    return results
