"""The rows of a `.txt` file: one prompt a line, unless it is JSON or a table by another name."""

import re
from collections.abc import Callable
from itertools import islice

from draftset.prompts.files import Rows, SourceFile, bounded_lines
from draftset.prompts.jsonfiles import json_rows
from draftset.prompts.skips import bad_text, too_large
from draftset.prompts.tables import table_rows

_HEAD = 30  # lines
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:.*[]}",[{]\s*\Z', re.DOTALL)


def text_rows(file: SourceFile, is_header: Callable[[list[str]], bool] | None) -> Rows:
    with file.text() as text:
        head = [line for line in islice(bounded_lines(text), _HEAD) if line and line.strip()]
    if head and (_JSON.match(head[0]) or head[0].strip() in ("[", "{")):
        return json_rows(file)
    tabs = {line.strip().count("\t") for line in head}
    is_tabbed = len(head) > 1 and len(tabs) == 1 and tabs != {0}
    names = re.split(r"[\t,;]", head[0]) if head else []
    is_named = is_header and all(len(name.split()) < 3 for name in names) and is_header(names)
    return table_rows(file, is_header) if is_tabbed or is_named else _lines(file)


def _lines(file: SourceFile) -> Rows:
    with file.text() as text:
        for number, line in enumerate(bounded_lines(text), 1):
            if line is None:
                yield number, too_large()
            elif "\0" in line:
                yield number, bad_text()
            elif prompt := line.lstrip("\ufeff").strip():
                yield number, {"text": prompt}
