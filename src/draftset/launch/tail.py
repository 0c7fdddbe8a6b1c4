"""Makes the end of a server's log fit to print."""

import re

LONGEST_LINE = 500
_COLOUR_OR_CONTROL = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_LOGGED_KEY = re.compile(r"""(api_key['"]?[=:] ?)(['"]).*?(?<!\\)\2""")


def readable(log: str, lines: int, secret: str) -> str:
    """The last lines, with no API key, terminal codes or overdrawn progress bars."""
    if secret:
        log = log.replace(secret, "<key>")
    return "\n".join(_clean(line) for line in log.rstrip().split("\n")[-lines:])


def _clean(line: str) -> str:
    line = line.rstrip("\r").rpartition("\r")[2]
    # A unit that someone else wrote may have logged a key that we were never told.
    line = _LOGGED_KEY.sub(r"\1<key>", _COLOUR_OR_CONTROL.sub("", line))
    return line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]} ..."
