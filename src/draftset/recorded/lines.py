"""Files with a row to a line, which may be growing, and may be renamed or compressed later."""

import io
from collections.abc import Iterator
from typing import IO

from draftset.digest import digest_of
from draftset.prompts.files import LOG, SourceFile, format_of
from draftset.prompts.jsonfiles import rows_span_lines
from draftset.prompts.logs import holds_batches
from draftset.prompts.skips import MAX_ROW_SIZE

_BUFFER = 1 << 20
_MARK_BYTES = 1024


def is_of_lines(file: SourceFile) -> bool:
    kind = format_of(file.name)
    if kind not in (LOG, ".jsonl", ".ndjson") or holds_batches(file):
        return False
    return kind == LOG or not rows_span_lines(file)


def head_of(file: SourceFile) -> str:
    """Names a file by its first line. Empty until that is whole."""
    with Lines(file) as lines:
        first = next(iter(lines), b"")
    return digest_of(first) if first and first.endswith(b"\n") else ""


class Lines:
    """It only moves forward. Offsets are those of the decompressed bytes."""

    def __init__(self, file: SourceFile) -> None:
        self.offset = 0
        raw = file.binary()
        self._seeks = isinstance(raw, io.BufferedReader)
        self._data: IO[bytes] = io.BufferedReader(raw, _BUFFER)  # type: ignore[type-var]

    def __enter__(self) -> "Lines":
        return self

    def __exit__(self, *_: object) -> None:
        self._data.close()

    def __iter__(self) -> Iterator[bytes | None]:
        """None stands for a line over the limit."""
        while line := self._read(MAX_ROW_SIZE + 1):
            if len(line) <= MAX_ROW_SIZE:
                yield line
                continue
            while line and not line.endswith(b"\n"):
                line = self._read(MAX_ROW_SIZE)
            yield None

    def go_to(self, offset: int) -> None:
        if self._seeks:
            self.offset = self._data.seek(offset)
        while self.offset < offset and (
            data := self._data.read(min(_BUFFER, offset - self.offset))
        ):
            self.offset += len(data)

    def mark_before(self, offset: int) -> str:
        """Goes there. The mark differs if the file no longer has what it had up to there."""
        self.go_to(start := max(0, offset - _MARK_BYTES))
        data = self._data.read(offset - start)
        self.offset += len(data)
        return digest_of(data)

    def _read(self, most: int) -> bytes:
        line = self._data.readline(most)
        self.offset += len(line)
        return line
