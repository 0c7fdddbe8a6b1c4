"""A row whose replies are text: a whole conversation, or one call with its reply beside it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from draftset.families.family import Family
from draftset.families.tokenizer import ChatTokenizer
from draftset.ledger.turns import answer_points, as_recorded
from draftset.prompts import tools
from draftset.prompts.linking import Spliced
from draftset.prompts.skips import Skip, quoted
from draftset.recipe.sampling import Sampling
from draftset.recorded.text_replies import Said, text_reply
from draftset.records import Call, Conversation, Message, Reply

Row = dict[str, Any]

# As OpenAI, Anthropic and OpenTelemetry name them.
_CUT = "length", "max_tokens"
_WHOLE = "", "stop", "end_turn", "tool_calls", "tool_call", "tool_use", "function_call"


@dataclass
class TextRow:
    conversation: Conversation  # with its reasoning apart from its answers
    replies: list[tuple[int, Said]]  # each after so many messages
    as_sent: list[Message] | None = None

    @classmethod
    def of(cls, row: Row, read: Conversation, family: Family, *, is_logged: bool) -> "TextRow":
        """A logged call's history is other calls' replies, so only its last one is taken."""
        messages = as_recorded([_with_reasoning(each, family) for each in read.messages], family)
        conversation = replace(read, messages=messages)
        ends = [end for _, end in answer_points(messages)]
        is_last_open = ends[-1] == len(messages)
        if "content" in row and is_last_open:
            return cls.of_one_call(row, read, family)
        if is_logged:
            ends = ends[-1:]
        replies = [(end, _said_in(messages[end])) for end in ends if end < len(messages)]
        if any(isinstance(read.messages[end], Spliced) for end, _ in replies):
            raise Skip("several_replies", "two answers follow each other, with no input between")
        if not any(said.reasoning or said.content or said.tool_calls for _, said in replies):
            raise Skip("no_reply", "the row holds no reply")
        if not is_last_open and _is_cut(row):
            replies[-1] = replies[-1][0], replies[-1][1]._replace(finish="length")
        return cls(conversation, replies)

    @classmethod
    def of_one_call(cls, row: Row, read: Conversation, family: Family) -> "TextRow":
        """Its reply stands beside its messages, as in raw_responses.jsonl."""
        messages = as_recorded(read.messages, family)
        end = answer_points(messages)[-1][1]
        said = _said_beside(row, messages[:end], family)
        return cls(replace(read, messages=messages), [(end, said)], as_sent=_as_sent(row))

    def answered(
        self, tokenizer: ChatTokenizer, sampling: Sampling, *, lacked_parser: bool = False
    ) -> Iterator[tuple[Call, Reply, bool]]:
        """With whether each extends the one before it."""
        earlier = None
        for end, said in self.replies:
            call = sampling.call(self.conversation.messages[:end], self.conversation.tools)
            if self.as_sent:
                call = replace(call, messages=self.as_sent, tools=[])
            reply = text_reply(tokenizer, call, said, lacked_parser)
            if reply.finish_reason == "length":  # so that a run with a higher limit asks again
                call = replace(call, max_tokens=len(reply.output_ids))
            yield call, reply, bool(earlier and len(earlier.output_ids) and reply.extends(earlier))
            earlier = reply


def _is_cut(row: Row) -> bool:
    """Of its last reply. One that was broken off must not be given a stop token."""
    match row:
        case {"finish_reason": str(finish)} | {"metadata": {"finish_reason": str(finish)}}:
            if finish.lower() not in (*_CUT, *_WHOLE):
                raise Skip("aborted", f"its last reply has the finish_reason {quoted(finish)}")
            return finish.lower() in _CUT
    return False


def _said_beside(row: Row, history: list[Message], family: Family) -> Said:
    reasoning = str(row.get("reasoning") or row.get("reasoning_content") or "")
    try:
        calls = tools.calls(row["tool_calls"]) if row.get("tool_calls") else []
    except Skip:
        return Said("", "", [], "tool_calls")  # which is rejected, as having no text
    if calls:
        numbered = [call | {"id": f"new {number}"} for number, call in enumerate(calls)]
        answer = {"role": "assistant", "content": "", "tool_calls": numbered}
        calls = as_recorded([*history, answer], family)[-1]["tool_calls"]
    match row.get("usage"):
        case {"completion_tokens": int(sampled)}:
            pass
        case _:
            sampled = 0
    finish = row.get("finish_reason")
    return Said(
        reasoning if reasoning.strip() else "", row.get("content") or "", calls, finish, sampled
    )


def _said_in(answer: Message) -> Said:
    reasoning, calls = answer.get("reasoning_content", ""), answer.get("tool_calls", [])
    return Said(reasoning, answer["content"], calls)


def _with_reasoning(message: Message, family: Family) -> Message:
    """Inline in the family's own markers, of which the first may have stayed in the prompt."""
    close = family.think_close
    if message["role"] != "assistant" or "reasoning_content" in message or not close:
        return message
    thought, closed, answer = message["content"].partition(close)
    if not closed:
        return message
    reasoning = thought.strip().removeprefix(family.think_open).strip()
    return (
        message
        | {"content": answer.lstrip()}
        | ({"reasoning_content": reasoning} if reasoning else {})
    )


def _as_sent(row: Row) -> list[Message] | None:
    """Reading lifts functions out of a system prompt into tools, but the model saw the text."""
    sent = row.get("messages")
    if row.get("tools") or not (isinstance(sent, list) and sent and all(map(_is_plain, sent))):
        return None
    return sent if sent[-1]["role"] == "user" else None


def _is_plain(message: Any) -> bool:
    match message:
        case {"role": "system" | "user" | "assistant", "content": str(), **others}:
            return not others
    return False
