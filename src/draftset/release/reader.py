"""Reading a published release, from a disk or S3."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Literal, TypeAlias

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import ValidationError

from draftset.errors import InputError
from draftset.records import Attempt
from draftset.release.calls import FILE as CALLS
from draftset.release.calls import read_calls
from draftset.release.manifest import FORMAT_VERSION, Manifest
from draftset.release.private import holder_of, output_of, private_part
from draftset.release.token_counts import count_tokens
from draftset.storage import Folder
from draftset.store.attempts import Marks, unpack
from draftset.store.store import Store

Split: TypeAlias = Literal["train", "validation"]
SPLITS: tuple[Split, ...] = ("train", "validation")

TOKEN_COUNTS = "token_counts.parquet"
ROW_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("dataset", pa.string()),
        ("sample_id", pa.string()),
        ("sample", pa.int32()),
        ("turn", pa.int32()),
        ("input_ids", pa.list_(pa.int32())),
        ("loss_mask", pa.list_(pa.uint8())),
        ("seq_len", pa.int32()),
        ("finish_reason", pa.string()),
        ("exact", pa.bool_()),
        ("variant", pa.string()),  # empty in a dataset without variants
    ]
)


class _Versioned(msgspec.Struct):
    format_version: int


class Damaged(InputError):
    """A release that is not as it was written."""


class Release:
    """One immutable release. In its own output, its manifest is the whole one of the store."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest

    @classmethod
    def open(cls, folder: Folder) -> "Release":
        """`folder` is an output, for its latest release, or one release's own folder."""
        if latest := latest_id(folder):
            folder = folder / "releases" / latest
        data = folder.read("manifest.json")
        if data is None:
            raise InputError(f"There is no release at {folder}. `draftset run` makes one.")
        try:
            version = msgspec.json.decode(data, type=_Versioned).format_version
            if version > FORMAT_VERSION:
                raise InputError(
                    f"The release at {folder} has format version {version}, and this draftset "
                    f"reads up to {FORMAT_VERSION}. Upgrade draftset."
                )
            manifest = Manifest.model_validate_json(data)
        except (msgspec.DecodeError, ValidationError):
            raise _damaged(folder, "manifest.json") from None
        return cls(folder, _whole(folder, manifest) or manifest)

    def verify(self) -> None:
        """Raises if a file is damaged. On S3 it reads only the end of each Parquet file."""
        for name, checksum in self.manifest.checksums.items():
            with _reading(self.folder, name) as file:
                if self.folder.is_local:
                    if hashlib.file_digest(file, "sha256").hexdigest() != checksum:
                        raise _damaged(self.folder, name)
                elif name.endswith(".parquet"):
                    pq.read_metadata(file)
        if CALLS not in self.manifest.checksums:
            private = private_part(self.folder)
            if not _whole(self.folder, self.manifest):
                raise _damaged(private, "manifest.json")
            for name in CALLS, TOKEN_COUNTS:
                with _reading(private, name) as file:
                    pq.read_metadata(file)

    def read(self, name: str) -> bytes:
        """One of its files, held to its checksum."""
        data = self.folder.read(name)
        if data is None or hashlib.sha256(data).hexdigest() != self.manifest.checksums[name]:
            raise _damaged(self.folder, name)
        return data

    def batches(
        self, split: Split | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The rows in their published order, training first, a few at a time."""
        for name in sorted(self.manifest.checksums):
            if name.startswith(f"data/{split or ''}"):
                with _reading(self.folder, name) as file:
                    parquet = pq.ParquetFile(file)
                    for group in range(parquet.num_row_groups):
                        yield from _row_group(parquet, group, columns).to_batches()

    def token_counts(self) -> pa.Table:
        """A release that was copied out of its output is counted again."""
        with (
            suppress(InputError),
            _reading(holder_of(self.folder, TOKEN_COUNTS), TOKEN_COUNTS) as file,
        ):
            return pq.read_table(file)
        return count_tokens(self.batches("train", ["dataset", "input_ids", "loss_mask"]))

    def attempts(self, dataset: str, *, last_only: bool = False) -> Iterator[Attempt]:
        """A dataset's published replies with their prompts as text, from the output's store.

        With `last_only`, just the reply that ends each conversation: its call holds the rest.
        """
        store = Store(output_of(self.folder))
        if not store.exists():
            raise InputError(
                f"The text of a release is in its output's store, and {store.folder} is not there."
                "\n  Use the release where it was made."
            )
        calls = read_calls(self.folder, store).filter(pc.field("dataset") == dataset)
        if last_only:
            calls = calls.filter(calls["last"])
        # The store knows the names under which a reply was made, and they may have changed since.
        places = {key: place for place, key in enumerate(calls["key"].to_pylist())}
        columns = {"sample_id", "variant"}.intersection(calls.column_names)
        names = {column: calls[column].to_pylist() for column in columns}
        for packed in store.find(wanted := Marks.of(calls)):
            its = {column: values[places[packed.key]] for column, values in names.items()}
            yield msgspec.structs.replace(unpack(packed), dataset=dataset, **its)
        if wanted:
            raise InputError(
                f"{store.folder} no longer has all the replies of {dataset} in this release.\n"
                "  Restore its segments from a backup, or export a format that holds only tokens."
            )


def _row_group(file: pq.ParquetFile, group: int, columns: Sequence[str] | None) -> pa.Table:
    """An older release has no `variant`."""
    rows, wanted = file.read_row_group(group, columns), columns or ROW_SCHEMA.names
    if "variant" not in wanted or "variant" in rows.column_names:
        return rows
    blanks = pa.repeat("", file.metadata.row_group(group).num_rows)
    return rows.add_column(min(wanted.index("variant"), rows.num_columns), "variant", blanks)


def _whole(release: Folder, shared: Manifest) -> Manifest | None:
    """None also for a trainer whose keys open the releases and not the store."""
    if release.url.endswith(f"/releases/{shared.release}"):
        with suppress(InputError, ValidationError):
            return Manifest.model_validate_json(private_part(release).read("manifest.json") or b"")
    return None


@contextmanager
def _reading(folder: Folder, name: str) -> Iterator[Any]:
    if not folder.exists(name):
        raise _damaged(folder, name)
    with folder.open(name) as file:
        try:
            yield file
        except pa.ArrowInvalid:
            raise _damaged(folder, name) from None


def _damaged(release: Folder, name: str) -> Damaged:
    return Damaged(
        f"{release.path(name)} is missing or damaged.\n"
        "  `draftset run` publishes the latest release anew, from the stored replies."
    )


def latest_id(output: Folder) -> str | None:
    data = output.read("latest.json")
    try:
        return None if data is None else msgspec.json.decode(data, type=dict[str, str])["release"]
    except (msgspec.DecodeError, KeyError):
        raise InputError(
            f"{output.path('latest.json')} is damaged. A run writes it again."
        ) from None
