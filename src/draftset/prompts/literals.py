"""Structure that a source stores as text: JSON, or the `repr` of Python data."""

import ast
import json
import re
import threading
import warnings
from typing import Any

from draftset.prompts.skips import MAX_DEPTH, Skip, check_depth, too_deep

# Python's parser takes some hundred times the memory of its input.
_MAX_PYTHON_SIZE = 500_000
_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,]*")
_STRING = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_KEYWORD = re.compile(rf"{_STRING}|(?<![\w.-])([\w.-]++)\s*=", re.DOTALL)
# pandas writes a list as NumPy prints it: with no commas, or as array([...], dtype=object). Python
# would glue two texts with no comma between them into one.
_NUMPY = re.compile(
    rf"""(?P<end>{_STRING}|[]}})])(?P<gap>\s+(?=['"[{{]|array\())?"""
    r"|\barray(?=\()|,\s*dtype=(?:\w+|'[^']*')",
    re.DOTALL,
)
_warning_filters = threading.Lock()


def parse(text: str) -> Any:
    """One value. Raises ValueError if the text is in neither notation."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise too_deep() from None
    except ValueError:
        value = _python_literal(text.strip())
    _check_depth(value, text)
    return value


def parse_several(text: str) -> list[Any]:
    """A list, a single value, or JSON values back to back."""
    values: list[Any] = []
    position = 0
    try:
        while (gap := _GAP.match(text, position)) and gap.end() < len(text):
            value, position = _DECODER.raw_decode(text, gap.end())
            values.append(value)
    except (ValueError, RecursionError):
        values = [parse(text)]
    _check_depth(values, text)
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def parse_at(text: str, position: int) -> tuple[Any, int]:
    """The JSON value that starts there, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, position)
    except RecursionError:
        raise too_deep() from None
    check_depth(value)
    return value, end


def parse_keywords(text: str) -> Any:
    """A call's arguments, such as `city="Oslo", days=2`."""
    return parse("{" + _KEYWORD.sub(_as_key, text) + "}")


def _check_depth(value: Any, text: str) -> None:
    """Counting brackets is far faster than walking, and mostly enough."""
    if text.count("{") + text.count("[") + text.count("(") >= MAX_DEPTH:
        check_depth(value)


def _as_key(found: re.Match[str]) -> str:
    return f'"{found[1]}":' if found[1] else found[0]


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Skip):  # a cell that costs its row only if it is used
        raise value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, (dict, list, bool)):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    return "" if value is None or value != value else str(value)  # pandas writes a gap as NaN


def _python_literal(text: str) -> Any:
    if len(text) > _MAX_PYTHON_SIZE:
        raise ValueError("not JSON")
    text = _NUMPY.sub(lambda found: (found["end"] or "") + "," * bool(found["gap"]), text)
    try:
        with _warning_filters, warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(text)))
    except (SyntaxError, TypeError, MemoryError, RecursionError, OverflowError) as error:
        raise ValueError("neither JSON nor a Python literal") from error
