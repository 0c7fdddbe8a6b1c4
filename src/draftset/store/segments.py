"""Segments: immutable Parquet files of attempts, each row group of one dataset."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from draftset.errors import DraftsetError
from draftset.storage import Folder
from draftset.store.attempts import AttemptHead, Judge, PackedAttempt, judged_again, schema_of

_SCHEMA = schema_of(PackedAttempt)
_HEAD = AttemptHead.__struct_fields__
_DEFAULTS = {f.name: f.default for f in msgspec.structs.fields(PackedAttempt) if not f.required}
_GROUP_BYTES = 8 << 20


class Segments:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def sizes(self) -> dict[str, int]:
        """Bytes by name, oldest first."""
        return {name: n for name, n in self.folder.sizes().items() if name.endswith(".parquet")}

    def write(self, name: str, attempts: Iterable[PackedAttempt]) -> None:
        with (
            self.folder.writing(name) as draft,
            pq.ParquetWriter(
                draft,
                _SCHEMA,
                compression="zstd",
                use_dictionary=False,
                write_statistics=False,
                write_page_checksum=True,
            ) as writer,
        ):
            for group in _row_groups(attempts):
                writer.write_table(_table(group, _SCHEMA.names))

    def read(
        self, name: str, groups: Iterable[int] | None = None, columns: Sequence[str] | None = None
    ) -> dict[int, pa.Table]:
        with self._open(name) as file:
            wanted = range(file.num_row_groups) if groups is None else groups
            return {
                group: _completed(file.read_row_group(group, columns, use_threads=False), columns)
                for group in wanted
            }

    def read_whole(self, name: str, columns: Sequence[str]) -> tuple[pa.Table, list[int]]:
        """With the number of rows in each group. Far quicker than a group at a time."""
        with self._open(name) as file:
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
            return _completed(file.read(columns, use_threads=False), columns), sizes

    def heads(self, name: str, rules: Judge | None, more: Sequence[str] = ()) -> pa.Table:
        """As indexed attempts, with `more` columns. Verdicts are those of `rules`, if given."""
        columns = [*_HEAD, *more]
        table, sizes = self.read_whole(name, [*columns, "rules"])
        if rules and table["rules"].unique().to_pylist() != [rules.digest]:
            judged = (self._judged_again(name, n, rules, columns) for n in range(len(sizes)))
            table = pa.concat_tables(judged)
        place = {
            "segment": pa.repeat(name, len(table)),
            "group": pa.array(np.repeat(range(len(sizes)), sizes), pa.int32()),
            "row": pa.array([row for size in sizes for row in range(size)], pa.int32()),
        }
        return pa.table({each: table[each].combine_chunks() for each in columns} | place)

    def attempts(self, name: str, group: int, rows: Sequence[int]) -> list[PackedAttempt]:
        return packed_attempts(self.read(name, [group])[group].take(rows))

    def _judged_again(self, name: str, group: int, rules: Judge, columns: list[str]) -> pa.Table:
        stored = packed_attempts(self.read(name, [group])[group])
        return _table([judged_again(each, rules) for each in stored], columns)

    @contextmanager
    def _open(self, name: str) -> Iterator[pq.ParquetFile]:
        with self.folder.open(name) as file:
            try:
                yield pq.ParquetFile(file, page_checksum_verification=True)
            except (pa.ArrowInvalid, OSError) as error:
                if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                    raise  # the storage failed; Arrow's own complaints are bare, with no errno
                raise DraftsetError(
                    f"The segment {self.folder.path(name)} is damaged: {error}\n"
                    "  Restore it from a backup, or remove it to generate its replies again."
                ) from error


def packed_attempts(table: pa.Table) -> list[PackedAttempt]:
    return [PackedAttempt(**row) for row in table.to_pylist()]


def _table(attempts: list[PackedAttempt], names: Sequence[str]) -> pa.Table:
    columns = {name: [getattr(each, name) for each in attempts] for name in names}
    return pa.table(columns, pa.schema(map(_SCHEMA.field, names)))


def _completed(table: pa.Table, columns: Sequence[str] | None) -> pa.Table:
    """With the columns that did not exist yet when the segment was written."""
    for name in _DEFAULTS.keys() & set(columns or ()) - set(table.column_names):
        table = table.append_column(name, pa.repeat(_DEFAULTS[name], len(table)))
    return table


def _row_groups(attempts: Iterable[PackedAttempt]) -> Iterator[list[PackedAttempt]]:
    groups: dict[str, list[PackedAttempt]] = defaultdict(list)
    sizes: dict[str, int] = defaultdict(int)
    for packed in attempts:
        groups[packed.dataset].append(packed)
        # The text is about as large as the ids.
        sizes[packed.dataset] += 2 * (len(packed.prompt_ids) + len(packed.output_ids))
        if sizes[packed.dataset] >= _GROUP_BYTES:
            del sizes[packed.dataset]
            yield groups.pop(packed.dataset)
    yield from groups.values()
