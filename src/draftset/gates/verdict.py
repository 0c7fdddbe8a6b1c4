"""Why a reply may not be published. A new gate is one function, and one line in `_CHECKS`."""

from collections.abc import Callable

import msgspec
import numpy as np
from msgspec import Struct

from draftset.digest import digest
from draftset.families.family import Family
from draftset.families.tokenizer import ChatTokenizer
from draftset.gates.loops import loops
from draftset.records import Call, Reply

# Raise this when a check changes: stored verdicts are then worked out again from the attempts.
_RULES_VERSION = 2
_PASSAGE_CHARS = 200


class Rules(Struct, frozen=True):
    """What verdicts depend on besides the reply."""

    family: Family
    think_close_id: int | None  # None if the marker is not a single token
    call_marker_id: int | None = None  # likewise

    @classmethod
    def of(cls, tokenizer: ChatTokenizer) -> "Rules":
        family = tokenizer.family
        return cls(family, *map(tokenizer.single_id, (family.think_close, family.call_marker)))

    @property
    def digest(self) -> str:
        markers = self.family.think_markers, self.family.tool_markers
        return digest(_RULES_VERSION, markers, self.think_close_id, self.call_marker_id)

    def verdict(self, call: Call, reply: Reply) -> str:
        """The reason to reject the reply, or "" to keep it. Gate limits play no part."""
        if reply.finish_reason in ("error", "crash"):
            return "error"
        if reply.finish_reason in ("too_long", "template_error"):
            return reply.finish_reason
        return next((name for name, fails in _CHECKS if fails(self, call, reply)), "")

    def reasoning_tokens(self, reply: Reply) -> int:
        view, total = reply.view, len(reply.output_ids)
        if not view.reasoning:
            return 0
        if len(closes := np.flatnonzero(reply.output_ids == self.think_close_id)):
            return int(closes[0])
        answer = len(view.content) + sum(len(call.arguments) for call in view.tool_calls)
        return round(total * len(view.reasoning) / (len(view.reasoning) + answer))


def _empty_reasoning(rules: Rules, call: Call, reply: Reply) -> bool:
    return call.thinking and not reply.view.reasoning.strip()


def _leaked_marker(rules: Rules, call: Call, reply: Reply) -> bool:
    family = rules.family
    markers = family.think_markers + family.tool_markers
    # A call cut short by the token limit cannot be parsed, and is no fault of anyone's.
    in_content = family.think_markers if reply.finish_reason == "length" else markers
    return any(marker in reply.view.reasoning for marker in markers) or any(
        marker in reply.view.content for marker in in_content
    )


def _repetition(rules: Rules, call: Call, reply: Reply) -> bool:
    is_cut = reply.finish_reason == "length"
    return loops(reply.output_ids, cut=is_cut) or _is_said_twice(reply.view.content)


def _is_said_twice(answer: str) -> bool:
    """The blank line between the copies keeps their tokens from repeating back to back."""
    again = answer.find(answer[:_PASSAGE_CHARS], _PASSAGE_CHARS)
    return again > 0 and answer[:again].strip() == answer[again:].strip()


def _empty_answer(rules: Rules, call: Call, reply: Reply) -> bool:
    has_answer = reply.view.content.strip() or reply.view.tool_calls
    return not len(reply.output_ids) or (reply.finish_reason == "stop" and not has_answer)


def _bad_tool_call(rules: Rules, call: Call, reply: Reply) -> bool:
    # SGLang's parsers drop a call with a malformed id or an unknown name, and leave no trace.
    begun = np.count_nonzero(reply.output_ids == (rules.call_marker_id or -1))
    if reply.finish_reason == "stop" and begun > len(reply.view.tool_calls):
        return True
    declared = {tool["function"]["name"] for tool in call.tools}
    return not all(
        made.name in declared and (reply.finish_reason == "length" or _is_object(made.arguments))
        for made in reply.view.tool_calls
    )


def _is_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (msgspec.DecodeError, RecursionError):
        return False


_CHECKS: list[tuple[str, Callable[[Rules, Call, Reply], bool]]] = [
    ("empty_reasoning", _empty_reasoning),
    ("leaked_marker", _leaked_marker),
    ("repetition", _repetition),
    ("empty_answer", _empty_answer),
    ("bad_tool_call", _bad_tool_call),
]
