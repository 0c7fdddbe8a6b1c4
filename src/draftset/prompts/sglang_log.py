"""The lines of SGLang's request log: `[TIME] {"timestamp": ..., "event": ..., ...}`."""

import re
from typing import Any

from draftset.prompts.files import Rows, SourceFile, Unreadable, bounded_lines
from draftset.prompts.jsonfiles import json_line
from draftset.prompts.logged_calls import LoggedCall, as_object, check_not_ours, texts_in
from draftset.prompts.skips import Skip, is_too_deep, too_deep, too_large

_FLAGS = "--log-requests --log-requests-level 3 --log-requests-format json"
WRONG_LEVEL = (
    "the log was written at a level that cuts requests short or leaves their text out.\n"
    f"  Start SGLang with {_FLAGS}, and move the files so far out of the source."
)
_WRONG_FORMAT = (
    "the log is in SGLang's text format, which cannot be read back.\n"
    f"  Start SGLang with {_FLAGS}, and move the files so far out of the source."
)
_NO_MESSAGES = (
    "SGLang logs no messages for /generate, and 0.5.9 none at all; `replies: recorded` reads ids"
)
_WITH_MESSAGES, _TOKENISED = "request.received.openai", "request.received"
_HEAD_SIZE = 400
_CUT_HALF = 1024  # level 2 keeps so many characters from each end, with three dots between
_CUT_SIZE = 2 * _CUT_HALF + 3
_REQUEST_ID = re.compile(r'"rid": ?"([^"]*)')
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


def check_is_traffic(request_id: str) -> None:
    if request_id.startswith("HEALTH"):
        raise Skip("health_check", "SGLang sent it to see that the model answers")
    check_not_ours(request_id)


def is_request(row: dict[str, Any]) -> bool:
    return row.get("event") == _WITH_MESSAGES and "obj" in row


def call_in(request: dict[str, Any]) -> LoggedCall:
    body = as_object(request["obj"])
    check_not_ours(body.get("rid"))
    if not isinstance(body.get("messages"), list):
        raise Skip("other_call", "it is not a chat, but an embedding, a completion or the like")
    if any(map(is_cut_text, texts_in([body["messages"], body.get("tools")]))):
        raise Skip("incomplete", f"SGLang cut a text short: start it with {_FLAGS}")
    return LoggedCall(body["messages"], body.get("tools"))


def request_rows(file: SourceFile) -> Rows:
    """A row for each request, and for each line of other JSON. A last line that has no line
    break is still being written."""
    requests = _Requests()
    with file.text() as text:
        for number, line in enumerate(bounded_lines(text), 1):
            try:
                row = too_large() if line is None else requests.row_in(number, line)
            except Unreadable as fault:
                raise Unreadable(number, fault.problem) from None
            if row is not None:
                yield number, row
    # A file from both sides of a restart at the right level loses only the rows that were cut.
    if requests.first_cut and not requests.has_longer:
        raise Unreadable(requests.first_cut, WRONG_LEVEL)


class _Requests:
    """A chat is logged as it arrives, and again once it is token ids. Others have only that."""

    def __init__(self) -> None:
        self.first_cut = 0
        self.has_longer = False
        self._awaited = 0

    def row_in(self, number: int, line: str) -> Any:
        event, start = event_of(line[:_HEAD_SIZE].encode(errors="replace"))
        if event == _TOKENISED and line.endswith("\n"):
            return self._without_messages(line)
        if event != _WITH_MESSAGES and (event or not line.startswith("{")):
            return None
        row = json_line(line[start:])
        if isinstance(row, Skip) and not line.endswith("\n"):
            return None
        if event:
            self._awaited += 1
            for text in () if self.has_longer else texts_in(row):
                self.has_longer |= len(text) > _CUT_SIZE
                self.first_cut = self.first_cut or number * is_cut_text(text)
        return too_deep() if is_too_deep(row) else row

    def _without_messages(self, line: str) -> Skip | None:
        if '"input_ids":' not in line:
            raise Unreadable(0, WRONG_LEVEL)
        request_id = found[1] if (found := _REQUEST_ID.search(line, 0, _HEAD_SIZE)) else ""
        skip = Skip("no_content", _NO_MESSAGES)
        try:
            check_is_traffic(request_id)
        except Skip as other:
            skip = other.with_traceback(None)
        # A chat's two lines share no id, so they can only be counted.
        if self._awaited and skip.reason != "health_check":
            self._awaited -= 1
            return None
        return skip


def is_cut_text(text: str) -> bool:
    return len(text) == _CUT_SIZE and text.startswith("...", _CUT_HALF)
