"""Every stored attempt's summary, by key. Building it reads no tokens.

`index.parquet` saves opening thousands of segments. It is only a cache: rows of segments that are
gone are ignored, and segments that it lacks are read.
"""

import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from draftset.gates.verdict import Rules
from draftset.storage import Folder, read_ahead
from draftset.store.record import Entry, Summary, schema_of, to_attempt, to_record
from draftset.store.segments import Segments, to_records

_SUMMARY = schema_of(Summary)
_ENTRY = schema_of(Entry)
_FEW_VALUES = {"finish_reason", "verdict", "called", "segment"}
_CACHE = "index.parquet"


class Index:
    def __init__(self, folder: Folder, segments: Segments, rules: Rules) -> None:
        self._folder = folder
        self._segments = segments
        self._rules = rules
        self._lock = threading.Lock()
        self._clear()

    def attempts(self, key: str) -> Sequence[Entry]:
        """Oldest first."""
        return self._entries.get(key, ())

    def update(self, names: list[str]) -> None:
        """Make it the index of these segments, reading only those that are new to it."""
        with self._lock:
            if not self._indexed <= set(names):
                self._clear()
            if not self._indexed and names:
                self._add(self._read_cache(names))
                self._cached = len(self._indexed)
            missing = [name for name in names if name not in self._indexed]
            for table in read_ahead(self._segments.folder, self._summarise, missing):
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
        self._entries: dict[str, tuple[Entry, ...]] = {}
        self._tables: list[pa.Table] = []
        self._indexed: set[str] = set()
        self._cached = 0

    def _read_cache(self, segments: list[str]) -> pa.Table:
        if data := self._folder.read(_CACHE):
            with suppress(pa.ArrowException, OSError):  # a damaged cache is built again
                table = pq.read_table(pa.py_buffer(data), page_checksum_verification=True)
                if table.schema.metadata[b"rules"].decode() == self._rules.digest:
                    return table.filter(pc.is_in(table["segment"], pa.array(segments)))
        return _ENTRY.empty_table()

    def _summarise(self, segment: str) -> pa.Table:
        table, sizes = self._segments.read_whole(segment, [*_SUMMARY.names, "rules"])
        if table["rules"].unique().to_pylist() != [self._rules.digest]:
            table = pa.concat_tables(self._judge_again(segment, n) for n in range(len(sizes)))
        groups = [group for group, size in enumerate(sizes) for _ in range(size)]
        place = [segment] * len(table), groups, [row for size in sizes for row in range(size)]
        columns = table.select(_SUMMARY.names).combine_chunks().columns
        return pa.table([*columns, *place], schema=_ENTRY)

    def _judge_again(self, segment: str, group: int) -> pa.Table:
        stored = to_records(self._segments.read(segment, [group])[group])
        judged = (to_record(to_attempt(record), self._rules) for record in stored)
        return pa.Table.from_pylist([msgspec.structs.asdict(each) for each in judged], _SUMMARY)

    def _add(self, table: pa.Table) -> None:
        self._tables.append(table)
        self._indexed.update(table["segment"].unique().to_pylist())
        for batch in table.to_batches(50_000):
            columns = [
                map(sys.intern, column.to_pylist()) if name in _FEW_VALUES else column.to_pylist()
                for name, column in zip(_ENTRY.names, batch.columns, strict=True)
            ]
            for entry in map(Entry, *columns):
                self._insert(entry)

    def _insert(self, entry: Entry) -> None:
        known = self._entries.get(entry.key)
        if known is None:
            self._entries[entry.key] = (entry,)
        # A partial publish stores a copy of the live journal, so an attempt can come twice.
        elif all((other.created, other.digest) != (entry.created, entry.digest) for other in known):
            self._entries[entry.key] = tuple(sorted((*known, entry), key=lambda each: each.created))
