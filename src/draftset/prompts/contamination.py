"""Finds conversations that nearly copy a prompt of an evaluation set.

A user message is a near copy when it holds half of an evaluation prompt's runs of five words.
Letter case, spacing, punctuation and any text around the copy make no difference.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from draftset.prompts.reading import RowCounts, read_located
from draftset.prompts.sources import locate
from draftset.recipe.dataset import SourceSettings
from draftset.records import Conversation

_RUN = 5
_FEWEST_RUNS = 4  # a shorter prompt is too ordinary to count unless it is the whole message
_MOST_SHARERS = 10  # a run in more evaluation prompts is their boilerplate
_PIECE = 200_000  # characters of a message that are split into words at a time
_OVERLAP = 200
# Scripts that put no space between words count each character as one.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")
_PUNCTUATION = bytes(c if chr(c).isalnum() or chr(c) == "_" else 32 for c in range(256))


class EvaluationPrompts:
    def __init__(self, sources: list[SourceSettings], s3_options: Mapping[str, Any]) -> None:
        self._whole: dict[tuple[str, ...], str] = {}
        for source in sources:
            for place, prompt in _first_prompts(source, s3_options):
                self._whole.setdefault(tuple(_words(prompt)), place)
        self._whole.pop((), None)
        self._places = list(self._whole.values())
        sharers: dict[int, tuple[int, ...]] = {}
        for index, words in enumerate(self._whole):
            for run in set(_runs(words)):
                sharers[run] = (*sharers.get(run, ())[:_MOST_SHARERS], index)
        self._sharers = {run: of for run, of in sharers.items() if len(of) <= _MOST_SHARERS}
        self._sizes = Counter(chain.from_iterable(self._sharers.values()))

    def copied_by(self, conversation: Conversation) -> str | None:
        """The place of the evaluation prompt that it copies."""
        if self._whole:
            for message in conversation.messages:
                if message["role"] == "user" and (place := self._match(message["content"])):
                    return place
        return None

    def _match(self, text: str) -> str | None:
        shared: set[int] = set()
        for start in range(0, len(text), _PIECE):
            words = tuple(_words(text[start : start + _PIECE + _OVERLAP]))
            if len(text) <= _PIECE and words in self._whole:
                return self._whole[words]
            # A copy shares runs in a row, so every third run is enough to clear most text.
            if not self._sharers.keys().isdisjoint(_runs(words, step=3)):
                shared |= self._sharers.keys() & _runs(words)
        hits = Counter(index for run in shared for index in self._sharers[run]) if shared else {}
        copied = [i for i, n in hits.items() if n >= max(self._sizes[i] / 2, _FEWEST_RUNS)]
        return self._places[min(copied)] if copied else None


def _first_prompts(
    source: SourceSettings, s3_options: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Later turns, such as "Now make it shorter", say nothing about the evaluation."""
    counts = RowCounts(source.source)
    for place, _, outcome in read_located(locate(source, s3_options), source, needs_whole=False):
        counts.count(place, outcome)
        if isinstance(outcome, Conversation):
            yield place, next(m["content"] for m in outcome.messages if m["role"] == "user")
    counts.check()


def _words(text: str) -> list[str]:
    if text.isascii():  # the same words, several times faster
        return text.lower().encode().translate(_PUNCTUATION).decode().split()
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def _runs(words: tuple[str, ...], step: int = 1) -> Iterator[int]:
    """As hashes, which are smaller and faster. They never leave this process."""
    return map(hash, zip(*[words[start::step] for start in range(_RUN)], strict=False))
