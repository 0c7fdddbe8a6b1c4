"""Printing text that came from a dataset, a model or a server."""

import re

from rich.text import Text

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """An escape sequence is shown instead of obeyed."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def safe(text: str, style: str = "") -> Text:
    """For rich, which would read markup in a plain string."""
    return Text(printable(text), style)
