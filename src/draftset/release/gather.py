"""The external shuffle's second half: one shard's rows, from every pile, in their final order."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from draftset.release.reader import ROW_SCHEMA
from draftset.release.scatter import PILE_SCHEMA, ids_of, mask_of
from draftset.storage import Folder, read_ahead

_GROUP_TOKENS = 1_000_000  # what a reader has to hold at once
_BATCH_TOKENS = 16_384  # encoded together; Arrow's 1,024 take a tenth longer


def gather(shard: int, piles: list[str], scratch: Folder) -> pa.Table:
    def read(pile: str) -> pa.RecordBatch:
        with scratch.open(pile) as file:
            return pa.ipc.open_file(file).get_batch(shard)

    pile = pa.Table.from_batches(read_ahead(scratch, read, piles), PILE_SCHEMA)
    if not len(pile):
        return ROW_SCHEMA.empty_table()
    pile = pile.sort_by([("order", "ascending"), ("id", "ascending")])
    offsets = pa.array(np.concatenate([[0], np.cumsum(pile["seq_len"].to_numpy())]), pa.int32())
    tokens = {
        "input_ids": pa.ListArray.from_arrays(offsets, ids_of(pile["ids"])),
        "loss_mask": pa.ListArray.from_arrays(offsets, mask_of(pile["runs"])),
    }
    columns = [tokens[name] if name in tokens else pile[name] for name in ROW_SCHEMA.names]
    return pa.table(columns, schema=ROW_SCHEMA)


def write_shard(rows: pa.Table, path: Path) -> None:
    groups = np.cumsum(rows["seq_len"].to_numpy()) // _GROUP_TOKENS
    edges = [0, *(np.flatnonzero(np.diff(groups)) + 1), len(rows)]
    with pq.ParquetWriter(
        path,
        ROW_SCHEMA,
        compression="zstd",
        use_dictionary=["dataset", "variant", "finish_reason"],
        write_statistics=False,
        write_batch_size=_BATCH_TOKENS,
    ) as writer:
        for start, end in pairwise(edges):
            writer.write_table(rows[start:end])
