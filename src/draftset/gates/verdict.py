"""Why a reply may not be published. A new gate is one function, and one line in `_CHECKS`."""

from collections.abc import Callable
from functools import cached_property

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from draftset.digest import digest
from draftset.families.family import Family
from draftset.families.parsing import has_any
from draftset.families.tokenizer import ChatTokenizer
from draftset.families.vocabulary import OPENING_TOKENS, Vocabulary
from draftset.gates.loops import is_said_twice, loops
from draftset.gates.noise import is_garbled, is_random
from draftset.records import CONTEXT_MARGIN, Call, Reply, TokenIds, View, has_unknown, places_of

# Raise this when a check changes: stored verdicts are then worked out again from the attempts.
_RULES_VERSION = 3


class Rules(Struct, frozen=True, dict=True):
    """What verdicts depend on besides the reply."""

    family: Family
    think_close_id: int | None  # None if the marker is not a single token
    call_marker_id: int | tuple[int, ...] | None = None  # its one token, or its several
    vocabulary: Vocabulary = Vocabulary()

    @classmethod
    def of(cls, tokenizer: ChatTokenizer) -> "Rules":
        family = tokenizer.family
        close_id = tokenizer.single_id(family.think_close)
        call_ids = tuple(tokenizer.encode(family.call_marker).tolist())
        call_id = call_ids[0] if len(call_ids) == 1 else call_ids or None
        return cls(family, close_id, call_id, Vocabulary.of(tokenizer))

    @cached_property
    def digest(self) -> str:
        markers = self.family.think_markers, self.family.tool_markers
        ids = self.think_close_id, self.call_marker_id, self.vocabulary
        return digest(_RULES_VERSION, markers, ids)

    @cached_property
    def is_control(self) -> NDArray[np.bool_]:
        """By id. Its last entry is false, and stands for all higher ids."""
        ids = list(self.vocabulary.control_ids)
        table = np.zeros(max(ids, default=0) + 2, bool)
        table[ids] = True
        return table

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
        close_id = self.think_close_id
        if close_id is not None and len(closes := places_of(close_id, reply.output_ids)):
            return int(closes[0])
        answer = len(view.content) + sum(len(call.arguments) for call in view.tool_calls)
        return round(total * len(view.reasoning) / (len(view.reasoning) + answer))


def _text(view: View) -> str:
    return "\n".join([view.reasoning, view.content, *(call.arguments for call in view.tool_calls)])


def _truncated_prompt(rules: Rules, call: Call, reply: Reply) -> bool:
    """With --allow-auto-truncate the model continues a prompt that has lost its end."""
    endings = rules.vocabulary.prompt_endings
    if not (endings and reply.exact and len(reply.output_ids) <= CONTEXT_MARGIN):
        return False
    tail = reply.prompt_ids[-OPENING_TOKENS:]

    def ends_in(known: tuple[tuple[int, ...], ...]) -> bool:
        return any(tuple(tail[len(tail) - len(ending) :]) == ending for ending in known)

    # A server's own template may open the turn in another way, but not without a control token.
    may_be_whole = rules.is_control.take(tail, mode="clip").any()
    return not ends_in(endings) and (ends_in(rules.vocabulary.cut_endings) or not may_be_whole)


def _noise(rules: Rules, call: Call, reply: Reply) -> bool:
    return is_random(reply.output_ids, rules.vocabulary.size) or is_garbled(_text(reply.view), call)


def _empty_reasoning(rules: Rules, call: Call, reply: Reply) -> bool:
    return call.thinking and not reply.view.reasoning.strip()


def _leaked_marker(rules: Rules, call: Call, reply: Reply) -> bool:
    family = rules.family
    markers = family.think_markers + family.tool_markers
    # A call cut short by the token limit cannot be parsed, and is no fault of anyone's.
    in_content = family.think_markers if reply.finish_reason == "length" else markers
    return has_any(markers, reply.view.reasoning) or has_any(in_content, reply.view.content)


def _repetition(rules: Rules, call: Call, reply: Reply) -> bool:
    is_cut = reply.finish_reason == "length"
    view = reply.view
    return loops(reply.output_ids, _text(view), cut=is_cut) or is_said_twice(view.content)


def _stray_token(rules: Rules, call: Call, reply: Reply) -> bool:
    ids, size = reply.output_ids, rules.vocabulary.size
    # A prompt with a high id shows that the model's vocabulary is larger than our tokenizer's.
    if has_unknown(ids, size) and (ids.min() < 0 or size > reply.prompt_ids.max(initial=0)):
        return True
    # The server may know a stop token that the tokenizer's files do not name.
    body = ids[:-1] if reply.finish_reason == "stop" else ids
    return not all(
        any(
            tuple(ids[at : at + len(phrase)]) == phrase[: len(ids) - at]
            for phrase in rules.vocabulary.allowed_phrases
        )
        for at in rules.is_control.take(body, mode="clip").nonzero()[0]
    )


def _empty_answer(rules: Rules, call: Call, reply: Reply) -> bool:
    has_answer = reply.view.content.strip() or reply.view.tool_calls
    return not len(reply.output_ids) or (reply.finish_reason == "stop" and not has_answer)


def _bad_tool_call(rules: Rules, call: Call, reply: Reply) -> bool:
    # SGLang's parsers drop a call with a malformed id or an unknown name, and leave no trace.
    begun = _occurrences(rules.call_marker_id or -1, reply.output_ids)
    if reply.finish_reason == "stop" and begun > len(reply.view.tool_calls):
        return True
    if reply.finish_reason == "stop" and reply.view.tool_calls and _lacks_stop_token(rules, reply):
        return True  # vLLM reports a call that it cut as finished
    declared = {tool["function"]["name"] for tool in call.tools}
    return not all(
        made.name in declared and (reply.finish_reason == "length" or _is_object(made.arguments))
        for made in reply.view.tool_calls
    )


def _occurrences(marker: int | tuple[int, ...], ids: TokenIds) -> int:
    first, *rest = marker if isinstance(marker, tuple) else (marker,)
    starts = places_of(first, ids)
    return sum(ids[at + 1 : at + 1 + len(rest)].tolist() == rest for at in starts)


def _lacks_stop_token(rules: Rules, reply: Reply) -> bool:
    is_known = bool(rules.vocabulary.control_ids)
    return is_known and not rules.is_control.take(reply.output_ids[-1], mode="clip")


def _is_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (msgspec.DecodeError, RecursionError):
        return False


_CHECKS: list[tuple[str, Callable[[Rules, Call, Reply], bool]]] = [
    ("too_long", _truncated_prompt),
    ("noise", _noise),
    ("empty_reasoning", _empty_reasoning),
    ("leaked_marker", _leaked_marker),
    ("repetition", _repetition),
    ("stray_token", _stray_token),
    ("empty_answer", _empty_answer),
    ("bad_tool_call", _bad_tool_call),
]
