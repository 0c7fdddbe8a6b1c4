"""Why a row is left out, and the limits that a row must keep to."""

import re
from collections.abc import Iterable
from typing import Any, Literal, TypeAlias

MAX_ROW_SIZE = 16_000_000
MAX_DEPTH = 64
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")

Reason: TypeAlias = Literal[
    "malformed",
    "bad_text",
    "too_large",
    "too_deep",
    "unknown_shape",
    "no_prompt",
    "unknown_role",
    "image",
    "bad_tools",
    "bad_tool_call",
    "bad_tool_result",
    "control_tokens",
    "contaminated",
    "placeholder",
    "not_an_opening",
    "credentials",
    "filtered",
    "health_check",
    "own_request",
    "aborted",
    "not_a_chat",
    "other_model",
    "incomplete",
    "no_reply",
    "several_replies",
    "other_call",
    "failed",
    "no_content",
    "folded",
    "other_language",
    "short_prompt",
    "long_prompt",
]
UNSELECTED = "other_language", "short_prompt", "long_prompt"
# These rows are as their maker meant them, so they are no sign that a source is misread.
SOUND = (
    *("contaminated", "placeholder", "not_an_opening", "credentials", "filtered"),
    *("health_check", "own_request", "aborted", "other_call", "failed", "no_content", "folded"),
    *UNSELECTED,
)


class Skip(Exception):
    """One row cannot be used. Raised while it is converted, and handed on as a value."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}"

    def without_quotes(self) -> "Skip":
        """For a row that may hold a secret, or name a user."""
        return Skip(self.reason, _QUOTED.sub("[not shown]", self.detail))


def too_large() -> Skip:
    return Skip("too_large", f"the row is over the limit of {MAX_ROW_SIZE // 10**6} MB")


def too_deep() -> Skip:
    return Skip("too_deep", f"the row nests deeper than the limit of {MAX_DEPTH} levels")


def bad_text() -> Skip:
    return Skip("bad_text", "the text is not valid Unicode; save the file as UTF-8")


def is_too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    if type(value) is dict:
        value = value.values()
    elif type(value) is not list:
        return False
    if not levels:
        return True
    for child in value:  # noqa: SIM110 (`any` takes twice as long, and every row comes here)
        if type(child) is not str and is_too_deep(child, levels - 1):
            return True
    return False


def check_depth(value: Any) -> None:
    if is_too_deep(value):
        raise too_deep()


def quoted(value: object, width: int = 40) -> str:
    """A user's value in a message: short, on one line, and with no terminal escapes."""
    text = str(value)
    return repr(text if len(text) <= width else text[:width] + "...")


def listed(names: Iterable[object]) -> str:
    shown = [quoted(name) for name in names]
    return ", ".join([*shown[:20], "..."] if len(shown) > 20 else shown) or "none"


def printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
