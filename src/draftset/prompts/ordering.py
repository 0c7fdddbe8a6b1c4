"""Puts a stream of conversations in the seeded order, on disk, each one once."""

import os
from array import array
from collections.abc import Iterator
from typing import IO

import msgspec
import numpy as np

from draftset.digest import digest
from draftset.records import Conversation

_RANK = np.dtype("S16")


class Ordering:
    """Keeps the first `depth` conversations, or all. Of the others it holds only their rank."""

    def __init__(self, spool: IO[bytes], seed: int, depth: int | None) -> None:
        self._spool = spool
        self._seed = str(seed)
        self._depth = depth
        self._every_rank = bytearray()
        self._ranks = bytearray()  # of the spooled rows, as are the next two
        self._offsets = array("q", [0])
        self._has_tools = bytearray()
        self._last_rank = b"\xff" * _RANK.itemsize
        self._next_review = 2 * depth if depth else None

    def add(self, conversation: Conversation, encoded: bytes) -> None:
        rank = bytes.fromhex(digest(self._seed, conversation.digest))
        self._every_rank += rank
        if rank > self._last_rank:
            return
        size = self._spool.write(encoded)
        self._ranks += rank
        self._offsets.append(self._offsets[-1] + size)
        self._has_tools.append(bool(conversation.tools))
        if len(self._has_tools) == self._next_review:
            self._lower_the_bar()

    def distinct(self) -> int:
        ranks = np.frombuffer(self._every_rank, _RANK)
        ranks.sort()
        return int(np.count_nonzero(ranks[1:] != ranks[:-1])) + bool(len(ranks))

    def rows(self) -> Iterator[tuple[bytes, bytes, bool]]:
        """The rank, the JSON text, and whether it has tools."""
        self._spool.flush()
        ranks = np.frombuffer(self._ranks, _RANK)
        order = np.argsort(ranks)
        starts = np.unique(ranks[order], return_index=True)[1]
        ends = np.append(starts[1:], len(order))
        places = order.data  # unlike the array, it gives plain ints, which are faster to use
        for start, end in zip(starts[: self._depth].data, ends.data, strict=False):
            first = places[start]
            if end - start == 1:
                row = self._row(first)
            else:
                row = min(map(self._row, places[start:end]), key=_preference)
            rank = bytes(self._ranks[first * _RANK.itemsize : (first + 1) * _RANK.itemsize])
            yield rank, row, bool(self._has_tools[first])

    def _row(self, index: int) -> bytes:
        start, end = self._offsets[index], self._offsets[index + 1]
        return os.pread(self._spool.fileno(), end - start, start)

    def _lower_the_bar(self) -> None:
        """A row that ranks after `depth` others can never be needed, so it is not even spooled."""
        ranks = np.unique(np.frombuffer(bytes(self._ranks), _RANK))
        if self._depth and len(ranks) >= self._depth:
            self._last_rank = ranks[self._depth - 1 : self._depth].tobytes()
        self._next_review = len(self._has_tools) * 5 // 4 + 1


class _Named(msgspec.Struct):
    sample_id: str


def _preference(row: bytes) -> tuple[int, str, bytes]:
    """Of duplicates the lowest id stays, wherever it stands in the file."""
    sample_id = msgspec.json.decode(row, type=_Named).sample_id
    return len(sample_id), sample_id, row
