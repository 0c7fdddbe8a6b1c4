"""The rows of an Excel sheet, with each cell as text. openpyxl is slow to import."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime, time
from functools import cache
from itertools import islice
from typing import Any, TypeAlias

from draftset.errors import InputError
from draftset.prompts.files import Rows, SourceFile
from draftset.prompts.skips import Skip, listed, printable
from draftset.prompts.tables import HEAD, find_header, named_rows

_IsHeader: TypeAlias = Callable[[list[str]], bool]
_Numbered: TypeAlias = Iterator[tuple[int, list[Any]]]


def sheet_rows(file: SourceFile, is_header: _IsHeader | None, title: str) -> Rows:
    with ExitStack() as stack:
        sheet = _sheet(file, _book(file, stack, values=True).worksheets, is_header, title)
        line, header = find_header({"": _head(sheet)}, is_header)[1:] if is_header else (0, [])
        # openpyxl gives values or formulas. Most sheets never need the second reading.
        formulas = cache(lambda: _numbered(_book(file, stack, values=False)[sheet.title]))
        # A cell with no heading is a remark in the margin, and not a sign of a lost quote.
        records = ((n, cells[: len(header) or None]) for n, cells in _records(sheet, formulas))
        yield from named_rows(records, line, header)


def _book(file: SourceFile, stack: ExitStack, *, values: bool) -> Any:
    import openpyxl

    data = stack.enter_context(file.binary())
    with _faults():
        book = openpyxl.load_workbook(data, read_only=True, data_only=values)
    return stack.enter_context(closing(book))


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


def _numbered(sheet: Any) -> _Numbered:
    sheet.reset_dimensions()  # some programs state too small a size, which would hide rows
    return enumerate(sheet.iter_rows(), 1)


def _records(sheet: Any, formulas: Callable[[], _Numbered] | None = None) -> _Numbered:
    """Each row that is not empty."""
    rows = _numbered(sheet)
    while True:
        with _faults():
            batch = [(line, _texts(line, cells, formulas)) for line, cells in islice(rows, HEAD)]
        if not batch:
            return
        yield from ((line, cells) for line, cells in batch if any(str(c).strip() for c in cells))


def _texts(line: int, cells: list[Any], formulas: Callable[[], _Numbered] | None) -> list[Any]:
    """A formula that a script wrote has no value yet, and looks like a blank cell with a style."""
    texts = list(map(_text, cells))
    if formulas and any(map(_is_blank, cells)):
        written = next(row for number, row in formulas() if number == line)
        for index, cell in enumerate(written):
            if cell.data_type == "f" and _is_blank(cells[index]):
                problem = f"the formula in cell {cell.coordinate} has no value"
                texts[index] = Skip("malformed", f"{problem}: open the workbook and save it")
    return texts


def _is_blank(cell: Any) -> bool:
    """A cell that the file does not store at all has no coordinate."""
    return cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")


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
