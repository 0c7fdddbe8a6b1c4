"""The store under OUTPUT/store.

format.json     its format version
segments/       sealed attempts
index.parquet   a cache of their summaries
prompts/        prepared conversations, also a cache
lease/          the run that may write
*.json          small notes, such as the last run's state
local/          the journal and the log; for an S3 output, under ~/.local/state/draftset instead
"""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import pyarrow as pa
from pydantic import BaseModel

from draftset.digest import digest
from draftset.errors import InputError
from draftset.gates.verdict import Rules
from draftset.records import Attempt
from draftset.storage import Folder, read_ahead
from draftset.store.index import Index
from draftset.store.journal import Journal
from draftset.store.lease import Lease
from draftset.store.record import Entry, Record, to_attempt
from draftset.store.segments import Segments, to_records

FORMAT_VERSION = 1

M = TypeVar("M", bound=BaseModel)

_indexes: dict[tuple[str, str], Index] = {}


class Label(NamedTuple):
    """Enough of an attempt to choose it by, without reading its text."""

    created: float
    key: str
    dataset: str
    verdict: str
    finish_reason: str


class Store:
    def __init__(self, output: Folder, snapshot: dict[str, int] | None = None) -> None:
        """With a `snapshot`, segments that were sealed after it are not seen."""
        self._snapshot = snapshot
        self.folder = output / "store"
        self.segments = Segments(self.folder / "segments")
        self.local = Path(self.folder.path("local")) if output.is_local else _state_folder(output)
        self.journal = Journal(self.local, self.segments)
        # Conversations are resumed in about the order in which they were stored.
        self._row_group = lru_cache(16)(self._read_row_group)

    def exists(self) -> bool:
        """Refuses a store that a newer draftset wrote."""
        data = self.folder.read("format.json")
        version = msgspec.json.decode(data)["format_version"] if data else 0
        if version > FORMAT_VERSION:
            raise InputError(
                f"The store at {self.folder} has format version {version}, and this draftset "
                f"reads up to {FORMAT_VERSION}. Upgrade draftset."
            )
        return data is not None

    def require(self) -> None:
        if not self.exists():
            output = self.folder.url.removesuffix("/store")
            raise InputError(f"No run has written to {output}. Give a run's output, or its recipe.")

    def create(self) -> None:
        if not self.exists():
            self.folder.write(
                "format.json", msgspec.json.encode({"format_version": FORMAT_VERSION})
            )

    def lease(self, purpose: str = "run") -> Lease:
        return Lease(self.folder / "lease" / purpose)

    def snapshot(self) -> dict[str, int]:
        return self.segments.sizes() if self._snapshot is None else self._snapshot

    def digest(self) -> str:
        """Changes whenever a segment comes, goes or changes size."""
        return digest(self.folder.url, self.snapshot())

    def index(self, rules: Rules) -> Index:
        """Up to date. A process keeps one index, which all its tasks share."""
        identity = self.folder.url, rules.digest
        index = _indexes.setdefault(identity, Index(self.folder, self.segments, rules))
        for other in _indexes.keys() - {identity}:
            _indexes.pop(other, None)
        index.update(list(self.snapshot()))
        return index

    def attempt(self, entry: Entry) -> Attempt:
        return to_attempt(self._record(entry.segment, entry.group, entry.row))

    def attempts(self, places: Iterable[tuple[str, int, int]]) -> Iterator[Attempt]:
        """By (segment, group, row), in the order of the store."""
        groups = (
            (segment, group, [row for *_, row in rows])
            for (segment, group), rows in groupby(sorted(places), key=lambda place: place[:2])
        )
        for records in read_ahead(
            self.segments.folder, lambda each: self.segments.records(*each), groups
        ):
            yield from map(to_attempt, records)

    def newest_first(self, wanted: Callable[[Label], bool] = bool) -> Iterator[Record]:
        """Unsealed attempts too, when they are on this machine."""
        seen: set[Label] = set()  # a journal can be sealed, or copied, while we read

        def is_due(label: Label) -> bool:
            is_new = label not in seen
            seen.add(label)
            return is_new and wanted(label)

        for record in reversed(list(self.journal.unsealed())):
            if is_due(Label(*(getattr(record, name) for name in Label._fields))):
                yield record
        names = list(self.snapshot())[::-1]
        for labelled in read_ahead(self.segments.folder, self._labels, names):
            for label, segment, group, row in labelled:
                if is_due(label):
                    yield self._record(segment, group, row)

    def read_note(self, name: str, shape: type[M]) -> M | None:
        data = self.folder.read(f"{name}.json")
        return None if data is None else shape.model_validate_json(data)

    def write_note(self, name: str, note: BaseModel) -> None:
        self.folder.write(f"{name}.json", note.model_dump_json(exclude_unset=True).encode())

    def _labels(self, segment: str) -> list[tuple[Label, str, int, int]]:
        groups = self.segments.read(segment, None, Label._fields)
        labelled = (
            (Label(**values), segment, group, row)
            for group, table in groups.items()
            for row, values in enumerate(table.to_pylist())
        )
        return sorted(labelled, reverse=True)

    def _record(self, segment: str, group: int, row: int) -> Record:
        return to_records(self._row_group(segment, group).slice(row, 1))[0]

    def _read_row_group(self, segment: str, group: int) -> pa.Table:
        return self.segments.read(segment, [group])[group]


def _state_folder(output: Folder) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    endpoint = output.options.get("endpoint_url") or os.environ.get("AWS_ENDPOINT_URL", "")
    return state / "draftset" / "outputs" / digest(output.url, endpoint)[:16]
