"""Every stored attempt's head, by key. Building it reads no tokens.

`index.parquet` saves opening thousands of segments. It is only a cache: rows of segments that are
gone are ignored, and segments that it lacks are read. It leaves out the attempts that a run has
found to be superseded, so it grows with the live replies and not with the nights.
"""

import threading
from collections.abc import Iterable, KeysView, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from draftset.records import Origin
from draftset.storage import Folder, read_ahead
from draftset.store.attempts import IndexedAttempt, Judge, Marks, schema_of
from draftset.store.segments import Segments

_INDEXED = schema_of(IndexedAttempt)
_FEW_VALUES = {"finish_reason", "verdict", "called", "segment", *Origin.__struct_fields__}
_CACHE = "index.parquet"


class Index:
    def __init__(self, folder: Folder, segments: Segments, rules: Judge) -> None:
        self._folder = folder
        self._segments = segments
        self._rules = rules
        self._lock = threading.Lock()
        self._is_saved = False
        self._clear()

    def __len__(self) -> int:
        return sum(map(len, self._tables))

    @property
    def repeats(self) -> int:
        """Attempts beyond each call's first."""
        return len(self) - len(self._by_key)

    def keys(self) -> KeysView[str]:
        return self._by_key.keys()

    def attempts(self, key: str) -> Sequence[IndexedAttempt]:
        """Oldest first."""
        return self._by_key.get(key, ())

    def update(self, names: list[str]) -> None:
        """Make it the index of these segments, reading only those that are new to it."""
        with self._lock:
            if not self._indexed <= set(names):
                self._clear()
            if not self._indexed and names:
                self._add_cache(names)
            missing = [name for name in names if name not in self._indexed]
            read = partial(self._segments.heads, rules=self._rules)
            tables = read_ahead(self._segments.folder, read, missing)
            for name, table in zip(missing, tables, strict=True):
                self._add(table, [name])

    def retire(self, superseded: Marks) -> None:
        with self._lock:
            tables, indexed = self._tables, self._indexed
            if superseded:
                self._clear()
                for table in tables:
                    self._add(table.filter(~superseded.in_rows(table)), indexed)

    def save(self) -> None:
        with self._lock:
            if not self._is_saved:
                table = pa.concat_tables([_INDEXED.empty_table(), *self._tables])
                stamp = {"rules": self._rules.digest, "segments": " ".join(sorted(self._indexed))}
                with self._folder.writing(_CACHE) as draft:
                    stamped = table.replace_schema_metadata(stamp)
                    pq.write_table(stamped, draft, write_page_checksum=True)
                self._is_saved = True

    def _clear(self) -> None:
        self._by_key: dict[str, tuple[IndexedAttempt, ...]] = {}
        self._tables: list[pa.Table] = []
        self._indexed: set[str] = set()
        self._is_saved = False

    def _add_cache(self, segments: list[str]) -> None:
        if data := self._folder.read(_CACHE):
            with suppress(pa.ArrowException, OSError, KeyError):  # a damaged one is built again
                table = pq.read_table(pa.py_buffer(data), page_checksum_verification=True)
                stamp = table.schema.metadata or {}
                if stamp[b"rules"].decode() == self._rules.digest and table.schema == _INDEXED:
                    cached = set(stamp[b"segments"].decode().split())
                    table = table.filter(pc.is_in(table["segment"], pa.array(segments)))
                    self._add(table, cached.intersection(segments))
                    self._is_saved = cached == self._indexed

    def _add(self, table: pa.Table, segments: Iterable[str]) -> None:
        self._tables.append(table)
        self._indexed.update(segments)
        self._is_saved = False
        for batch in table.to_batches(50_000):
            columns = [
                _shared(column.to_pylist()) if name in _FEW_VALUES else column.to_pylist()
                for name, column in zip(_INDEXED.names, batch.columns, strict=True)
            ]
            for attempt in map(IndexedAttempt, *columns):
                self.insert(attempt)

    def insert(self, attempt: IndexedAttempt) -> None:
        """By itself, it is for one that no segment has: it is never saved."""
        known = self._by_key.get(attempt.key)
        if known is None:
            self._by_key[attempt.key] = (attempt,)
        # A partial publish stores a copy of the live journal, so an attempt can come twice.
        elif all(
            (other.created, other.digest) != (attempt.created, attempt.digest) for other in known
        ):
            self._by_key[attempt.key] = tuple(
                sorted((*known, attempt), key=lambda each: each.created)
            )


def _shared(values: list[Any]) -> list[Any]:
    """Equal values as one object, which a million attempts then only point at."""
    known: dict[Any, Any] = {}
    return [known.setdefault(value, value) for value in values]
