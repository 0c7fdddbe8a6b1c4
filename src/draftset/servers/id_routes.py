"""The two ways in which a server takes ids in and gives ids out: SGLang's and vLLM's."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import msgspec
from msgspec import Struct
from pydantic import BaseModel

from draftset.records import TokenIds
from draftset.servers.connection import Connection
from draftset.servers.engine import MISCOUNTED, Disconnected, Fault

IdPath: TypeAlias = Literal["/generate", "/v1/completions"]
T = TypeVar("T")

_CUT_OFF = "the stream ended before the reply did"


class IdRequest(NamedTuple):
    input_ids: TokenIds
    sampling: dict[str, float | int]
    max_tokens: int
    stop_ids: list[int]
    interval: int  # tokens from one chunk to the next


class Chunk(NamedTuple):
    ids: Sequence[int]  # only those that are new
    prompt_tokens: int = 0  # that the server took, if it says
    finish: str | None = None  # in the server's word; only the last chunk has one
    matched: object = None
    verify_steps: int = 0


class Route(Protocol):
    @property
    def streams(self) -> bool: ...

    def chunks(self, request: IdRequest) -> AsyncGenerator[Chunk, None]:
        """Closing it early ends the request on the server too."""


class _Meta(Struct):
    finish_reason: dict[str, Any] | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    spec_verify_ct: int = 0


class _Generated(Struct):
    meta_info: _Meta = msgspec.field(default_factory=_Meta)
    output_ids: list[int] = []
    error: Any = None


@dataclass(frozen=True)
class GenerateRoute:
    """SGLang's. A chunk has all ids so far or, on a server that is set up so, only the new ones."""

    connection: Connection
    streams: bool
    # With a draft, 0.5 sends a chunk only when a step ends exactly on the interval.
    skips_chunks: bool

    async def chunks(self, request: IdRequest) -> AsyncGenerator[Chunk, None]:
        params = request.sampling | {
            "max_new_tokens": request.max_tokens,
            "stop_token_ids": request.stop_ids,
        }
        body: dict[str, Any] = {"input_ids": request.input_ids.tolist(), "sampling_params": params}
        if self.streams:
            body["stream"] = True
            params["stream_interval"] = max(2, request.interval // (4 if self.skips_chunks else 1))
        count, ending = 0, None
        async with aclosing(self.connection.events("/generate", body)) as events:
            async for event in events:
                generated = _decode(event, _Generated, self.connection)
                meta, ids = generated.meta_info, generated.output_ids
                ending = meta.finish_reason
                if ending and ending.get("status_code"):  # a refusal, once the stream has begun
                    raise self.connection.fault(ending["status_code"], str(ending.get("message")))
                new = meta.completion_tokens - count
                if new >= 0 and len(ids) in (new, meta.completion_tokens):
                    ids, count = ids[len(ids) - new :], meta.completion_tokens
                elif ending and ending.get("type") == "abort":
                    ids = []
                else:
                    raise Fault(MISCOUNTED)
                finish, matched = map((ending or {}).get, ("type", "matched"))
                yield Chunk(ids, meta.prompt_tokens, finish, matched, meta.spec_verify_ct)
        if not ending:
            raise Disconnected(_CUT_OFF)


class _Choice(Struct):
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None
    finish_reason: str | None = None
    matched_stop: int | str | None = None


class _Usage(Struct):
    completion_tokens: int


class _Completed(Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    error: Any = None


@dataclass(frozen=True)
class CompletionsRoute:
    """vLLM's. A chunk has only the new ids, and the usage comes after the last."""

    connection: Connection
    streams: bool
    model: str

    async def chunks(self, request: IdRequest) -> AsyncGenerator[Chunk, None]:
        body = {
            "model": self.model,
            "prompt": request.input_ids.tolist(),
            **request.sampling,
            "max_tokens": request.max_tokens,
            "stop_token_ids": request.stop_ids,
            "return_token_ids": True,
        }
        if self.streams:
            body |= {"stream": True, "stream_interval": request.interval}
            body |= {"stream_options": {"include_usage": True}}
        count = prompt_tokens = 0
        ids: list[int] = []
        last = usage = None
        async with aclosing(self.connection.events("/v1/completions", body)) as events:
            async for event in events:
                completed = _decode(event, _Completed, self.connection)
                usage = completed.usage or usage
                for choice in completed.choices:
                    ids += choice.token_ids or ()
                    prompt_tokens = len(choice.prompt_token_ids or ()) or prompt_tokens
                    last = choice if choice.finish_reason else last
                if last is None:
                    yield Chunk(ids, prompt_tokens)
                    count, ids = count + len(ids), []
        if last is None:
            raise Disconnected(_CUT_OFF)
        if usage and usage.completion_tokens != count + len(ids):
            raise Fault(MISCOUNTED)
        yield Chunk(ids, prompt_tokens, last.finish_reason, last.matched_stop)


class IdRoute(BaseModel, frozen=True):
    """Which of the two a probe found on a server."""

    path: IdPath
    streams: bool

    def on(self, connection: Connection, model: str, *, skips_chunks: bool = False) -> Route:
        if self.path == "/generate":
            return GenerateRoute(connection, self.streams, skips_chunks)
        return CompletionsRoute(connection, self.streams, model)


def _decode(event: bytes, shape: type[T], connection: Connection) -> T:
    """An error in a stream comes with HTTP 200. SGLang 0.5 gives a refusal no code."""
    try:
        decoded = msgspec.json.decode(event, type=shape)
    except msgspec.DecodeError as error:
        raise Fault(f"the reply is not one of token ids: {error}") from None
    if problem := getattr(decoded, "error", None):
        details = problem if isinstance(problem, dict) else {"message": problem, "code": 500}
        raise connection.fault(details.get("code", 400), str(details.get("message")))
    return decoded
