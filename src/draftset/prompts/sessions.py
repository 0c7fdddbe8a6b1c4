"""Folds the logged calls of a session into its last, which repeats all the others.

The model is then asked once where each was made, and nowhere else. So a history that changes
between calls, and cannot be folded, still costs one reply for each.
"""

import pickle
from collections.abc import Iterable, Iterator
from typing import IO

import msgspec
import xxhash
from msgspec.structs import replace

from draftset.prompts.reading import Reading, RowCounts
from draftset.prompts.skips import Skip
from draftset.records import Conversation

_Beginnings = list[tuple[int, int]]  # a number of messages, and the hash of what they show


def counted_and_folded(
    readings: Iterable[Reading], counts: RowCounts, spool: IO[bytes]
) -> Iterator[tuple[str, Conversation | Skip, bytes]]:
    """Each row's place, what became of it, and its JSON. Logged calls come last."""
    sessions = Sessions(spool)
    for place, _, outcome, _, encoded, is_logged in readings:
        counts.count(place, outcome)
        if is_logged and isinstance(outcome, Conversation):
            sessions.add(place, outcome, encoded)
        else:
            yield place, outcome, encoded
    for place, outcome in sessions.folded():
        if isinstance(outcome, Conversation):
            yield place, outcome, msgspec.json.encode(outcome)
        else:
            counts.leave_out(place, outcome)
            yield place, outcome, b""


class Sessions:
    """The calls wait on disk until the whole log has been read."""

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._calls: dict[int, tuple[int, int]] = {}  # by hash: its length, and where it waits

    def add(self, place: str, call: Conversation, encoded: bytes) -> None:
        """A repeated call is dropped, and so counted as a duplicate."""
        *earlier, (length, key) = _beginnings(call)
        if key not in self._calls:
            self._calls[key] = length, self._spool.tell()
            pickle.dump((place, call.digest, earlier), self._spool)
            pickle.dump(encoded, self._spool)

    def folded(self) -> Iterator[tuple[str, Conversation | Skip]]:
        """A call that several sessions begin with goes to the longest."""
        waiting = self._calls
        for key in sorted(waiting, key=lambda key: (-waiting[key][0], key)):
            if key not in waiting:
                continue
            place, _, earlier = self._head_at(waiting.pop(key)[1])
            last = msgspec.json.decode(pickle.load(self._spool), type=Conversation)
            asked = {}
            for length, shorter in earlier:
                if shorter in waiting:
                    its_place, asked[length], _ = self._head_at(waiting.pop(shorter)[1])
                    folded = Skip("folded", "a later call repeats it, and the two are asked as one")
                    yield its_place, folded
            yield place, replace(last, asked=asked | last.asked) if last.asked else last

    def _head_at(self, offset: int) -> tuple[str, str, _Beginnings]:
        self._spool.seek(offset)
        place, digest, earlier = pickle.load(self._spool)
        return place, digest, earlier


def _beginnings(call: Conversation) -> _Beginnings:
    """Up to each answer, and then the whole. Calls' ids do not count, and neither do answers
    that the model's own will replace."""
    shown = xxhash.xxh3_128(msgspec.json.encode(call.tools, order="sorted"))
    found, has_question = [], False
    for length, message in enumerate(call.messages):
        has_question |= message["role"] == "user"
        if message["role"] == "assistant" and has_question:
            found.append((length, shown.intdigest()))
            if not call.asked:
                continue
        functions = [each["function"] for each in message.get("tool_calls", ())]
        said = message["role"], message["content"], message.get("reasoning_content"), functions
        shown.update(msgspec.json.encode(said))
    return [*found, (len(call.messages), shown.intdigest())]
