"""What a conversation shows the model. Its digest is part of stored keys: it can never change."""

import json
from typing import Any

from draftset.digest import canonical
from draftset.records import Message, Tool


def shown_messages(messages: list[Message], recorded_history: bool) -> list[list[Any]]:
    """One list for each message that the model is given:

    ["system" | "user", content]
    ["tool", name of the tool, content]
    ["assistant", content, reasoning, [[name, arguments], ...]]

    An assistant message counts if it stands before the first user message and is not empty. Any
    other counts only as recorded history, with a user or tool message after it.
    """
    shown: list[list[Any]] = []
    answers: list[Message] = []
    tool_names: dict[str, str] = {}
    is_opening = True
    for message in messages:
        role = message["role"]
        if role == "assistant":
            for call in message.get("tool_calls", ()):
                tool_names[call["id"]] = call["function"]["name"]
            if recorded_history or (is_opening and is_context(message)):
                answers.append(message)
            continue
        is_opening = is_opening and role != "user"
        if answers and role != "system":
            shown += map(_shown_answer, answers)
            answers = []
        if role == "tool":
            shown.append([role, tool_names[message["tool_call_id"]], message["content"]])
        else:
            shown.append([role, message["content"]])
    return shown


def is_context(opening: Message) -> bool:
    """Whether a message before the first question has anything to show."""
    return opening["role"] != "assistant" or bool(opening["content"]) or "tool_calls" in opening


def shown_text(messages: list[Message], tools: list[Tool], recorded_history: bool) -> bytes:
    """As JSON. A conversation's digest is the hash of this."""
    return canonical(tools, shown_messages(messages, recorded_history))


def _shown_answer(message: Message) -> list[Any]:
    functions = [call["function"] for call in message.get("tool_calls", ())]
    calls = [[function["name"], json.loads(function["arguments"])] for function in functions]
    return ["assistant", message["content"], message.get("reasoning_content", ""), calls]
