"""The lines of SGLang's request log: `[TIME] {"timestamp": ..., "event": ..., ...}`."""

import re

from draftset.prompts.files import Unreadable

_FLAGS = "--log-requests --log-requests-level 3 --log-requests-format json"
WRONG_LEVEL = (
    "the log was written at a level that cuts requests short or leaves their text out.\n"
    f"  Start SGLang with {_FLAGS}, and move the files so far out of the source."
)
_WRONG_FORMAT = (
    "the log is in SGLang's text format, which cannot be read back.\n"
    f"  Start SGLang with {_FLAGS}, and move the files so far out of the source."
)
_HEAD = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\[[^\]\n]{0,80}\] )?"
    rb'(?:(?=\{"timestamp": ?"[^"]{0,40}", ?"event": ?"([a-z_.]{1,60})")'
    rb"|(?:Receive|Receive OpenAI|Finish): obj=)"
)


def event_of(line: bytes) -> tuple[str, int]:
    """The event's name, or nothing for any other line, and where its JSON begins."""
    head = _HEAD.match(line)
    if head is None:
        return "", 0
    if head[1] is None:
        raise Unreadable(0, _WRONG_FORMAT)
    return head[1].decode(), head.end()
