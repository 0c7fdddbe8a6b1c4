"""Clears, many at a time, the texts that share too few runs of words with a set of others.

It may hold back a text that shares none, but never clears one that shares enough.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_MIX = np.uint64(0x9E3779B97F4A7C15)
_FIRST_BYTES = np.array([(1 << 8 * n) - 1 for n in range(9)], np.uint64)
_MOST_BITS = 26
_PROBES = 3
_AT_A_TIME = 128  # hashing takes some ten times the memory of the texts


class Sieve:
    """A text is UTF-8, with only spaces between its words."""

    def __init__(self, texts: list[bytes], run: int, fewest: int) -> None:
        self._run, self._fewest = run, fewest
        bits = min((sum(text.count(b" ") for text in texts) * 16).bit_length() + 1, _MOST_BITS)
        self._shift = np.uint64(64 - bits)
        self._table = np.zeros(1 << bits, np.bool_)  # a Bloom filter
        for start in range(0, len(texts), _AT_A_TIME):
            runs = self._runs(texts[start : start + _AT_A_TIME])[0]
            for _ in range(_PROBES):
                self._table[self._places(runs)] = True
                runs *= _MIX

    def held_back(self, texts: list[bytes]) -> list[int]:
        """The places of those with `fewest` known runs, or with no run that is not known."""
        runs, firsts = self._runs(texts)
        known = np.flatnonzero(self._table.take(self._places(runs)))
        runs = runs[known]
        for _ in range(_PROBES - 1):
            runs *= _MIX
            passed = self._table.take(self._places(runs))
            known, runs = known[passed], runs[passed]
        shared = np.diff(np.searchsorted(known, firsts))
        enough = np.minimum(self._fewest, np.diff(firsts) - self._run + 1)
        return np.flatnonzero(shared >= enough).tolist()

    def _places(self, runs: NDArray[np.uint64]) -> NDArray[np.int64]:
        return (runs >> self._shift).view(np.int64)

    def _runs(self, texts: list[bytes]) -> tuple[NDArray[np.uint64], NDArray[Any]]:
        """A hash of the run that starts at each word, and the number of each text's first word.
        A word counts by its first eight bytes."""
        joined = b" ".join([b"", *texts, b" " * 8])
        in_word = np.frombuffer(joined, np.uint8) != ord(" ")
        edges = np.flatnonzero(in_word[1:] != in_word[:-1])  # each is one before its place
        starts, lengths = edges[::2], edges[1::2] - edges[::2]
        eight_bytes_at = np.ndarray(len(joined) - 8, "<u8", joined, offset=1, strides=(1,))
        words = eight_bytes_at[starts]
        words &= _FIRST_BYTES.take(lengths, mode="clip")
        runs = words[: max(len(words) - self._run + 1, 0)] * _MIX
        for step in range(1, self._run):
            runs += words[step : step + len(runs)]
            runs *= _MIX
        offsets = np.cumsum([0, *(len(text) + 1 for text in texts)])
        return runs, np.searchsorted(starts, offsets)
