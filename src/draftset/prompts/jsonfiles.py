"""The rows of a JSON file, streamed: one to a line, in an array, or back to back.

The content decides, because JSON Lines often goes by the name `.json`.
"""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import IO, Any

import msgspec

from draftset.prompts.files import Rows, SourceFile, Unreadable, bounded_lines
from draftset.prompts.skips import MAX_ROW_SIZE, Skip, bad_text, too_deep, too_large

_CHUNK = 1 << 16
_SPREAD_OBJECT = re.compile(r'\s*\{[ \t]*\n|\s*\{.*[,\[{]\n[ \t]+["{]')
_ARRAY = re.compile(r"\s*\[(?!.*\][ \t]*\n\s*\[)")
_GAP = re.compile(r"[\s,]*")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_DECODER = json.JSONDecoder()


def json_rows(file: SourceFile) -> Rows:
    with file.text() as text:
        head = text.read(_CHUNK)
    with file.text() as text:
        if _ARRAY.match(head) or _SPREAD_OBJECT.match(head):
            yield from _Document(text).rows()
        else:
            yield from _line_rows(text)


def _line_rows(text: IO[str]) -> Rows:
    for number, line in enumerate(bounded_lines(text), 1):
        if line is None:
            yield number, too_large()
        elif not line.isspace():
            try:
                yield number, msgspec.json.decode(line)
            except (ValueError, msgspec.MsgspecError, RecursionError):
                # Files that were joined with `cat` keep each part's byte-order mark.
                yield number, _decode_leniently(line.lstrip("\ufeff").rstrip().removesuffix(","))


def _decode_leniently(text: str) -> Any:
    """The standard library also takes NaN, which Python programs write, and explains better."""
    try:
        return json.loads(text)
    except RecursionError:
        return too_deep()
    except ValueError as error:
        if "\0" in text:
            return bad_text()
        return Skip("malformed", f"not valid JSON: {getattr(error, 'msg', 'a number is too long')}")


class _Document:
    """Rows that span lines. It holds one at a time, and counts lines so as to name a bad one."""

    def __init__(self, text: IO[str]) -> None:
        self._text = text
        self._buffer = ""
        self._position = 0
        self._line = 1

    def rows(self) -> Rows:
        in_array = False
        while first := self._next_character():
            if first == ("]" if in_array else "["):
                in_array = not in_array
                self._position += 1
            else:
                yield self._line, self._row()
        if in_array:
            raise Unreadable(self._line, "the array is never closed, so the file may be cut short")

    def _next_character(self) -> str:
        while True:
            gap = _GAP.match(self._buffer, self._position)
            self._advance(gap.end() if gap else self._position)
            if self._position < len(self._buffer) or not self._read_more():
                return self._buffer[self._position : self._position + 1]

    def _row(self) -> Any:
        for attempt in count():
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
                if end == len(self._buffer) and self._read_more():  # a number may go on
                    continue
            except (ValueError, RecursionError):
                if attempt < 2 and self._is_short() and self._read_more():
                    continue
                end = self._end_of_row()
                value = _decode_leniently(self._buffer[self._position : end])
            self._advance(end)
            return value

    def _is_short(self) -> bool:
        return len(self._buffer) - self._position < _CHUNK

    def _end_of_row(self) -> int:
        """Where the brackets balance: a bad row inside them costs only itself."""
        if self._buffer[self._position] not in '{["':
            raise Unreadable(self._line, "this is not valid JSON")
        while (end := next(self._balanced_ends(), None)) is None:
            if len(self._buffer) - self._position > MAX_ROW_SIZE:
                raise Unreadable(self._line, f"{too_large().detail}, or is never closed")
            if not self._read_more():
                raise Unreadable(self._line, "the row is never closed: is a quote missing?")
        return end

    def _balanced_ends(self) -> Iterator[int]:
        depth = 0
        for token in _STRING_OR_BRACKET.finditer(self._buffer, self._position):
            depth += (token[0] in "[{") - (token[0] in "]}")
            if depth == 0 and (token[0] in "]}" or token.end() < len(self._buffer) - 1):
                yield token.end()

    def _advance(self, end: int) -> None:
        self._line += self._buffer.count("\n", self._position, end)
        self._position = end

    def _read_more(self) -> bool:
        """Doubles what is held, so that a long row is scanned only a few times."""
        more = self._text.read(max(_CHUNK, len(self._buffer) - self._position))
        if more:
            self._buffer, self._position = self._buffer[self._position :] + more, 0
        return bool(more)
