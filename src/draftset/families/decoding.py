"""Ids to text by looking each token up, which is many times faster than a tokenizer's `decode`."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from draftset.records import TokenIds

Decode: TypeAlias = Callable[[TokenIds], str]

# What decoders treat by its neighbours: a leading space, and spaces before punctuation.
TRIAL_TEXT = " It is , isn 't it ?\n\n  Yes . Grüße, 世界 🙂 "


class PieceTable:
    """Each token's text is asked of the tokenizer once."""

    def __init__(self, decode: Decode, size: int) -> None:
        self._decode = decode
        self._pieces = np.empty(size, object)
        self._is_whole = np.zeros(size, np.bool_)  # known, and no part of a character
        self._is_part = np.zeros(size, np.bool_)

    def decode(self, ids: TokenIds) -> str:
        if self._is_whole.take(ids).all():
            return self._joined(ids)
        for token in np.unique(ids[~(self._is_whole[ids] | self._is_part[ids])]):
            self._pieces[token] = piece = self._decode(np.array([token]))
            (self._is_part if "\ufffd" in piece else self._is_whole)[token] = True
        runs = np.split(ids, np.flatnonzero(np.diff(self._is_part[ids])) + 1)
        return "".join(map(self._of_one_kind, runs))

    def _of_one_kind(self, ids: TokenIds) -> str:
        return self._decode(ids) if self._is_part[ids[0]] else self._joined(ids)

    def _joined(self, ids: TokenIds) -> str:
        return "".join(self._pieces.take(ids).tolist())


def quickest(decode: Decode, size: int, trial: TokenIds) -> Decode:
    """The table, for a tokenizer whose text is its tokens' texts one after the other."""
    table = PieceTable(decode, size)
    return table.decode if table.decode(trial) == decode(trial) else decode
