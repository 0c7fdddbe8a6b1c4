"""Keys, tokens and passwords in a text, by the rules of Kingfisher, a maintained scanner.

Only its `Scanner` is used, which works offline. Its `Validator` would try each key on the network.
"""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

# Some rules take more than linear time on a text that is full of false starts.
_WINDOW = 128_000
_OVERLAP = 16_000  # longer than a private key
_ESCAPES = (b"\\\\", b"\\"), (b"\\n", b"\n"), (b"\\t", b"\t"), (b'\\"', b'"')


def credential_in(text: str | bytes) -> str:
    """The kind of the first one found, such as `github-pat`, or nothing."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    if b"\\" in data:  # in JSON, such as a call's arguments, escapes hide where a key begins
        for escape, meaning in _ESCAPES:
            data = data.replace(escape, meaning)
    for start in range(0, max(len(data) - _OVERLAP, 1), _WINDOW - _OVERLAP):
        for finding in _scanner().scan(data[start : start + _WINDOW]):
            if finding.visible:  # the others, such as an account's id, are no secret by themselves
                return finding.rule_id.partition(".")[2]
    return ""


@cache
def _scanner() -> "Scanner":
    """Compiling the rules takes seconds, so the library keeps them in the user's cache folder."""
    from kingfisher_sdk import Scanner

    return Scanner(base64=False, redact=True)
