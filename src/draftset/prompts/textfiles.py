"""The rows of a `.txt` file: one prompt a line, unless it is JSON or a table by another name."""

import re
from collections.abc import Callable
from itertools import islice

from draftset.prompts.files import Rows, SourceFile, Unreadable, bounded_lines
from draftset.prompts.jsonfiles import json_rows
from draftset.prompts.skips import bad_text, too_large
from draftset.prompts.tables import table_rows

_HEAD = 30  # lines
_JSON = re.compile(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:.*[]}",[{]\s*\Z', re.DOTALL)
_EXCHANGE = re.compile(r"(?im)^(q|question)\d*:.*\n(a|answer)\d*:")


def text_rows(file: SourceFile, is_header: Callable[[list[str]], bool] | None) -> Rows:
    with file.text() as text:
        head = [line for line in islice(bounded_lines(text), _HEAD) if line and line.strip()]
    if head and (_JSON.match(head[0]) or head[0].strip() in ("[", "{")):
        return json_rows(file)
    if _EXCHANGE.search("".join(head)):
        raise Unreadable(
            1,
            "its lines are questions and their answers, and each line would be a prompt\n"
            "  Remove the answers, or save it as a table with the columns `question` and `answer`.",
        )
    is_tabbed = len(head) > 1 and _mostly_hold(head, "\t")
    is_table = is_tabbed or (is_header and head and _has_header(head, is_header))
    return table_rows(file, is_header) if is_table else _lines(file)


def _has_header(head: list[str], is_header: Callable[[list[str]], bool]) -> bool:
    """A prompt may begin "Hello, chat", so the lines below must have its columns too."""
    for separator in "\t,;|":
        for index, line in enumerate(head):
            names = line.split(separator)
            are_names = separator == "\t" or all(len(name.split()) < 3 for name in names)
            is_above_rows = separator == "\t" or _mostly_hold(head[index + 1 :], separator)
            if (is_above_rows if names[1:] else not index) and are_names and is_header(names):
                return True
    return False


def _mostly_hold(lines: list[str], separator: str) -> bool:
    return 2 * sum(separator in line.strip() for line in lines) > len(lines)


def _lines(file: SourceFile) -> Rows:
    with file.text() as text:
        for number, line in enumerate(bounded_lines(text), 1):
            if line is None:
                yield number, too_large()
            elif "\0" in line:
                yield number, bad_text()
            elif prompt := line.lstrip("\ufeff").strip():
                yield number, {"text": prompt}
