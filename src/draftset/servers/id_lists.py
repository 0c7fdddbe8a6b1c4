"""Token ids, read straight from a server's JSON. Making a Python int of each takes longer, and
most of the ids in SGLang's chunks have been read before."""

import numpy as np
from msgspec import Raw, Struct

from draftset.records import NO_IDS, TokenIds
from draftset.servers.engine import Fault

NULL = Raw(b"null")
NOT_IDS = "the reply is not one of token ids"

_TOO_LARGE = f"{NOT_IDS}: one is too large for any vocabulary"
_LOWEST, _HIGHEST = -(2**31), 2**31 - 1
_WIDEST = len(f",{_LOWEST}")


class IdList(Struct, frozen=True, gc=False):
    """Ids with commas between them, counted and not yet read."""

    text: bytes = b""
    count: int = 0

    @classmethod
    def of(cls, value: Raw) -> "IdList":
        """msgspec has found `value` to be JSON, so only what kind of JSON is left to check."""
        if (text := bytes(value).translate(None, b" \t\r\n")) in (b"[]", b"null"):
            return EMPTY
        frame = text.translate(None, b"0123456789-")
        if frame != b"[%b]" % (b"," * (len(frame) - 2)):
            raise Fault(f"{NOT_IDS}: they should be a list of whole numbers")
        return cls(text[1:-1], len(frame) - 1)

    def then(self, more: "IdList") -> "IdList":
        if not (self.count and more.count):
            return self if self.count else more
        return IdList(b",".join([self.text, more.text]), self.count + more.count)

    def first(self, count: int) -> "IdList":
        if not 0 < count < self.count:
            return self if count > 0 else EMPTY
        return IdList(self.text.rsplit(b",", self.count - count)[0], count)

    def last(self, count: int) -> "IdList":
        if count in (0, self.count):
            return self if count else EMPTY
        tail = self.text[-count * _WIDEST :]
        commas = (np.frombuffer(tail, np.uint8) == ord(",")).nonzero()[0]
        if len(commas) < count:
            raise Fault(_TOO_LARGE)
        return IdList(tail[commas[-count] + 1 :], count)


EMPTY = IdList()


def read_ids(lists: list[IdList]) -> TokenIds:
    """One after the other."""
    if not (count := sum([each.count for each in lists])):
        return NO_IDS
    text = b",".join([each.text for each in lists if each.count])
    wide = np.fromstring(text, np.int64, count, sep=",")  # int32 would wrap around
    if wide.item(wide.argmin()) < _LOWEST or wide.item(wide.argmax()) > _HIGHEST:
        raise Fault(_TOO_LARGE)
    return wide.astype(np.int32)
