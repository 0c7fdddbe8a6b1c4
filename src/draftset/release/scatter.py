"""The external shuffle's first half: one dataset's rows, from the store into piles by shard.

A pile is an Arrow file with one record batch per shard. Memory holds one pile at a time.
"""

import uuid
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from draftset.errors import DraftsetError
from draftset.ledger.ledger import Ledger
from draftset.ledger.rows import rows_of
from draftset.release.calls import SCHEMA as CALLS_SCHEMA
from draftset.release.layout import Layout
from draftset.storage import Folder, read_ahead
from draftset.store.attempts import IndexedAttempt, to_ids
from draftset.store.segments import Segments

_PILE_TOKENS = 6_000_000  # each takes some 20 bytes while its pile is sorted and counted
_COUNTED_AT_ONCE = 500_000  # tokens, whose copies then stay in the CPU's cache
_GROUPS_AT_ONCE = 2
_ID_COLUMNS = ["prompt_ids", "output_ids"]


class _Planned(NamedTuple):
    id: str
    dataset: str
    variant: str
    sample_id: str
    sample: int
    turn: int
    runs: list[int]  # lengths of the mask's runs: 0s, 1s, 0s, 1s ...
    seq_len: int
    finish_reason: str
    exact: bool
    shard: int
    order: int
    row: int  # in its row group of the store


PILE_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "dataset": pa.string(),
        "variant": pa.string(),
        "sample_id": pa.string(),
        "sample": pa.int32(),
        "turn": pa.int32(),
        "runs": pa.list_(pa.int32()),
        "seq_len": pa.int32(),
        "finish_reason": pa.string(),
        "exact": pa.bool_(),
        "shard": pa.int32(),
        "order": pa.uint64(),
        "ids": pa.large_binary(),
    }
)


class Scattered(BaseModel, frozen=True):
    """File names in the scratch folder."""

    dataset: str
    piles: list[str]
    calls: str
    token_counts: str


def scatter(ledger: Ledger, layout: Layout, segments: Segments, scratch: Folder) -> Scattered:
    prefix = uuid.uuid4().hex
    planned, calls = _plan(ledger, layout)
    counts = np.zeros(0, np.int64)
    piles: list[str] = []
    for pile in _piles(planned, segments):
        batch = pile.sort_by("shard").combine_chunks().to_batches()[0]
        edges = np.searchsorted(batch["shard"].to_numpy(), np.arange(layout.shards + 1))
        counts = _add_counts(counts, batch[: edges[layout.train_shards]])
        piles.append(f"{prefix}-{len(piles)}.arrow")
        _write_pile([batch[start:end] for start, end in pairwise(edges)], scratch, piles[-1])
    tokens = np.flatnonzero(counts).astype(np.int32)
    names = pa.repeat(ledger.name, len(tokens))
    token_counts = pa.table({"dataset": names, "token": tokens, "count": counts[tokens]})
    for name, table in (("calls", calls), ("counts", token_counts)):
        with scratch.writing(f"{prefix}-{name}.parquet") as draft:
            pq.write_table(table, draft)
    return Scattered(
        dataset=ledger.name,
        piles=piles,
        calls=f"{prefix}-calls.parquet",
        token_counts=f"{prefix}-counts.parquet",
    )


def mask_of(runs: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The loss masks of these rows, end to end. Every row has an even number of runs."""
    lengths = pc.list_flatten(runs).to_numpy()
    return np.repeat(np.tile(np.array([0, 1], np.uint8), len(lengths) // 2), lengths)


def ids_of(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The token ids of these rows, end to end."""
    joined = ids.combine_chunks() if isinstance(ids, pa.ChunkedArray) else ids
    offsets = np.frombuffer(joined.buffers()[1], np.int64)[joined.offset :]
    return to_ids(joined.buffers()[2][int(offsets[0]) : int(offsets[len(joined)])])


def _plan(ledger: Ledger, layout: Layout) -> tuple[dict[str, dict[int, list[_Planned]]], pa.Table]:
    """Rows by the segment and row group that hold their tokens, and the name of each kept reply."""
    planned: dict[str, dict[int, list[_Planned]]] = defaultdict(lambda: defaultdict(list))
    calls = []
    for walk in (walk.standing() for walks in ledger.walks() for walk in walks):
        sample_id, variant = walk.conversation.sample_id, walk.variant.name
        kept = [step.attempt for step in walk.steps if not step.reason]
        calls += [(ledger.name, sample_id, e.key, e.created, e is kept[-1], variant) for e in kept]
        for row in rows_of(walk):
            last = cast(IndexedAttempt, row.last)
            edges = [0, *(edge for span in row.spans for edge in span)]
            runs = [end - start for start, end in pairwise(edges)]
            names = row.id, ledger.name, variant, sample_id, walk.sample, row.turn
            place = layout.place(walk.conversation, row.id)
            planned[last.segment][last.group].append(
                _Planned(*names, runs, row.length, last.finish_reason, row.exact, *place, last.row)
            )
    return planned, pa.table(list(zip(*calls, strict=True)), schema=CALLS_SCHEMA)


def _piles(planned: dict[str, dict[int, list[_Planned]]], segments: Segments) -> Iterator[pa.Table]:
    def parts() -> Iterator[tuple[str, list[int]]]:
        """A merged segment can hold many piles' worth."""
        for segment in sorted(planned):
            groups = sorted(planned[segment])
            for start in range(0, len(groups), _GROUPS_AT_ONCE):
                yield segment, groups[start : start + _GROUPS_AT_ONCE]

    def fetch(part: tuple[str, list[int]]) -> tuple[list[_Planned], list[pa.Table]]:
        (segment, groups), rows, tables = part, [], []
        for n, table in segments.read(segment, groups, _ID_COLUMNS).items():
            wanted = sorted(planned[segment][n], key=lambda each: each.row)
            rows += wanted
            is_all = len(wanted) == len(table)
            tables.append(table if is_all else table.take([each.row for each in wanted]))
        return rows, tables

    # Joined a pile at a time, because a slow night leaves only a few rows in each segment.
    rows, tables, tokens = [], [], 0
    for more_rows, more_tables in read_ahead(segments.folder, fetch, parts()):
        rows += more_rows
        tables += more_tables
        tokens += sum(each.seq_len for each in more_rows)
        if tokens >= _PILE_TOKENS:
            yield _with_ids(rows, pa.concat_tables(tables))
            rows, tables, tokens = [], [], 0
    if rows:
        yield _with_ids(rows, pa.concat_tables(tables))


def _with_ids(rows: list[_Planned], stored: pa.Table) -> pa.Table:
    *columns, _ = zip(*rows, strict=True)
    ids = pc.binary_join_element_wise(stored["prompt_ids"], stored["output_ids"], b"")
    ids = ids.cast(pa.large_binary())
    table = pa.table([*columns, ids], schema=PILE_SCHEMA)
    if not pc.all(pc.equal(pc.binary_length(ids), pc.multiply(table["seq_len"], 4))).as_py():
        raise DraftsetError("The store's index disagrees with its segments. Remove index.parquet.")
    return table


def _add_counts(counts: np.ndarray, rows: pa.RecordBatch) -> np.ndarray:
    if not len(rows):
        return counts
    ids, is_supervised = ids_of(rows["ids"]), mask_of(rows["runs"]).view(np.bool_)
    for start in range(0, len(ids), _COUNTED_AT_ONCE):
        part = slice(start, start + _COUNTED_AT_ONCE)
        added = np.bincount(ids[part][is_supervised[part]], minlength=len(counts))
        added[: len(counts)] += counts
        counts = added
    return counts


def _write_pile(shards: list[pa.RecordBatch], scratch: Folder, name: str) -> None:
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with (
        scratch.writing(name) as draft,
        pa.ipc.new_file(str(draft), PILE_SCHEMA, options=options) as writer,
    ):
        for rows in shards:
            writer.write_batch(rows)
