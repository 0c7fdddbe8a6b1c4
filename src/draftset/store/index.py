"""Every stored attempt's head, by key. Building it reads no tokens.

`index.parquet` saves opening thousands of segments. It is only a cache: rows of segments that are
gone are ignored, and segments that it lacks are read.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from draftset.records import Origin
from draftset.storage import Folder, read_ahead
from draftset.store.attempts import IndexedAttempt, Judge, schema_of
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
        self._clear()

    def attempts(self, key: str) -> Sequence[IndexedAttempt]:
        """Oldest first."""
        return self._by_key.get(key, ())

    def update(self, names: list[str]) -> None:
        """Make it the index of these segments, reading only those that are new to it."""
        with self._lock:
            if not self._indexed <= set(names):
                self._clear()
            if not self._indexed and names:
                self._add(self._read_cache(names))
                self._cached = len(self._indexed)
            missing = [name for name in names if name not in self._indexed]
            read = partial(self._segments.heads, rules=self._rules)
            for table in read_ahead(self._segments.folder, read, missing):
                self._add(table)

    def save(self) -> None:
        with self._lock:
            if self._cached < len(self._indexed):
                table = pa.concat_tables(self._tables)
                with self._folder.writing(_CACHE) as draft:
                    stamped = table.replace_schema_metadata({"rules": self._rules.digest})
                    pq.write_table(stamped, draft, write_page_checksum=True)
                self._cached = len(self._indexed)

    def _clear(self) -> None:
        self._by_key: dict[str, tuple[IndexedAttempt, ...]] = {}
        self._tables: list[pa.Table] = []
        self._indexed: set[str] = set()
        self._cached = 0

    def _read_cache(self, segments: list[str]) -> pa.Table:
        if data := self._folder.read(_CACHE):
            with suppress(pa.ArrowException, OSError):  # a damaged cache is built again
                table = pq.read_table(pa.py_buffer(data), page_checksum_verification=True)
                is_current = table.schema.metadata[b"rules"].decode() == self._rules.digest
                if is_current and table.schema == _INDEXED:
                    return table.filter(pc.is_in(table["segment"], pa.array(segments)))
        return _INDEXED.empty_table()

    def _add(self, table: pa.Table) -> None:
        self._tables.append(table)
        self._indexed.update(table["segment"].unique().to_pylist())
        for batch in table.to_batches(50_000):
            columns = [
                _shared(column.to_pylist()) if name in _FEW_VALUES else column.to_pylist()
                for name, column in zip(_INDEXED.names, batch.columns, strict=True)
            ]
            for attempt in map(IndexedAttempt, *columns):
                self._insert(attempt)

    def _insert(self, attempt: IndexedAttempt) -> None:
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
