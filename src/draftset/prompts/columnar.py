"""The rows of a Parquet or Arrow file, a few at a time."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from draftset.prompts.files import Rows, SourceFile
from draftset.prompts.skips import Skip, bad_text, is_too_deep, too_deep

_BATCH_ROWS = 32  # few, because a value that repeats is far larger decoded than the file says
_BATCH_BYTES = 8 << 20
_FLAT = 2  # the depth of a list of plain messages, where a null does no harm


def parquet_rows(file: SourceFile) -> Rows:
    with (
        file.binary() as data,
        pq.ParquetFile(data, buffer_size=1 << 20, pre_buffer=False) as table,
    ):
        yield from enumerate(_rows(table.schema_arrow, _parquet_batches(table)), 1)


def arrow_rows(file: SourceFile) -> Rows:
    """The stream format, which `datasets` saves."""
    with file.binary() as data:
        stream = pa.ipc.open_stream(data)
        yield from enumerate(_rows(stream.schema, stream), 1)


def _parquet_batches(table: Any) -> Iterator[Any]:
    for index in range(table.num_row_groups):
        group = table.metadata.row_group(index)
        fitting = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        size = min(max(fitting, 1), _BATCH_ROWS)
        yield from table.iter_batches(size, row_groups=[index], use_threads=False)


def _rows(schema: Any, batches: Iterable[Any]) -> Iterator[Any]:
    nested = [field.name for field in schema if _depth(field.type) > _FLAT]
    # Asking for dicts makes the conversion several times slower.
    maps = "strict" if any("map<" in str(field.type) for field in schema) else None
    for batch in batches:
        rows: Iterable[Any] = (_row(batch.slice(index, 1)) for index in range(len(batch)))
        if batch.nbytes <= _BATCH_BYTES:
            with suppress(ValueError, OverflowError, KeyError):  # then one by one finds the row
                rows = batch.to_pylist(maps_as_pydicts=maps)
        yield from (_unpadded_row(row, nested) for row in rows) if nested else rows


def _depth(kind: Any) -> int:
    inner = (1 + _depth(kind.field(index).type) for index in range(kind.num_fields))
    return max(inner, default=0)


def _unpadded_row(row: Any, nested: list[str]) -> Any:
    if is_too_deep(row):
        return too_deep()
    return row if isinstance(row, Skip) else row | {name: _unpadded(row[name]) for name in nested}


def _unpadded(value: Any) -> Any:
    """Arrow gives an object every key that the object in any other row has, as null."""
    if isinstance(value, dict):
        return {key: _unpadded(inner) for key, inner in value.items() if inner is not None}
    return list(map(_unpadded, value)) if isinstance(value, list) else value


def _row(batch: Any) -> Any:
    try:
        return batch.to_pylist(maps_as_pydicts="strict")[0]
    except UnicodeError:
        return bad_text()
    except (ValueError, OverflowError, KeyError) as error:
        return Skip("malformed", f"a value cannot be read ({type(error).__name__})")
