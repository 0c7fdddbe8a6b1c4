"""The turns of a conversation: when the model is called, and with which messages."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Protocol

from draftset.families.family import Family
from draftset.prompts.shown import is_context
from draftset.recipe.dataset import DatasetSettings
from draftset.records import Attempt, Conversation, Message


class Turns(Protocol):
    turn: int
    chained: bool  # whether a call's history holds the model's earlier replies

    def advance(self, called: Sequence[str], cut: bool) -> bool:
        """Move past a kept reply that called these tools. False when the conversation is over."""

    def messages(self, previous: Attempt | None, family: Family) -> list[Message]: ...

    def restarted(self) -> "Turns": ...


def turns_of(conversation: Conversation, settings: DatasetSettings) -> list[Turns]:
    """One for each run of calls that needs no other's replies."""
    if conversation.recorded:
        return [RecordedCalls(len(conversation.recorded))]
    source = conversation.messages
    if settings.history != "recorded" and not conversation.asked:
        return [RegeneratedTurns(source, settings.max_turns)]
    points, asked = answer_points(source), conversation.asked
    if asked:
        points[:-1] = [point for point in points[:-1] if point[1] in asked]
    points = _spread(points, settings.max_turns)
    return [RecordedTurn(source, turn, end, asked.get(end, "")) for turn, end in points]


class RegeneratedTurns:
    """The model's own replies take the place of the recorded ones."""

    chained = True

    def __init__(self, source: list[Message], max_turns: int | None) -> None:
        self.turn = 0
        self._source = source
        self._max_turns = max_turns
        # What stands before the first question, such as a greeting, is kept as it was recorded.
        self._opening = self._position = [each["role"] for each in source].index("user")
        self._inputs: list[Message] = []
        self._results: dict[str, list[str]] = {}
        self._next_question()

    @property
    def most_calls(self) -> int:
        """Each call follows a question or a tool's result."""
        inputs = sum(each["role"] in ("user", "tool") for each in self._source)
        return min(inputs, self._max_turns or inputs)

    def advance(self, called: Sequence[str], cut: bool) -> bool:
        self.turn += 1
        if cut or self.turn == self._max_turns:
            return False
        if not called:
            return self._next_question()
        if any(called.count(name) > len(self._results.get(name, ())) for name in called):
            return False
        self._inputs = [{"role": "tool", "content": self._results[name].pop(0)} for name in called]
        return True

    def messages(self, previous: Attempt | None, family: Family) -> list[Message]:
        if previous is None:
            context = filter(is_context, self._source[: self._opening])
            return [*as_recorded(list(context), family), *self._inputs]
        history = previous.call.messages
        made_before = sum(len(message.get("tool_calls", ())) for message in history)
        answer = assistant_message(previous, family.tool_call_id, made_before)
        if "tool_calls" not in answer:
            return [*history, answer, *self._inputs]
        pairs = zip(answer["tool_calls"], self._inputs, strict=True)
        return [
            *history,
            answer,
            *(result | {"tool_call_id": call["id"]} for call, result in pairs),
        ]

    def restarted(self) -> Turns:
        return RegeneratedTurns(self._source, self._max_turns)

    def _next_question(self) -> bool:
        """Take the next user message, and the tool results that were recorded in answer to it."""
        self._inputs, self._results = [], {}
        names: dict[str, str] = {}
        systems: list[Message] = []
        for position in range(self._position, len(self._source)):
            message = self._source[position]
            if message["role"] == "user":
                if self._inputs:
                    break
                self._inputs, self._position = [*systems, message], position + 1
            elif message["role"] == "system":
                systems.append(message)
            elif message["role"] == "assistant":
                names |= {c["id"]: c["function"]["name"] for c in message.get("tool_calls", ())}
            elif self._inputs and message["tool_call_id"] in names:
                name = names[message["tool_call_id"]]
                self._results.setdefault(name, []).append(message["content"])
        return bool(self._inputs)


class RecordedTurn:
    """The source's history stands, and the model answers where the source's assistant did."""

    chained = False

    def __init__(self, source: list[Message], turn: int, end: int, logged_as: str) -> None:
        self.turn = turn
        self.logged_as = logged_as  # the digest of this call in a log, if it is from one
        self._source = source
        self._end = end

    def advance(self, called: Sequence[str], cut: bool) -> bool:
        return False

    def restarted(self) -> Turns:
        return self

    def messages(self, previous: Attempt | None, family: Family) -> list[Message]:
        return as_recorded(self._source[: self._end], family)


class RecordedCalls:
    """The source has every reply, so each stands or falls by itself, and no call is ever made."""

    chained = False

    def __init__(self, count: int) -> None:
        self.turn = 0
        self._count = count

    def advance(self, called: Sequence[str], cut: bool) -> bool:
        self.turn += 1
        return self.turn < self._count

    def restarted(self) -> Turns:
        return RecordedCalls(self._count)

    def messages(self, previous: Attempt | None, family: Family) -> list[Message]:
        return []


def assistant_message(attempt: Attempt, id_form: str, made_before: int) -> Message:
    view = attempt.reply.view
    # No key is null: Kimi's template would print "None".
    message: Message = {"role": "assistant", "content": view.content}
    if view.reasoning:
        message["reasoning_content"] = view.reasoning
    if view.tool_calls:
        message["tool_calls"] = [
            {
                "id": _call_id(id_form, call.name, index),
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for index, call in enumerate(view.tool_calls, made_before)
        ]
    return message


def with_instruction(messages: list[Message], instruction: str) -> list[Message]:
    """In the last question: every template shows that, where some have no system role."""
    at = max(place for place, message in enumerate(messages) if message["role"] == "user")
    question = messages[at] | {"content": f"{messages[at]['content']}\n\n{instruction}"}
    return [*messages[:at], question, *messages[at + 1 :]]


def as_recorded(source: list[Message], family: Family) -> list[Message]:
    """Kimi's template prints a call's id in place of its name, so the id's form matters."""
    ids: dict[str, str] = {}
    messages = []
    for message in _results_in_call_order(source):
        if calls := message.get("tool_calls"):
            for call in calls:
                ids[call["id"]] = _call_id(family.tool_call_id, call["function"]["name"], len(ids))
            message = message | {"tool_calls": [c | {"id": ids[c["id"]]} for c in calls]}
        elif message["role"] == "tool":
            message = message | {"tool_call_id": ids[message["tool_call_id"]]}
        messages.append(message)
    return messages


def _results_in_call_order(messages: list[Message]) -> list[Message]:
    """Most templates print no ids, so only the order ties a result to its call."""
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    places = {call["id"]: place for place, call in enumerate(calls)}
    ordered: list[Message] = []
    for _, run in groupby(messages, itemgetter("role")):
        ordered += sorted(run, key=lambda message: places.get(message.get("tool_call_id"), 0))
    return ordered


def _call_id(form: str, name: str, index: int) -> str:
    return form.replace("{index}", str(index)).replace("{name}", name)


def answer_points(source: list[Message]) -> list[tuple[int, int]]:
    """(turn, messages before it). A question with no recorded answer still counts as a turn, so
    that turn 0 is the same call under either kind of history."""
    points: list[tuple[int, int]] = []
    turn, last_input = -1, 0
    for position, message in enumerate(source):
        role, before = message["role"], source[position - 1]["role"] if position else ""
        if role == "user" or (role == "tool" and turn >= 0):
            turn += role == "user" or before != "tool"
            last_input = position + 1
        elif role == "assistant" and last_input:
            points.append((turn, position))
            last_input = 0
    return [*points, (turn, last_input)] if last_input else points


def _spread(points: list[tuple[int, int]], most: int | None) -> list[tuple[int, int]]:
    """Evenly from the first to the last; a single one is the last."""
    if most is None or most >= len(points):
        return points
    step = (len(points) - 1) / max(most - 1, 1)
    return [points[round(len(points) - 1 - back * step)] for back in reversed(range(most))]
