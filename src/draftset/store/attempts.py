"""An attempt's stored forms: packed whole in a journal or a segment, and its head in the index."""

from collections.abc import Iterator
from typing import Protocol

import msgspec
import numpy as np
import pyarrow as pa
import xxhash
from msgspec import Struct
from numpy.typing import NDArray

from draftset.records import Attempt, Call, FinishReason, Origin, Reply, TokenIds, ToolCall, View


class Judge(Protocol):
    """The gates' rules. Their verdict is stored with each attempt, so gating reads no tokens."""

    @property
    def digest(self) -> str: ...

    def verdict(self, call: Call, reply: Reply) -> str: ...

    def reasoning_tokens(self, reply: Reply) -> int: ...


class AttemptHead(Struct, gc=False):
    """All that planning and gating need of an attempt: no tokens, no text."""

    key: str
    digest: str
    created: float
    finish_reason: FinishReason
    verdict: str
    prompt_tokens: int
    output_tokens: int
    reasoning_tokens: int
    max_tokens: int
    context_limit: int
    verify_steps: int
    exact: bool
    extends: bool
    called: str  # the names of the tools called, one to a line
    # Its origin. A field that a stored attempt lacks reads as its default.
    server: str = ""
    identity: str = ""
    round: float = 0.0
    failed_tries: str = ""
    lost_seconds: float = 0.0
    begun_on: str = ""
    draft: str = ""


class IndexedAttempt(AttemptHead, gc=False):
    """A head, and where the rest of its attempt lies."""

    segment: str = ""
    group: int = 0
    row: int = 0


class PackedAttempt(AttemptHead, gc=False, kw_only=True):
    rules: str  # the digest of the rules that gave `verdict`
    dataset: str
    sample_id: str
    sample: int
    turn: int
    seconds: float
    call: bytes  # JSON
    prompt_ids: bytes  # little-endian int32, which Parquet handles far faster than a list
    output_ids: bytes
    reasoning: str
    content: str
    tool_calls: bytes  # JSON
    error: str
    variant: str = ""


class Marks(set[int]):
    """A set of attempts, each by a hash of its key and time. It holds within one process."""

    @classmethod
    def of(cls, rows: pa.Table) -> "Marks":
        return cls(_marks(rows))

    def add_attempt(self, attempt: AttemptHead) -> None:
        self.add(hash((attempt.key, attempt.created)))

    def has(self, attempt: AttemptHead) -> bool:
        return hash((attempt.key, attempt.created)) in self

    def take(self, attempt: AttemptHead) -> bool:
        """True if it was there."""
        was_there = self.has(attempt)
        self.discard(hash((attempt.key, attempt.created)))
        return was_there

    def in_rows(self, rows: pa.Table) -> NDArray[np.bool_]:
        return np.fromiter(map(self.__contains__, _marks(rows)), bool, len(rows))


def _marks(rows: pa.Table) -> Iterator[int]:
    return map(hash, zip(rows["key"].to_pylist(), rows["created"].to_pylist(), strict=True))


_ARROW_TYPES = {int: pa.int32(), float: pa.float64(), bool: pa.bool_(), bytes: pa.binary()}


def schema_of(struct: type[AttemptHead]) -> pa.Schema:
    fields = msgspec.structs.fields(struct)
    return pa.schema((field.name, _ARROW_TYPES.get(field.type, pa.string())) for field in fields)


def pack(attempt: Attempt, rules: Judge) -> PackedAttempt:
    reply, view = attempt.reply, attempt.reply.view
    prompt_ids, output_ids = to_bytes(reply.prompt_ids), to_bytes(reply.output_ids)
    return PackedAttempt(
        key=attempt.key,
        digest=xxhash.xxh3_128_hexdigest(b"|".join((attempt.key.encode(), prompt_ids, output_ids))),
        created=attempt.created,
        finish_reason=reply.finish_reason,
        verdict=rules.verdict(attempt.call, reply),
        prompt_tokens=len(reply.prompt_ids),
        output_tokens=len(reply.output_ids),
        reasoning_tokens=rules.reasoning_tokens(reply),
        max_tokens=attempt.call.max_tokens,
        context_limit=reply.context_limit,
        verify_steps=reply.verify_steps,
        exact=reply.exact,
        extends=attempt.extends,
        called="\n".join(call.name for call in view.tool_calls),
        **msgspec.structs.asdict(attempt.origin),
        rules=rules.digest,
        dataset=attempt.dataset,
        sample_id=attempt.sample_id,
        sample=attempt.sample,
        turn=attempt.turn,
        seconds=attempt.seconds,
        call=msgspec.json.encode(attempt.call),
        prompt_ids=prompt_ids,
        output_ids=output_ids,
        reasoning=view.reasoning,
        content=view.content,
        tool_calls=msgspec.json.encode(view.tool_calls),
        error=reply.error,
        variant=attempt.variant,
    )


def unpack(packed: PackedAttempt) -> Attempt:
    tool_calls = msgspec.json.decode(packed.tool_calls, type=tuple[ToolCall, ...])
    reply = Reply(
        finish_reason=packed.finish_reason,
        prompt_ids=to_ids(packed.prompt_ids),
        output_ids=to_ids(packed.output_ids),
        view=View(packed.reasoning, packed.content, tool_calls),
        exact=packed.exact,
        verify_steps=packed.verify_steps,
        context_limit=packed.context_limit,
        error=packed.error,
    )
    return Attempt(
        key=packed.key,
        dataset=packed.dataset,
        sample_id=packed.sample_id,
        sample=packed.sample,
        turn=packed.turn,
        call=msgspec.json.decode(packed.call, type=Call),
        reply=reply,
        created=packed.created,
        seconds=packed.seconds,
        extends=packed.extends,
        origin=Origin(*(getattr(packed, name) for name in Origin.__struct_fields__)),
        variant=packed.variant,
    )


def judged_again(packed: PackedAttempt, rules: Judge) -> PackedAttempt:
    return packed if packed.rules == rules.digest else pack(unpack(packed), rules)


def to_ids(data: bytes) -> TokenIds:
    return np.frombuffer(data, "<i4")


def to_bytes(ids: TokenIds) -> bytes:
    return ids.astype("<i4", copy=False).tobytes()
