"""How many of the model's tokens a prompt has, counted no further than a decision needs."""

from collections.abc import Iterator

import msgspec

from draftset.digest import digest
from draftset.families.shortcuts import TRIAL_TEXT
from draftset.families.tokenizer import ChatTokenizer
from draftset.prompts.shown import shown_messages
from draftset.records import Conversation

_CHARS_A_TOKEN = 6  # few texts have more, so a head of this size usually decides
_CUT_TOKENS = 64  # what cutting a text in mid-word may add to its count, and to spare
_REMEMBERED = 100_000
_SAMPLED_TOKENS = 2000


def prompt_texts(conversation: Conversation, keeps_answers: bool) -> Iterator[str]:
    """All that the source gives the model, without the chat template's markup."""
    yield from map(_as_json, conversation.tools)
    for role, *parts in shown_messages(conversation.messages, keeps_answers):
        if role == "assistant":
            yield from (*parts[:2], *map(_as_json, parts[2]))
        else:
            yield parts[-1]


def most_tokens(texts: list[str]) -> int:
    """A token covers a byte or more, and some tokenizers put one more before a text."""
    return sum(len(text) if text.isascii() else len(text.encode()) for text in texts) + len(texts)


def tokenizer_stamp(tokenizer: ChatTokenizer) -> str:
    """For a cache key: how it splits a text made from all parts of its vocabulary."""
    size = tokenizer.size
    text = TRIAL_TEXT + tokenizer.decode(range(0, size, 1 + size // _SAMPLED_TOKENS))
    return digest(size, text, tokenizer.encode(text).tolist())


class TokenCounter:
    def __init__(self, tokenizer: ChatTokenizer) -> None:
        self._encode = tokenizer.encode
        self._known: dict[int, int] = {}  # system prompts, tools and a log's history recur

    def count(self, texts: list[str], enough: int) -> int:
        """Exact up to `enough`. A higher count may fall short of the true one."""
        total = 0
        for text in texts:
            head = _CHARS_A_TOKEN * (enough - total + _CUT_TOKENS)
            if len(text) > 2 * head and self._of(text[:head]) - _CUT_TOKENS > enough - total:
                return enough + 1
            if (total := total + self._of(text)) > enough:
                break
        return total

    def _of(self, text: str) -> int:
        if (count := self._known.get(key := hash(text))) is None:
            if len(self._known) == _REMEMBERED:
                self._known.clear()
            count = self._known[key] = len(self._encode(text))
        return count


def _as_json(value: object) -> str:
    """With the spaces that most templates print."""
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
