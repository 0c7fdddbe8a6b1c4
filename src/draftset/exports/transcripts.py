"""The two formats that hold text, for people. Each function returns its lines by dataset."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec

from draftset.digest import digest
from draftset.errors import InputError
from draftset.exports.card import CARD
from draftset.exports.destination import Staging
from draftset.ledger.turns import assistant_message
from draftset.recorded.prepare import IN_IDS
from draftset.records import Attempt, Message
from draftset.release.reader import Release


def write_messages(release: Release, datasets: Sequence[str], files: Staging) -> Counter[str]:
    """One line a conversation, in OpenAI's form, with `reasoning_content` in the model's turns."""
    _require_messages(release, datasets)
    lines = Counter[str]()
    with files.file("messages.jsonl").open("wb") as file:
        for dataset in datasets:
            for attempt in release.attempts(dataset, last_only=True):
                file.write(msgspec.json.encode(_conversation(dataset, attempt)) + b"\n")
                lines[dataset] += 1
    return lines


def write_raw(release: Release, datasets: Sequence[str], files: Staging) -> Counter[str]:
    """One line a reply, in the form that `draftset import` reads."""
    _require_messages(release, datasets)
    lines = Counter[str]()
    for dataset in datasets:
        with files.file(f"{folder_name(dataset)}/raw_responses.jsonl").open("wb") as file:
            for attempt in release.attempts(dataset):
                file.write(msgspec.json.encode(_response(attempt)) + b"\n")
                lines[dataset] += 1
    return lines


def folder_name(dataset: str) -> str:
    """The dataset's name where that is a plain file name, else its letters and a hash."""
    if re.fullmatch(r"\w[\w.-]{,60}", dataset) and dataset != CARD:
        return dataset
    return "-".join([*re.findall(r"\w+", dataset[:50]), digest(dataset)[:8]])


def _require_messages(release: Release, datasets: Sequence[str]) -> None:
    for name in datasets:
        if release.manifest.datasets[name].source.get("replies") == IN_IDS:
            raise InputError(
                f"{name} was recorded as token ids, so its messages are not known.\n"
                "  Export it in a trainer's format, or leave it out with --exclude."
            )


def _conversation(dataset: str, attempt: Attempt) -> dict[str, Any]:
    return {
        "dataset": dataset,
        "sample_id": attempt.sample_id,
        "sample": attempt.sample,
        "messages": [*attempt.call.messages, _answer(attempt)],
        "tools": attempt.call.tools,
        "finish_reason": attempt.reply.finish_reason,
    } | ({"variant": attempt.variant} if attempt.variant else {})


def _response(attempt: Attempt) -> dict[str, Any]:
    reply = attempt.reply
    response = {
        "sample_id": attempt.sample_id,
        "messages": attempt.call.messages,
        "reasoning": reply.view.reasoning,
        "content": reply.view.content,
        "finish_reason": reply.finish_reason,
        "usage": {
            "prompt_tokens": len(reply.prompt_ids),
            "completion_tokens": len(reply.output_ids),
            "total_tokens": len(reply.prompt_ids) + len(reply.output_ids),
        },
    }
    # Those six keys have no place for tools, and a call would look like an empty answer.
    about_tools = {"tools": attempt.call.tools, "tool_calls": _answer(attempt).get("tool_calls")}
    return response | {key: value for key, value in about_tools.items() if value}


def _answer(attempt: Attempt) -> Message:
    earlier = sum(len(message.get("tool_calls", ())) for message in attempt.call.messages)
    return assistant_message(attempt, "call_{index}", earlier)
