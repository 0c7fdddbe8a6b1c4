"""Quicker ways between text and ids, for the tokenizers on which a trial gives the same result."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from draftset.records import TokenIds

Decode: TypeAlias = Callable[[TokenIds], str]
Encode: TypeAlias = Callable[[str], list[int]]

# What decoders treat by its neighbours: a leading space, and spaces before punctuation.
TRIAL_TEXT = " It is , isn 't it ?\n\n  Yes . Grüße, 世界 🙂 "


class PieceTable:
    """Each token's text is asked of the tokenizer once."""

    def __init__(self, decode: Decode, size: int) -> None:
        self._decode = decode
        self._pieces = np.empty(size, object)  # None unless it is known, and whole characters
        self._is_known = np.zeros(size, np.bool_)
        self._is_part = np.zeros(size, np.bool_)  # of a character

    def decode(self, ids: TokenIds) -> str:
        with suppress(TypeError):  # a None
            return self._joined(ids)
        for token in np.unique(ids[~self._is_known[ids]]):
            piece = self._decode(np.array([token]))
            self._is_part[token] = is_part = "\ufffd" in piece
            self._pieces[token] = None if is_part else piece
            self._is_known[token] = True  # last, for other threads
        runs = np.split(ids, np.flatnonzero(np.diff(self._is_part[ids])) + 1)
        return "".join(map(self._of_one_kind, runs))

    def _of_one_kind(self, ids: TokenIds) -> str:
        return self._decode(ids) if self._is_part[ids[0]] else self._joined(ids)

    def _joined(self, ids: TokenIds) -> str:
        return "".join(self._pieces.take(ids).tolist())


def quickest_decode(decode: Decode, size: int, trial: TokenIds) -> Decode:
    """The table, for a tokenizer whose text is its tokens' texts one after the other."""
    table = PieceTable(decode, size)
    return table.decode if table.decode(trial) == decode(trial) else decode


def quickest_encode(tokenizer: Any, trial: str) -> Encode:
    """transformers also works out each token's place in the text, which doubles the time."""
    # Any keyword sends Kimi's `encode` down a slow path, and it adds no BOS without one.
    options = {"add_special_tokens": False} if tokenizer.encode("") else {}

    def encode(text: str) -> list[int]:
        return list(tokenizer.encode(text, **options))

    def ids_alone(text: str) -> list[int]:
        encodings = tokenizer.backend_tokenizer.encode_batch_fast([text], add_special_tokens=False)
        return list(encodings[0].ids)

    is_stock = tokenizer.is_fast and type(tokenizer).__module__.startswith("transformers.")
    # The first call also turns off any truncation and padding that tokenizer.json asks for.
    return ids_alone if is_stock and encode(trial) == ids_alone(trial) else encode
