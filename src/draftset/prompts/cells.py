"""What one cell holds, as messages: a text, parts of one, a list of turns, or a system prompt."""

import re
from contextlib import suppress
from typing import Any

from draftset.prompts import literals
from draftset.prompts.literals import as_text
from draftset.prompts.messages import NEXT_TURN, are_parts, content_of
from draftset.prompts.skips import Skip, quoted

_LISTED_MESSAGES = re.compile(r"""\s*\[\s*(\[|array\(\[)?\s*\{\s*["'](role|content|from)["']""")
_LISTED = re.compile(r"""\s*\[\s*\{?\s*["']""")
_SENTENCE_END = re.compile(r"[.?!:](\s|\Z)")


def user_message(content: Any) -> dict[str, Any]:
    return {"role": "user", "content": content}


def system_content(value: Any) -> Any:
    """Text, blocks of text, or a whole message. Other data is shown as JSON."""
    if isinstance(value, bool):  # it only says whether there was one
        return ""
    found = value
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(ValueError):
            found = literals.parse(value)
    if isinstance(found, list) and len(found) == 1 and isinstance(found[0], dict):
        found = found[0] if "role" in found[0] else found
    if isinstance(found, dict) and are_parts([found]):
        found = [found]
    if isinstance(found, dict) and found.keys() <= {"role", "parts", "content"}:
        found = value = content_of(found) or value
    is_text = isinstance(value, list) and all(isinstance(each, str) for each in value)
    return found if is_text or are_parts(found) else as_text(value)


def messages_of(value: Any) -> list[Any]:
    """From a text, a list of messages or of user turns, or (BFCL) a list of messages per turn."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = _listed_in(value)
    if not isinstance(value, list):
        return [value if isinstance(value, dict) else user_message(value)]
    if are_parts(value):
        return [user_message(value)]
    messages: list[Any] = []
    for turn in value:
        if isinstance(turn, dict):
            messages.append(turn)
        else:
            messages += [NEXT_TURN] if messages else []
            entries = turn if isinstance(turn, list) else [turn]
            messages += [
                user_message(entry) if isinstance(entry, str) else entry for entry in entries
            ]
    return messages


def _listed_in(text: str) -> Any:
    """The messages, parts or sentences that a cell lists, or else its text."""
    lists_messages = _LISTED_MESSAGES.match(text)
    if not (lists_messages or _LISTED.match(text)):
        return text
    try:
        value = literals.parse(text)
    except ValueError:
        if lists_messages and text.rstrip().endswith("}]"):
            raise Skip("malformed", f"the list of messages is not JSON: {quoted(text)}") from None
        return text
    if not isinstance(value, list):
        return text
    are_sentences = all(isinstance(each, str) and each.count(" ") for each in value)
    are_sentences = are_sentences and any(map(_SENTENCE_END.search, value))
    return value if lists_messages or are_sentences or are_parts(value) else text
