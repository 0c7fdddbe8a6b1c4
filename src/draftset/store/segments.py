"""Segments: immutable Parquet files of attempts, each row group of one dataset."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from draftset.errors import DraftsetError
from draftset.storage import Folder
from draftset.store.attempts import PackedAttempt, schema_of

_SCHEMA = schema_of(PackedAttempt)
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
                columns = {field: [getattr(r, field) for r in group] for field in _SCHEMA.names}
                writer.write_table(pa.table(columns, _SCHEMA))

    def read(
        self, name: str, groups: Iterable[int] | None = None, columns: Sequence[str] | None = None
    ) -> dict[int, pa.Table]:
        with self._open(name) as file:
            wanted = range(file.num_row_groups) if groups is None else groups
            return {
                group: file.read_row_group(group, columns, use_threads=False) for group in wanted
            }

    def read_whole(self, name: str, columns: Sequence[str]) -> tuple[pa.Table, list[int]]:
        """With the number of rows in each group. Far quicker than a group at a time."""
        with self._open(name) as file:
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
            return file.read(columns, use_threads=False), sizes

    def attempts(self, name: str, group: int, rows: Sequence[int]) -> list[PackedAttempt]:
        return packed_attempts(self.read(name, [group])[group].take(rows))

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
