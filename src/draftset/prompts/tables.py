"""The rows of a CSV or TSV file. Every cell is text, so `NA` and `0042` stay as they are."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import IO, TypeAlias

from draftset.prompts.files import (
    NoPromptColumn,
    Rows,
    SourceFile,
    Unreadable,
    bounded_lines,
    format_of,
)
from draftset.prompts.skips import MAX_ROW_SIZE, Skip, bad_text, listed, too_large

_Record: TypeAlias = tuple[int, list[str] | Skip]

_SEPARATORS = (",", ";", "\t", "|", ", ", "; ")  # people type a space after them
_ONE_COLUMN = "\x1f"  # a separator that text does not hold
_MAX_COLUMNS = 1000
HEAD = 30  # the header is looked for in this many rows


def table_rows(file: SourceFile, is_header: Callable[[list[str]], bool] | None) -> Rows:
    """Without `is_header` the file has no header, and its columns are numbered."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_SIZE))
    usual = "," if format_of(file.name) == ".csv" else "\t"
    heads = {
        separator: _head(file, separator) for separator in dict.fromkeys((usual, *_SEPARATORS))
    }
    header: list[str]
    if is_header is None:
        separator, header_line, header = _even_separator(heads) or usual, 0, []
    else:
        separator, header_line, header = find_header(heads, is_header)
    with file.text() as text:
        yield from named_rows(_records(text, separator), header_line, header)


def named_rows(records: Iterator[_Record], header_line: int, header: list[str]) -> Rows:
    for line, cells in records:
        if line > header_line and not (header and cells == header):  # joined files repeat it
            yield line, cells if isinstance(cells, Skip) else _row(header, cells)


def _row(header: list[str], cells: list[str]) -> dict[str, str] | Skip:
    if not header:
        return {str(number): cell for number, cell in enumerate(cells, 1)}
    if "".join(cells[len(header) :]).strip():
        found = f"{len(cells)} cells under {len(header)} columns"
        return Skip("malformed", f"{found}: put quotes around a cell that holds the separator")
    cells += [""] * (len(header) - len(cells))
    return {name: cell for name, cell in zip(header, cells, strict=False) if name.strip()}


def _head(file: SourceFile, separator: str) -> list[tuple[int, list[str]]]:
    head = []
    with file.text() as text, suppress(Unreadable):
        for line, cells in islice(_records(text, separator), HEAD):
            if isinstance(cells, list):
                head.append((line, [cell[:200] for cell in cells]))
    return head


def _even_separator(heads: dict[str, list[tuple[int, list[str]]]]) -> str | None:
    """One that gives every row the same number of cells."""
    for separator, head in heads.items():
        widths = {len(cells) for _, cells in head}
        if len(widths) == 1 and widths != {1}:
            return separator
    return None


def find_header(
    heads: dict[str, list[tuple[int, list[str]]]], is_header: Callable[[list[str]], bool]
) -> tuple[str, int, list[str]]:
    """The first row that names a prompt column. What stands above it is a title."""
    found = [
        (separator, line, cells, index)
        for separator, head in heads.items()
        for index, (line, cells) in enumerate(head)
        if is_header(cells) and not (index and _continues(head[index - 1], line, cells))
    ]
    if not found:
        return _no_header(heads)
    found.sort(key=lambda candidate: (candidate[1], -len(candidate[2])))
    separator, line, header, index = found[0]
    if len(_names(header)) == 1:  # it may itself be a title, such as "Conversations"
        below = [c for c in found if c[3] == index + 1 and len(_names(c[2])) > 1]
        separator, line, header, _ = below[0] if below else found[0]
    if not separator:  # in a sheet, whose title and notes may stand further above its table
        for _, number, cells, index in found:
            widths = [_width(row) for _, row in heads[""][index : index + 2]]
            if len(widths) == 2 and min(widths) > _width(header) and not _has_prose(cells):
                line, header = number, cells
                break
    if len(set(_names(header))) < len(_names(header)):
        raise Unreadable(line, f"two columns have one name: {listed(header)}")
    if len(header) == 1:
        return _ONE_COLUMN, line, header
    is_padded = all(name.startswith(" ") for name in header[1:])
    return (f"{separator} " if is_padded else separator), line, header


def _continues(above: tuple[int, list[str]], line: int, cells: list[str]) -> bool:
    """Whether a row is data under another, though a cell of it says "Question" or "Problem"."""
    is_as_wide = len(_names(above[1])) >= len(_names(cells)) > 1
    return above[0] == line - 1 and is_as_wide and _has_prose(cells)


def _has_prose(cells: list[str]) -> bool:
    return any(len(words := cell.split()) > 3 or (words[1:] and cell[-1] in ".?") for cell in cells)


def _width(cells: list[str]) -> int:
    return max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _names(header: list[str]) -> list[str]:
    return [name.strip().lower() for name in header if name.strip()]


def _no_header(heads: dict[str, list[tuple[int, list[str]]]]) -> tuple[str, int, list[str]]:
    separator = _even_separator(heads) or next(iter(heads))
    if not heads[separator]:
        return separator, 0, []
    line, cells = max(heads[separator], key=lambda record: len(_names(record[1])))
    if "\0" in "".join(cells):
        raise Unreadable(line, bad_text().detail)
    raise NoPromptColumn(
        line,
        f"no prompt among the columns {listed(cells)}\n"
        "  If that is the header, name the column with `columns: {prompt: NAME}`.\n"
        "  If the file has none, set `header: false` and `columns: {prompt: 1}`.",
    )


def _records(text: IO[str], separator: str) -> Iterator[_Record]:
    """Each row that is not empty, with the line that it starts on."""
    lines = enumerate(bounded_lines(text), 1)
    for number, line in lines:
        cells: list[str] | Skip
        if line is None:
            cells = too_large()
        elif '"' in line or len(separator) > 1:
            cells = _quoted_cells(number, line, lines, separator)
        else:
            cells = line.removesuffix("\n").split(separator, _MAX_COLUMNS)
        if isinstance(cells, list) and len(cells) > _MAX_COLUMNS:
            cells = Skip("too_large", f"the row is over the limit of {_MAX_COLUMNS:,} columns")
        if isinstance(cells, Skip) or any(map(str.strip, cells)):
            yield number, cells


def _quoted_cells(
    number: int, line: str, lines: Iterator[tuple[int, str | None]], separator: str
) -> list[str] | Skip:
    size = len(line)

    def further_lines() -> Iterator[str]:
        nonlocal size
        for _, further in lines:
            size += len(further) if further else MAX_ROW_SIZE
            if further is None or size > MAX_ROW_SIZE:
                raise Unreadable(number, f"{too_large().detail}, or a quote is never closed")
            yield further

    source = chain([line], further_lines())
    padded = len(separator) > 1
    try:
        return next(
            csv.reader(source, delimiter=separator[0], strict=True, skipinitialspace=padded)
        )
    except csv.Error:
        if size > len(line):
            raise Unreadable(number, "a quote opens here and is not closed properly") from None
        if separator in ("\t", _ONE_COLUMN):  # such files are often written with no quoting at all
            return line.removesuffix("\n").split(separator)
        return Skip("malformed", 'a quote is out of place: inside quotes, write it as ""')
