"""The rows of an Excel sheet, with each cell as text. openpyxl is slow to import."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from itertools import islice
from typing import Any, TypeAlias

from draftset.errors import InputError
from draftset.prompts.files import Rows, SourceFile
from draftset.prompts.skips import Skip, listed, printable
from draftset.prompts.tables import HEAD, find_header, named_rows

_IsHeader: TypeAlias = Callable[[list[str]], bool]


def sheet_rows(file: SourceFile, is_header: _IsHeader | None, title: str) -> Rows:
    import openpyxl

    with file.binary() as data:
        with _faults():
            book = openpyxl.load_workbook(data, read_only=True, data_only=True)
        with closing(book):
            sheet = _sheet(file, book.worksheets, is_header, title)
            line, header = find_header({"": _head(sheet)}, is_header)[1:] if is_header else (0, [])
            # A cell with no heading is a remark in the margin, and not a sign of a lost quote.
            records = ((n, cells[: len(header) or None]) for n, cells in _records(sheet))
            yield from named_rows(records, line, header)


def _sheet(file: SourceFile, sheets: list[Any], is_header: _IsHeader | None, title: str) -> Any:
    """The one that is named, or else the only one that could hold the prompts."""
    if title:
        found = [sheet for sheet in sheets if sheet.title.lower() == title.lower()]
    else:
        shown = [sheet for sheet in sheets if sheet.sheet_state == "visible" and _head(sheet)]
        found = [s for s in shown if not is_header or any(is_header(c) for _, c in _head(s))]
        found = [s for s in found if s.title.lower() == "train"] or found or shown[:1] or sheets[:1]
    if len(found) != 1:
        problem = f"has no sheet {title!r}" if title else "has prompts on several sheets"
        titles = listed(sheet.title for sheet in found or sheets)
        raise InputError(f"{printable(file.name)} {problem}.\n  Set `split` to one of {titles}.")
    return found[0]


def _head(sheet: Any) -> list[tuple[int, list[str]]]:
    return [(line, list(map(str, cells))) for line, cells in islice(_records(sheet), HEAD)]


def _records(sheet: Any) -> Iterator[tuple[int, list[Any]]]:
    """Each row that is not empty."""
    sheet.reset_dimensions()  # some programs state too small a size, which would hide rows
    rows = enumerate(sheet.iter_rows(), 1)
    while True:
        with _faults():
            batch = [(line, list(map(_text, cells))) for line, cells in islice(rows, HEAD)]
        if not batch:
            return
        yield from ((line, cells) for line, cells in batch if any(str(c).strip() for c in cells))


def _text(cell: Any) -> str | Skip:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if cell.data_type == "e":
        return Skip("malformed", f"cell {cell.coordinate} holds the error {printable(str(value))}")
    if isinstance(value, str):
        return unescape(value).replace("\r\n", "\n")
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    if isinstance(value, float):
        return f"{value:.15g}"  # as many digits as Excel shows
    return "" if value is None else str(value)


@contextmanager
def _faults() -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and charts that it leaves out
            yield
    except Exception as error:  # a damaged workbook fails in the zip, the XML or anywhere between
        raise OSError(str(error) or type(error).__name__) from error
