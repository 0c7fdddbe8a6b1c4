"""Reading a published release, from a disk or S3.

data/{train,validation}-*.parquet   the rows
token_counts.parquet                supervised tokens of the training split: dataset, token, count
calls.parquet                       where each kept reply lies in the store
"""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from draftset.errors import InputError
from draftset.records import Attempt
from draftset.release.manifest import FORMAT_VERSION, Manifest
from draftset.storage import Folder
from draftset.store.store import Store

Split: TypeAlias = Literal["train", "validation"]
SPLITS: tuple[Split, ...] = ("train", "validation")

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
    ]
)


class Release:
    """One immutable release."""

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
        version = msgspec.json.decode(data)["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"The release at {folder} has format version {version}, and this draftset reads "
                f"up to {FORMAT_VERSION}. Upgrade draftset."
            )
        return cls(folder, Manifest.model_validate_json(data))

    def batches(
        self, split: Split | None = None, columns: Sequence[str] | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The rows in their published order, training first, a few at a time."""
        for name in sorted(self.manifest.checksums):
            if name.startswith(f"data/{split or ''}"):
                with self.folder.open(name) as file:
                    parquet = pq.ParquetFile(file)
                    for group in range(parquet.num_row_groups):
                        yield from parquet.read_row_group(group, columns).to_batches()

    def token_counts(self) -> pa.Table:
        with self.folder.open("token_counts.parquet") as file:
            return pq.read_table(file)

    def attempts(self, dataset: str, *, last_only: bool = False) -> Iterator[Attempt]:
        """A dataset's published replies with their prompts as text, from the output's store.

        With `last_only`, just the reply that ends each conversation: its call holds the rest.
        """
        store = Store(Folder(self.folder.url.rsplit("/", 2)[0], self.folder.options))
        if not store.exists():
            raise InputError(
                f"The text of a release is in its output's store, and {store.folder} is not there."
                "\n  Use the release where it was made."
            )
        with self.folder.open("calls.parquet") as file:
            calls = pq.read_table(file, filters=[("dataset", "==", dataset)])
        if last_only:
            calls = calls.filter(calls["last"])
        columns = (calls[name].to_pylist() for name in ("segment", "group", "row", "sample_id"))
        places = sorted(zip(*columns, strict=True))
        # The store knows the names under which a reply was made, and they may have changed since.
        for place, attempt in zip(places, store.attempts(p[:3] for p in places), strict=True):
            yield msgspec.structs.replace(attempt, dataset=dataset, sample_id=place[3])


def latest_id(output: Folder) -> str | None:
    data = output.read("latest.json")
    try:
        return None if data is None else msgspec.json.decode(data, type=dict[str, str])["release"]
    except (msgspec.DecodeError, KeyError):
        raise InputError(
            f"{output.path('latest.json')} is damaged. A run writes it again."
        ) from None
