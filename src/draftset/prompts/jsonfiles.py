"""The rows of a JSON file, streamed: one to a line, in an array, or back to back.

The content decides, because JSON Lines often goes by the name `.json`.
"""

import json
import re
from typing import IO, Any

import msgspec

from draftset.prompts.files import Rows, SourceFile, Unreadable, bounded_lines, format_of
from draftset.prompts.skips import (
    MAX_ROW_SIZE,
    Skip,
    bad_text,
    is_too_deep,
    quoted,
    too_deep,
    too_large,
)

_CHUNK = 1 << 16
_SPREAD_OBJECT = re.compile(r'\s*\{(?:[ \t]*|.*[,\[{])\n(?:[ \t]*\n)*+(?:[ \t]*"|[ \t]+\{)')
_ARRAY = re.compile(r"\s*\[(?!.*\][ \t]*\n\s*[\[{])")  # unless it is the first of many lines
_ARRAY_OF_OBJECTS = re.compile(r"\s*\[\s*\{")
_GAP = re.compile(r"[\s,]*")
# A string ends with its line at the latest, so that a missing quote costs only its own row.
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\\n]++|\\.)*+(?:["\n]|(\\?)\Z)|[\[\]{}]', re.DOTALL)
_CLOSERS = {"{": "}", "[": "]", '"': '"\n'}
_DECODER = json.JSONDecoder()


def json_rows(file: SourceFile) -> Rows:
    with file.text() as text:
        for line, value in _Document(text).rows() if rows_span_lines(file) else _line_rows(text):
            yield line, too_deep() if is_too_deep(value) else value


def line_rows(file: SourceFile, limit: int) -> Rows:
    """Of any depth, from lines up to that long."""
    with file.text() as text:
        yield from _line_rows(text, limit)


def rows_span_lines(file: SourceFile) -> bool:
    with file.text() as text:
        head = text.read(_CHUNK)
    may_be_array = format_of(file.name) == ".json" or _ARRAY_OF_OBJECTS.match(head)
    return bool((may_be_array and _ARRAY.match(head)) or _SPREAD_OBJECT.match(head))


def _line_rows(text: IO[str], limit: int = MAX_ROW_SIZE) -> Rows:
    for number, line in enumerate(bounded_lines(text, limit), 1):
        if line is None:
            yield number, too_large()
        elif not line.isspace():
            yield number, json_line(line)


def json_line(line: str) -> Any:
    try:
        return msgspec.json.decode(line)
    except (ValueError, msgspec.MsgspecError, RecursionError):
        # Files that were joined with `cat` keep each part's byte-order mark.
        return _decode_leniently(line.lstrip("\ufeff").rstrip().removesuffix(","))


def _decode_leniently(text: str) -> Any:
    """The standard library also takes NaN, which Python programs write, and explains better."""
    try:
        return json.loads(text)
    except RecursionError:
        return too_deep()
    except ValueError as error:
        if "\0" in text:
            return bad_text()
        problem = getattr(error, "msg", "A number is too long").removesuffix(" starting at")
        return Skip("malformed", f"not valid JSON ({problem}): {quoted(text)}")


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
        if len(self._buffer) - self._position < _CHUNK // 2:
            self._read_more()
        try:
            value, end = _DECODER.raw_decode(self._buffer, self._position)
        except (ValueError, RecursionError):
            text = self._up_to_balance()
            return too_large() if text is None else _decode_leniently(text)
        self._advance(end)
        return value

    def _up_to_balance(self) -> str | None:
        """A long or bad row ends where its brackets balance. None if that is past the limit."""
        line, closers = self._line, _CLOSERS.get(self._buffer[self._position])
        if closers is None:
            raise Unreadable(line, "this is not valid JSON")
        pieces, size, depth, open_string = [], 0, 0, ""
        while True:
            piece = self._buffer[self._position :]
            end, depth, open_string = _balance(piece, depth, open_string)
            self._advance(self._position + (end or len(piece)))
            size += end or len(piece)
            if size <= MAX_ROW_SIZE:
                pieces.append(piece[:end])
            if end and piece[end - 1] in closers:
                return "".join(pieces) if size <= MAX_ROW_SIZE else None
            if end or not self._read_more():
                raise Unreadable(line, "the row that starts here is never closed")

    def _advance(self, end: int) -> None:
        self._line += self._buffer.count("\n", self._position, end)
        self._position = end

    def _read_more(self) -> bool:
        more = self._text.read(_CHUNK)
        if more:
            self._buffer, self._position = self._buffer[self._position :] + more, 0
        return bool(more)


def _balance(piece: str, depth: int, open_string: str) -> tuple[int | None, int, str]:
    """Where the depth comes back to zero; if it does not, the state for the next piece."""
    for token in _STRING_OR_BRACKET.finditer(open_string + piece):
        if token[1] is not None:
            return None, depth, '"' + token[1]
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth == 0:
            return token.end() - len(open_string), 0, ""
    return None, depth, ""
