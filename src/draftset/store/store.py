"""The store under OUTPUT/store.

format.json     its format version
segments/       sealed attempts
unfinished/     the beginnings of replies that were under way
releases/       the private part of each release
calls/          for older releases, the attempts that they were made of
index.parquet   a cache of the attempts' heads
prompts/        prepared conversations, also a cache
lease/          the run that may write
*.json          small notes, such as the last run's state
local/          the journal and the log; for an S3 output, under ~/.local/state/draftset instead
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from draftset.digest import digest
from draftset.errors import InputError
from draftset.records import Attempt
from draftset.storage import Folder, read_ahead
from draftset.store.attempts import (
    AttemptHead,
    IndexedAttempt,
    Judge,
    Marks,
    PackedAttempt,
    judged_again,
    unpack,
)
from draftset.store.beginnings import Beginnings
from draftset.store.disowned import Disowned, Period
from draftset.store.index import Index
from draftset.store.journal import Journal
from draftset.store.lease import Lease
from draftset.store.notes import read_note
from draftset.store.segments import SegmentGone, Segments, packed_attempts

FORMAT_VERSION = 2

M = TypeVar("M", bound=BaseModel)
R = TypeVar("R")

_indexes: dict[tuple[str, str], Index] = {}


class _Format(msgspec.Struct):
    format_version: int


class Store:
    def __init__(self, output: Folder, snapshot: dict[str, int] | None = None) -> None:
        """With a `snapshot`, segments that were sealed after it are not seen."""
        self.output = output
        self._snapshot = snapshot
        self.folder = output / "store"
        self.segments = Segments(self.folder / "segments")
        self.scratch = self.folder / "scratch"  # for whoever holds the publishing lease
        self.local = Path(self.folder.path("local")) if output.is_local else _state_folder(output)
        self.journal = Journal(self.local, self.segments)
        self.beginnings = Beginnings(self.folder / "unfinished", Folder(self.local / "unfinished"))
        # Conversations are resumed in about the order in which they were stored.
        self._row_group = lru_cache(16)(self._read_row_group)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.output, self._snapshot)

    def frozen(self) -> "Store":
        """The store as it is now, so that what is gated is what is published."""
        return Store(self.output, self.snapshot())

    def exists(self) -> bool:
        return self._version() > 0

    def _version(self) -> int:
        """0 if there is no store. Refuses one that a newer draftset wrote."""
        data = self.folder.read("format.json")
        try:
            version = 0 if data is None else msgspec.json.decode(data, type=_Format).format_version
        except msgspec.DecodeError:
            raise InputError(
                f"{self.folder.path('format.json')} is damaged.\n"
                "  Remove it, and `draftset run` writes it again. No reply is lost."
            ) from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"The store at {self.folder} has format version {version}, and this draftset "
                f"reads up to {FORMAT_VERSION}. Upgrade draftset."
            )
        return version

    def require(self) -> None:
        if not self.exists():
            raise InputError(
                f"No run has written to {self.output}. Give a run's output, or its recipe."
            )

    def create(self) -> None:
        """Also the whole upgrade from format 1, whose files are read as they are."""
        if self._version() < FORMAT_VERSION:
            self.folder.write("format.json", msgspec.json.encode(_Format(FORMAT_VERSION)))

    def lease(self, purpose: str = "run") -> Lease:
        return Lease(self.folder / "lease" / purpose)

    def snapshot(self) -> dict[str, int]:
        return self.segments.sizes() if self._snapshot is None else self._snapshot

    def digest(self) -> str:
        """Changes whenever a segment comes, goes or changes size, or replies are disowned."""
        return digest(self.folder.url, self.snapshot(), self.disowned().model_dump())

    def disowned(self) -> Disowned:
        without_it = "replies from a server that was set aside or changed then count again"
        return self.read_note("disowned", Disowned, without_it) or Disowned()

    def disown(self, periods: list[Period]) -> None:
        self.write_note("disowned", self.disowned().including(periods))

    def index(self, rules: Judge) -> Index:
        """Up to date. A process keeps one index, which all its tasks share."""
        identity = self.folder.url, rules.digest
        index = _indexes.setdefault(identity, Index(self.folder, self.segments, rules))
        for other in _indexes.keys() - {identity}:
            _indexes.pop(other, None)
        self.steadily(index.update)
        return index

    def steadily(self, read: Callable[[list[str]], R]) -> R:
        """`read` gets the segments' names, and again if some are merged while it reads."""
        while True:
            try:
                return read(list(self.snapshot()))
            except SegmentGone:
                if self._snapshot is not None:
                    raise

    def clear_drafts(self, *, at_once: bool = False) -> None:
        inside = [self.folder / name for name in ("segments", "unfinished", "prompts", "calls")]
        for folder in self.output, self.folder, *inside, Folder(self.local / "unfinished"):
            folder.clear_drafts(at_once=at_once)

    def attempt(self, head: IndexedAttempt) -> Attempt:
        return unpack(self._packed(head))

    def find(self, wanted: Marks) -> Iterator[PackedAttempt]:
        """In the order of the store. Each is taken out of `wanted`, which keeps what is missing."""

        def places(name: str) -> Iterator[tuple[str, int, list[int]]]:
            table, sizes = self.segments.read_whole(name, ["key", "created"])
            groups = np.split(wanted.in_rows(table), np.cumsum(sizes))
            return ((name, n, np.flatnonzero(e).tolist()) for n, e in enumerate(groups) if e.any())

        folder = self.segments.folder
        while wanted:
            with suppress(SegmentGone):
                groups = chain.from_iterable(read_ahead(folder, places, self.snapshot()))
                for found in read_ahead(folder, lambda each: self.segments.attempts(*each), groups):
                    yield from filter(wanted.take, found)
                return

    def newest_first(
        self,
        wanted: Callable[[AttemptHead, str], bool] = lambda head, dataset: True,
        rules: Judge | None = None,
    ) -> Iterator[PackedAttempt]:
        """Unsealed attempts too, when they are on this machine. `wanted` is given each one's head
        and dataset, so that no other's text is read. With `rules`, the verdicts are theirs."""
        seen: set[tuple[float, str]] = set()  # a journal can be sealed, or copied, while we read

        def is_due(head: AttemptHead, dataset: str) -> bool:
            is_new = (head.created, head.key) not in seen
            seen.add((head.created, head.key))
            return is_new and wanted(head, dataset)

        def judged(packed: PackedAttempt) -> PackedAttempt:
            return judged_again(packed, rules) if rules else packed

        for packed in map(judged, reversed(list(self.journal.unsealed()))):
            if is_due(packed, packed.dataset):
                yield packed
        while True:
            with suppress(SegmentGone):  # then again, passing over those that were seen
                names, read = list(self.snapshot())[::-1], partial(self._heads, rules=rules)
                for heads in read_ahead(self.segments.folder, read, names):
                    for head, dataset in heads:
                        if is_due(head, dataset):
                            yield from map(judged, self._wherever(head))
                return

    def read_note(self, name: str, shape: type[M], without_it: str = "") -> M | None:
        return read_note(self.folder, name, shape, without_it)

    def write_note(self, name: str, note: BaseModel) -> None:
        self.folder.write(f"{name}.json", note.model_dump_json(exclude_unset=True).encode())

    def _heads(self, segment: str, rules: Judge | None) -> list[tuple[IndexedAttempt, str]]:
        """Each with its dataset, newest first."""
        rows = self.segments.heads(segment, rules, ["dataset"]).to_pylist()
        datasets = [row.pop("dataset") for row in rows]
        heads = zip((IndexedAttempt(**row) for row in rows), datasets, strict=True)
        return sorted(heads, key=lambda each: each[0].created, reverse=True)

    def _wherever(self, head: IndexedAttempt) -> list[PackedAttempt]:
        try:
            return [self._packed(head)]
        except SegmentGone:
            (wanted := Marks()).add_attempt(head)
            return list(self.find(wanted))

    def _packed(self, head: IndexedAttempt) -> PackedAttempt:
        return packed_attempts(self._row_group(head.segment, head.group).slice(head.row, 1))[0]

    def _read_row_group(self, segment: str, group: int) -> pa.Table:
        return self.segments.read(segment, [group])[group]


def _state_folder(output: Folder) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    endpoint = output.options.get("endpoint_url") or os.environ.get("AWS_ENDPOINT_URL", "")
    return state / "draftset" / "outputs" / digest(output.url, endpoint)[:16]
