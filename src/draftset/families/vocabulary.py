"""Which ids belong in a model's replies, and how its prompts end, learnt from its tokenizer."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Self

from msgspec import Struct

from draftset.families.table import quirks_of
from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import Call, Message

OPENING_TOKENS = 8  # among which a prompt opens the assistant's turn
_ENDING_TOKENS = 3
_ROLE_LIKE = re.compile(r"<[|\uff5c].+[|\uff5c]>")  # DeepSeek's bar is a full-width one
_CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "f", "arguments": "{}"}}
_ASKED: Message = {"role": "user", "content": "Why"}
_ANSWERED: Message = {"role": "assistant", "content": "So"}
_CALLED: Message = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RETURNED: Message = {"role": "tool", "tool_call_id": _CALL["id"], "content": "So"}
_CHATS = [[_ASKED, _ANSWERED, _ASKED], [{"role": "system", "content": "So"}, _ASKED]]
_TOOL_LOOP = [_ASKED, _CALLED, _RETURNED]


class Vocabulary(Struct, frozen=True):
    """`size` is the tokenizer's: the ids that only pad an embedding have no text."""

    size: int = 2**31
    control_ids: tuple[int, ...] = ()  # a reply may end on one, and holds none before that
    allowed_phrases: tuple[tuple[int, ...], ...] = ()  # except where it begins one of these
    prompt_endings: tuple[tuple[int, ...], ...] = ()  # the ways to open the assistant's turn
    cut_endings: tuple[tuple[int, ...], ...] = ()  # how a prompt ends that has lost a part of one

    @classmethod
    def of(cls, tokenizer: ChatTokenizer) -> Self:
        phrases = quirks_of(tokenizer.family).between_messages
        endings = set(_prompt_endings(tokenizer))
        return cls(
            tokenizer.size,
            tuple(sorted(_control_ids(tokenizer))),
            tuple(tuple(tokenizer.encode(phrase).tolist()) for phrase in phrases),
            tuple(sorted({ending[-_ENDING_TOKENS:] for ending in endings})),
            tuple(sorted({ending[:n] for ending in endings for n in range(1, len(ending))})),
        )


def _control_ids(tokenizer: ChatTokenizer) -> set[int]:
    """Being added or special does not settle it: Gemma adds `<table>`, which is text, and
    DeepSeek's role tokens are not special. So the template is asked what frames a turn."""
    family = tokenizer.family
    tokens = set(tokenizer.named_tokens)
    chats = _CHATS
    if family.tool_markers:  # otherwise any of these may be how the model calls a tool
        tokens.update(tokenizer.special_tokens)
        chats = [*chats, _TOOL_LOOP]
    for messages in chats:
        with suppress(TemplateError):
            prompt = tokenizer.render(Call(messages, [], {}, {}, False, 1))
            tokens.update(token for token in tokenizer.control_tokens if token in prompt)
    if not tokenizer.has_template:
        tokens.update(filter(_ROLE_LIKE.fullmatch, tokenizer.control_tokens))
    patterns = (family.tool_call_pattern + family.argument_pattern).replace("\\", "")
    own = " ".join(
        [
            *family.think_markers,
            *family.tool_markers,
            family.thought_format,
            patterns,
            *family.answer_frame,
        ]
    )
    ids = (tokenizer.single_id(token) for token in tokens if token not in own)
    return {each for each in ids if each is not None}.union(tokenizer.stop_ids)


def _prompt_endings(tokenizer: ChatTokenizer) -> Iterator[tuple[int, ...]]:
    """The last few ids that stay the same when the last message changes."""
    family = tokenizer.family
    options = map(family.switched, (True, False)) if family.thinking_switch else [{}]
    for (*earlier, last), option in product([[_ASKED], _TOOL_LOOP], options):
        calls = (Call([*earlier, last | {"content": c}], [], {}, option, False, 1) for c in "a7")
        with suppress(TemplateError):
            one, other = (tokenizer.prompt_ids(each)[-OPENING_TOKENS:].tolist() for each in calls)
            while one != other:
                one, other = one[1:], other[1:]
            yield tuple(one)
