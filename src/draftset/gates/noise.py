"""Telling random tokens from text, in any language and without the model."""

import math
import re

import numpy as np

from draftset.records import Call, TokenIds

_WINDOW = 128
_MOST_DISTINCT = 124  # chance alone repeats a few ids of a large vocabulary
_UNEVENNESS = 0.18  # Kolmogorov's distance; random draws all but never exceed it
_BROKEN = "\ufffd"  # what bytes that are not UTF-8 decode to
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f]")


def is_random(ids: TokenIds, vocabulary_size: int) -> bool:
    """Whether 128 ids in a row hardly repeat, and are spread evenly over the vocabulary.

    Text and hashes repeat their tokens. A list of different words does not, but its ids come in
    clusters, because tokenizers number tokens by language and frequency.
    """
    # Counted from the end, which is where a reply that derails has its noise.
    ordered = ids[len(ids) % _WINDOW :].copy()
    ordered.reshape(-1, _WINDOW).sort()
    steps = (ordered[1:] != ordered[:-1]).tobytes()  # numpy is slow to count along short rows
    # As many as random draws from a third of the vocabulary would give.
    third = vocabulary_size / 3
    enough = min(_MOST_DISTINCT, -third * math.expm1(-_WINDOW / third))
    for start in range(0, len(ordered), _WINDOW):
        distinct = 1 + steps.count(1, start, start + _WINDOW - 1)
        if distinct >= enough and _is_even(ordered[start : start + _WINDOW], vocabulary_size):
            return True
    return False


def _is_even(ordered: TokenIds, vocabulary_size: int) -> bool:
    lowest, highest = int(ordered[0]), int(ordered[-1])
    if highest >= vocabulary_size or highest - lowest < vocabulary_size / 3:
        return False
    off_the_line = np.abs(ordered - np.linspace(lowest, highest, _WINDOW)).max()
    return bool(off_the_line <= (highest - lowest) * _UNEVENNESS)


def is_garbled(text: str, call: Call) -> bool:
    """Whether the text is strewn with raw bytes that it cannot have quoted from the prompt."""
    if _BROKEN not in text:
        return False
    broken, unprintable = text.count(_BROKEN), len(_UNPRINTABLE.findall(text))
    is_strewn = broken >= 3 and unprintable > 0 and broken + unprintable >= len(text) / 50
    return is_strewn and not any(_BROKEN in str(each.get("content")) for each in call.messages)
