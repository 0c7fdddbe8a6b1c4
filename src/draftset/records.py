"""The vocabulary: a conversation makes calls, a call gets a reply, and stored it is an attempt."""

import struct
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Message: TypeAlias = dict[str, Any]
Tool: TypeAlias = dict[str, Any]
TokenIds: TypeAlias = NDArray[np.int32]

# `stop` and `length` carry tokens. `crash` is an error that kept taking the server down with it.
FinishReason: TypeAlias = Literal["stop", "length", "error", "crash", "too_long", "template_error"]

NO_IDS: TokenIds = np.empty(0, np.int32)


def as_ids(numbers: Sequence[int]) -> TokenIds:
    """Twice as fast as `np.array`."""
    return np.frombuffer(struct.Struct(f"{len(numbers)}i").pack(*numbers), np.int32)


def has_unknown(ids: TokenIds, vocabulary_size: int) -> bool:
    unsigned = ids.astype(np.int32, copy=False).view(np.uint32)  # a negative id reads as a huge one
    return len(ids) > 0 and unsigned[unsigned.argmax()] >= vocabulary_size


def places_of(token: int, ids: TokenIds) -> NDArray[np.intp]:
    is_it: NDArray[np.bool_] = ids == token
    return is_it.nonzero()[0]


# SGLang takes prompts of under context - 6 tokens, and may cut a longer one to that.
CONTEXT_MARGIN = 6
# The id of each request of ours begins so, which tells it apart in a server's log.
OWN_REQUEST = "draftset-"


class Recorded(Struct, frozen=True, array_like=True):
    """A call whose reply the source holds, and where."""

    digest: str
    file: int
    at: int
    tokens: int
    extends: bool  # it is known to, before it is read


class Conversation(Struct, frozen=True, omit_defaults=True):
    """One source row as OpenAI-style messages, its recorded answers and tool results included.

    {"role": "system" | "user", "content": str}
    {"role": "assistant", "content": str, "reasoning_content"?: str, "tool_calls"?: [
        {"id": str, "type": "function", "function": {"name": str, "arguments": JSON text}}]}
    {"role": "tool", "tool_call_id": str, "content": str}

    Each tool is {"type": "function", "function": {"name", "description", "parameters"}}.
    `digest` hashes what the model will be shown, so it leaves out answers that get replaced.

    With recorded replies it has `recorded` and `opening` instead of messages and tools.
    """

    sample_id: str
    digest: str
    messages: list[Message]
    tools: list[Tool]
    recorded: list[Recorded] = []
    opening: int = 0  # the hash of its first question
    asked: dict[int, str] = {}  # from a log: each call's digest, by its number of messages
    copy: int = 0  # how many earlier datasets have it too, and ask for it in another way


class Call(Struct, frozen=True):
    """One request to the model. `sampling` is in SGLang's names, less the token limit."""

    messages: list[Message]
    tools: list[Tool]
    sampling: dict[str, float | int]
    template_options: dict[str, Any]
    thinking: bool
    max_tokens: int


class ToolCall(Struct, frozen=True):
    name: str
    arguments: str


class View(Struct, frozen=True):
    """A reply's tokens as people and gates read them."""

    reasoning: str = ""
    content: str = ""
    tool_calls: tuple[ToolCall, ...] = ()


class Reply(Struct, frozen=True, eq=False):
    """The ids that the model saw and sampled. `output_ids` ends with the stop token, if any."""

    finish_reason: FinishReason
    prompt_ids: TokenIds
    output_ids: TokenIds
    view: View = View()
    exact: bool = True
    verify_steps: int = 0  # passes of the target model, when the server decodes with a draft
    context_limit: int = 0  # what a `too_long` prompt ran into, or a reply that the server cut
    error: str = ""

    @classmethod
    def failed(cls, finish_reason: FinishReason, error: str, context_limit: int = 0) -> "Reply":
        return cls(finish_reason, NO_IDS, NO_IDS, error=error, context_limit=context_limit)

    def extends(self, earlier: "Reply") -> bool:
        row = np.concatenate([earlier.prompt_ids, earlier.output_ids])
        return np.array_equal(self.prompt_ids[: len(row)], row)

    def cut_by(self, call: Call, context: int) -> int:
        """The server's `context` if the reply ends short of both a stop token and `max_tokens`."""
        is_short = self.finish_reason == "length" and len(self.output_ids) < call.max_tokens
        return context if is_short else 0


class Origin(Struct, frozen=True):
    """Where and how a reply was made. Imported replies, and those of format 1, do not say."""

    server: str = ""
    identity: str = ""  # the weights and the chat template that the server had
    round: float = 0.0  # when the run began that drew this call. A retry stays in its round.
    failed_tries: str = ""  # by cause, as "busy:17 proxy_timeout:2"
    lost_seconds: float = 0.0  # how long a try ran whose long reply had to be started again
    begun_on: str = ""  # a line for each earlier part: when its last token came, and its server
    draft: str = ""  # that the server decoded with, if it says


class Attempt(Struct, frozen=True, eq=False):
    """A reply as it is stored, with the call that it answers."""

    key: str
    dataset: str
    sample_id: str
    sample: int
    turn: int
    call: Call
    reply: Reply
    created: float
    seconds: float = 0.0
    extends: bool = False  # the prompt's ids begin with the previous call's prompt and output
    origin: Origin = Origin()
    variant: str = ""  # like `dataset`, the name that it had when this was made
