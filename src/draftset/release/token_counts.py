"""Counting the supervised tokens of published rows."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

_SCHEMA = pa.schema({"dataset": pa.string(), "token": pa.int32(), "count": pa.int64()})


def count_tokens(batches: Iterable[pa.RecordBatch]) -> pa.Table:
    counts = _SCHEMA.empty_table()
    for batch in batches:
        ids = batch["input_ids"]
        columns = [batch["dataset"].take(pc.list_parent_indices(ids)), ids.flatten()]
        tokens = pa.table([*columns, pa.repeat(1, len(columns[1]))], schema=_SCHEMA)
        supervised = tokens.filter(batch["loss_mask"].flatten().cast(pa.bool_()))
        groups = pa.concat_tables([counts, supervised]).group_by(["dataset", "token"])
        counts = groups.aggregate([("count", "sum")]).rename_columns({"count_sum": "count"})
    return counts
