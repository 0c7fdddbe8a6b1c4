"""Segments: immutable Parquet files of attempts, each row group of one dataset."""

import time
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import chain

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from draftset.errors import DraftsetError
from draftset.storage import Folder, read_ahead
from draftset.store.attempts import AttemptHead, Judge, PackedAttempt, judged_again, schema_of

_SCHEMA = schema_of(PackedAttempt)
_HEAD = AttemptHead.__struct_fields__
_DEFAULTS = {f.name: f.default for f in msgspec.structs.fields(PackedAttempt) if not f.required}
_GROUP_BYTES = 8 << 20
_ONE_REQUEST_BYTES = 1 << 20


class SegmentGone(DraftsetError):
    """It was listed, and has since been merged into another."""


def new_name(beside: str = "") -> str:
    """Names sort by time: now, or that of the name `beside`."""
    moment = beside.partition("-")[0] or f"{time.time_ns() // 1000:016d}"
    return f"{moment}-{uuid.uuid4().hex[:8]}"


class Segments:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._listed: dict[str, int] = {}

    def sizes(self) -> dict[str, int]:
        """Bytes by name, oldest first."""
        # A listing beside a merge can miss both the old segments and the new one.
        earlier, listed = self.folder.sizes(), self.folder.sizes()
        while not earlier.keys() <= listed.keys():
            earlier, listed = listed, self.folder.sizes()
        self._listed = {name: size for name, size in listed.items() if name.endswith(".parquet")}
        return dict(self._listed)

    def write(self, name: str, attempts: Iterable[PackedAttempt]) -> None:
        groups = _row_groups(attempts)
        if (first := next(groups, None)) is None:
            return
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
            for group in chain([first], groups):
                writer.write_table(_table(group, _SCHEMA.names))

    def read(
        self, name: str, groups: Iterable[int], columns: Sequence[str] | None = None
    ) -> dict[int, pa.Table]:
        with self._open(name) as file:
            return {
                group: _completed(file.read_row_group(group, columns, use_threads=False), columns)
                for group in groups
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

    def all_of(self, names: Sequence[str]) -> Iterator[PackedAttempt]:
        """One request for each segment."""
        for name, data in zip(names, read_ahead(self.folder, self._bytes, names), strict=True):
            with self._open(name, data) as file:
                for group in range(file.num_row_groups):
                    yield from packed_attempts(file.read_row_group(group, use_threads=False))

    def _bytes(self, name: str) -> bytes:
        if (data := self.folder.read(name)) is None:
            raise self._gone(name)
        return data

    def _gone(self, name: str) -> SegmentGone:
        return SegmentGone(f"{self.folder.path(name)} was removed while it was read. Run again.")

    def _judged_again(self, name: str, group: int, rules: Judge, columns: list[str]) -> pa.Table:
        stored = packed_attempts(self.read(name, [group])[group])
        return _table([judged_again(each, rules) for each in stored], columns)

    @contextmanager
    def _open(self, name: str, data: bytes | None = None) -> Iterator[pq.ParquetFile]:
        is_small = self._listed.get(name, _ONE_REQUEST_BYTES) < _ONE_REQUEST_BYTES
        if data is None and is_small and not self.folder.is_local:
            data = self._bytes(name)
        source = self.folder.open(name) if data is None else nullcontext(pa.BufferReader(data))
        with self._minding_merges(name), source as file:
            try:
                yield pq.ParquetFile(file, page_checksum_verification=True)
            except (pa.ArrowInvalid, OSError) as error:
                if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                    raise  # the storage failed; Arrow's own complaints are bare, with no errno
                raise DraftsetError(
                    f"The segment {self.folder.path(name)} is damaged: {error}\n"
                    "  Restore it from a backup, or remove it to generate its replies again."
                ) from error

    @contextmanager
    def _minding_merges(self, name: str) -> Iterator[None]:
        try:
            yield
        except DraftsetError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                raise self._gone(name) from error
            raise


def packed_attempts(table: pa.Table) -> list[PackedAttempt]:
    return [PackedAttempt(**row) for row in table.to_pylist()]


def _table(attempts: list[PackedAttempt], names: Sequence[str]) -> pa.Table:
    fields = zip(*map(msgspec.structs.astuple, attempts), strict=True)
    columns = dict(zip(PackedAttempt.__struct_fields__, fields, strict=True))
    return pa.table({name: columns[name] for name in names}, pa.schema(map(_SCHEMA.field, names)))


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
