"""What every engine offers, and the ways in which a request to a server can go wrong."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from draftset.records import Call, FinishReason, Reply, TokenIds, places_of

MISCOUNTED = "the reply's token ids do not add up to its usage"


class Watch(NamedTuple):
    """How a caller follows a reply as it grows."""

    see: Callable[[Reply], None] = lambda so_far: None  # it may raise a Fault, to end the request
    interval: int = 128  # tokens from one look to the next
    request_tokens: int | None = None  # a longer reply is asked for in several requests


UNWATCHED = Watch()


class Engine(Protocol):
    takes_ids: bool  # so it can go on from a reply's last token
    streams: bool

    def foresee(self, calls: Iterable[Call]) -> None:
        """These are soon to be made, on this server or on another."""

    async def generate(
        self, call: Call, begun: Reply | None = None, watch: Watch = UNWATCHED
    ) -> Reply:
        """A failure that retrying cannot mend is a Reply. Any other raises a Fault.

        With `begun`, an unfinished reply to the same call, an engine that takes ids goes on from
        its last token, and any other starts again. Either way, the whole reply is returned.
        """


class Fault(Exception):
    """This try gave no reply. The server or the request may be to blame."""

    cause = "server_error"  # as the manifest counts it


class Busy(Fault):
    """The server's queue is full."""

    cause = "busy"


class Disconnected(Fault):
    """The connection was refused, reset or closed early."""

    cause = "disconnected"


class TimedOut(Fault):
    cause = "request_timeout"


class ProxyTimedOut(Fault):
    cause = "proxy_timeout"


class Stalled(Fault):
    """No token has come for minutes."""

    cause = "stalled"


class Aborted(Fault):
    cause = "aborted"


class NotANumber(Fault):
    cause = "nan"


class Withdrawn(Fault):
    """We took the request back, because its server's replies cannot be trusted."""

    cause = "withdrawn"


class Recalled(Fault):
    """We took the request back, for a pause or a faster server. Nothing went wrong."""


class Unsupported(Fault):
    """The server has no such endpoint."""


class Invalid(Fault):
    """The server refuses this request as it stands (HTTP 400)."""


class TooLarge(Invalid):
    """Something on the way refuses a request of this size (HTTP 413)."""


def too_long(prompt_tokens: int, context: int) -> Reply:
    message = f"the prompt has {prompt_tokens:,} tokens and the context holds {context:,}"
    return Reply.failed("too_long", message, context)


def truncated_prompt(kept_tokens: int, context: int) -> Reply:
    message = f"the prompt fills the server's context, which took {kept_tokens:,} of its tokens"
    return Reply.failed("too_long", message, context)


def through_first_stop(output_ids: TokenIds, stop_ids: list[int]) -> TokenIds:
    """Speculation accepts several tokens a step, and 0.5.9 can leave those past the stop token."""
    for stop_id in stop_ids:
        if len(places := places_of(stop_id, output_ids)):
            output_ids = output_ids[: places[0] + 1]
    return output_ids


def finish_reason(
    reported: str | None, matched: object, output_ids: TokenIds, stop_ids: list[int]
) -> FinishReason:
    """SGLang reports an abort as HTTP 200, and a NaN as an ordinary stop."""
    if matched == "NaN happened":
        raise NotANumber("the model produced a NaN")
    if reported == "stop":
        return "stop"
    # vLLM says `tool_calls` of a cut call too, and 0.5.9 `length` of a stop token at the limit.
    if reported in ("length", "tool_calls"):
        return "stop" if len(output_ids) and output_ids[-1] in stop_ids else "length"
    raise Aborted(f"the server ended the reply with finish reason {reported!r}")
