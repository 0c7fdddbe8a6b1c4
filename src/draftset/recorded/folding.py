"""Calls that extend one another, as chains. A chain becomes one row, and a call is in one chain."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from draftset.recorded.catalog import HASH_BYTES

_HASH = f"S{HASH_BYTES}"
_NONE = -1


def hashes_in(column: pa.ChunkedArray) -> tuple[NDArray[Any], NDArray[Any]]:
    """All of them, and the row that each is in."""
    joined = column.cast(pa.large_binary()).combine_chunks()
    offsets = np.frombuffer(joined.buffers()[1], np.int64)[joined.offset :][: len(joined) + 1]
    data = (joined.buffers()[2] or b"")[int(offsets[0]) : int(offsets[-1])]
    rows = np.repeat(np.arange(len(joined)), np.diff(offsets) // HASH_BYTES)
    return np.frombuffer(data, _HASH), rows


def chains(entries: pa.Table) -> Iterator[list[int]]:
    """Of entries in the order that they were read. Where several calls extend one, the earliest
    carries its chain on and each other begins its own, so no reply is supervised twice."""
    count = len(entries)
    ends, _ = hashes_in(entries["end"])
    starts, owners = hashes_in(entries["starts"])
    order = np.argsort(ends, kind="stable")
    nearest = order[np.minimum(np.searchsorted(ends[order], starts), count - 1)]
    found = np.flatnonzero(ends[nearest] == starts)[::-1]  # a call's longest start comes first
    children, longest = np.unique(owners[found], return_index=True)
    parents, earliest = np.unique(nearest[found][longest], return_index=True)
    following = np.full(count, _NONE)
    following[parents] = children[earliest]
    is_head = np.ones(count, bool)
    is_head[children[earliest]] = False
    for head in np.flatnonzero(is_head).data:
        chain = [head]
        while (after := int(following[chain[-1]])) != _NONE:
            chain.append(after)
        yield chain
