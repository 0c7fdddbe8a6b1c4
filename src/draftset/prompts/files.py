"""One file of a source: its format by its name, and its bytes or text, decompressed."""

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeAlias

import pyarrow as pa

from draftset.errors import InputError
from draftset.prompts.skips import MAX_ROW_SIZE

# The line (or, in a binary file, the row) and what stands there: a value or a Skip.
Rows: TypeAlias = Iterator[tuple[int, Any]]
# Of a file's name, and a stamp that changes when its content may have.
IsKnown: TypeAlias = Callable[[str, str], bool]

SHEETS = (".xlsx", ".xlsm")
DOCUMENTS = (".txt", *SHEETS)  # beside files of the other formats, these are mostly notes
LOG = ".log"  # beside files of any other format, it is mostly some program's output
FORMATS = (".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".csv", ".tsv", *DOCUMENTS, LOG)
_ROTATED_LOG = re.compile(r"\.log[.-]\d[\d._-]*\Z")
_TAIL_BYTES = 4096
_DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    # Unlike the zstandard package, Arrow notices a stream that is cut short.
    ".zst": lambda path: pa.input_stream(str(path), compression="zstd"),
}


class Unreadable(Exception):
    """A fault after which no later row of the file can be trusted."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(line, problem)
        self.line = line
        self.problem = problem


class ColumnsUnclear(InputError):
    """The source needs its columns named, which a recipe and a command do in different ways."""


class NoPromptColumn(Unreadable):
    """A table's header names no column that could hold the prompt."""


def nothing_known(name: str, stamp: str) -> bool:
    return False


def format_of(name: str) -> str:
    """`.jsonl` for `Train.JSONL.gz`, and `.log` for `box_0.log.2026-12-29_01`."""
    path = PurePosixPath(name.lower())
    plain = path.with_suffix("") if path.suffix in _DECOMPRESSORS else path
    return LOG if _ROTATED_LOG.search(plain.name) else plain.suffix


def without_stray_logs(names: list[str]) -> list[str]:
    return [name for name in names if format_of(name) != LOG] or names


@dataclass(frozen=True)
class SourceFile:
    name: str  # as the user knows it
    path: Path  # on this machine

    def binary(self) -> IO[bytes]:
        decompress = _DECOMPRESSORS.get(PurePosixPath(self.name.lower()).suffix)
        return decompress(self.path) if decompress else self.path.open("rb")

    def text(self) -> IO[str]:
        """Bytes that are not UTF-8 become lone surrogates, so that they cost only their row."""
        return io.TextIOWrapper(self.binary(), encoding="utf-8-sig", errors="surrogateescape")

    def tail(self) -> bytes:
        """Its last bytes, decompressed."""
        with self.binary() as data:
            if isinstance(data, io.BufferedReader):
                data.seek(max(0, self.path.stat().st_size - _TAIL_BYTES))
            tail = b""
            while chunk := data.read(1 << 20):
                tail = (tail + chunk)[-_TAIL_BYTES:]
        return tail


def bounded_lines(text: IO[str], limit: int = MAX_ROW_SIZE) -> Iterator[str | None]:
    """None stands for a line over the limit, which is passed over without being held."""
    while line := text.readline(limit + 1):
        if len(line) <= limit:
            yield line
            continue
        while line and not line.endswith("\n"):
            line = text.readline(MAX_ROW_SIZE)
        yield None
