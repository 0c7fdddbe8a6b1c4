"""Structure that a source stores as text: JSON, or the `repr` of Python data."""

import ast
import json
import re
import threading
import warnings
from typing import Any

from draftset.prompts.skips import check_depth, too_deep

# Python's parser takes some hundred times the memory of its input.
_MAX_PYTHON_SIZE = 500_000
_DECODER = json.JSONDecoder(strict=False)
_GAP = re.compile(r"[\s,]*")
_warning_filters = threading.Lock()


def parse(text: str) -> Any:
    """One value. Raises ValueError if the text is in neither notation."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise too_deep() from None
    except ValueError:
        value = _python_literal(text.strip())
    check_depth(value)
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
    check_depth(values)
    return values[0] if len(values) == 1 and isinstance(values[0], list) else values


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, (dict, list, bool)):
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    return "" if value is None or value != value else str(value)  # pandas writes a gap as NaN


def _python_literal(text: str) -> Any:
    if len(text) > _MAX_PYTHON_SIZE:
        raise ValueError("not JSON")
    try:
        with _warning_filters, warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(text)))
    except (SyntaxError, TypeError, MemoryError, RecursionError, OverflowError) as error:
        raise ValueError("neither JSON nor a Python literal") from error
