"""Finds conversations that nearly copy a prompt of an evaluation set.

A user message is a near copy when it holds half of an evaluation prompt's runs of five words.
Letter case, spacing, punctuation and any text around the copy make no difference.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from typing import Any

from draftset.prompts.reading import RowCounts, read_located
from draftset.prompts.sieve import Sieve
from draftset.prompts.sources import locate
from draftset.recipe.dataset import SourceSettings
from draftset.records import Conversation

_RUN = 5
_FEWEST_RUNS = 4  # a shorter prompt is too ordinary to count unless it is the whole message
_MOST_SHARERS = 10  # a run in more evaluation prompts is their boilerplate
_PIECE = 200_000  # characters of a message that are split into words at a time
_OVERLAP = 200
# Scripts that put no space between words count each character as one.
_SCRIPTS = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED = re.compile(f"([{_SCRIPTS}])")
_NO_WORD = re.compile(f"[^\\w {_SCRIPTS}]+")
# Only the stretches around such characters need the slow way.
_BEYOND_ASCII = re.compile(r"[^\0-\x7f](?:[\0-\x7f]{0,40}+[^\0-\x7f]++)*+")
_FOLDED = bytes(
    c if c > 127 or chr(c).isalnum() or chr(c) == "_" else 32 for c in range(256)
).lower()


class EvaluationPrompts:
    def __init__(self, sources: list[SourceSettings], s3_options: Mapping[str, Any]) -> None:
        self._whole: dict[bytes, str] = {}  # each prompt's words, and its place
        for source in sources:
            for place, prompt in _first_prompts(source, s3_options):
                self._whole.setdefault(b" ".join(_spaced(prompt).split()), place)
        self._whole.pop(b"", None)
        self._places = list(self._whole.values())
        self._sieve = Sieve(list(self._whole), _RUN, _FEWEST_RUNS)

    def copied_by(self, conversations: dict[int, Conversation]) -> dict[int, str]:
        """For each that copies an evaluation prompt, the place of that prompt."""
        if not self._whole:
            return {}
        asked = [
            (number, message["content"])
            for number, conversation in conversations.items()
            for message in conversation.messages
            if message["role"] == "user"
        ]
        copies: dict[int, str] = {}
        # The sieve holds back an empty text, and so a long one is matched a piece at a time.
        texts = [_spaced(text) if len(text) <= _PIECE else b"" for _, text in asked]
        for index in self._sieve.held_back(texts):
            number, text = asked[index]
            if number not in copies and (place := self._match(text)):
                copies[number] = place
        return copies

    @cached_property
    def _sharers(self) -> dict[int, tuple[int, ...]]:
        """The evaluation prompts that hold each run."""
        sharers: dict[int, tuple[int, ...]] = {}
        for index, prompt in enumerate(self._whole):
            for run in set(_runs(prompt.split())):
                sharers[run] = (*sharers.get(run, ())[:_MOST_SHARERS], index)
        return {run: of for run, of in sharers.items() if len(of) <= _MOST_SHARERS}

    @cached_property
    def _sizes(self) -> Counter[int]:
        return Counter(chain.from_iterable(self._sharers.values()))

    def _match(self, text: str) -> str | None:
        shared: set[int] = set()
        for start in range(0, len(text), _PIECE):
            words = _spaced(text[start : start + _PIECE + _OVERLAP]).split()
            if len(text) <= _PIECE and (place := self._whole.get(b" ".join(words))):
                return place
            if len(words) >= _RUN:
                shared |= self._sharers.keys() & _runs(words)
        hits = Counter(index for run in shared for index in self._sharers[run]) if shared else {}
        copied = [i for i, n in hits.items() if n >= max(self._sizes[i] / 2, _FEWEST_RUNS)]
        return self._places[min(copied)] if copied else None


def _first_prompts(
    source: SourceSettings, s3_options: Mapping[str, Any]
) -> Iterator[tuple[str, str]]:
    """Later turns, such as "Now make it shorter", say nothing about the evaluation."""
    counts = RowCounts(source.source)
    for place, _, outcome, *_ in read_located(
        locate(source, s3_options), source, needs_whole=False
    ):
        counts.count(place, outcome)
        if isinstance(outcome, Conversation):
            yield place, next(m["content"] for m in outcome.messages if m["role"] == "user")
    counts.check()


def _spaced(text: str) -> bytes:
    """Its words in lower case, with spaces for all else."""
    if not text.isascii():
        text = _BEYOND_ASCII.sub(_spaced_out, unicodedata.normalize("NFKC", text).casefold())
    return text.encode().translate(_FOLDED)


def _spaced_out(found: re.Match[str]) -> str:
    return _NO_WORD.sub(" ", " ".join(_UNSPACED.split(found[0])))


def _runs(words: list[bytes]) -> Iterator[int]:
    """As hashes, which are smaller and faster. They never leave this process."""
    return map(hash, zip(*[words[start:] for start in range(_RUN)], strict=False))
