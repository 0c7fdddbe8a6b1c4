"""The two ways in which a server takes ids in and gives ids out: SGLang's and vLLM's."""

from collections.abc import AsyncGenerator, Iterator, Sequence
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
    merged: int = 1  # of the server's chunks with ids, because they came together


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
        count = 0

        def read(event: bytes) -> Chunk:
            nonlocal count
            generated = _decode(event, _Generated, self.connection)
            meta, ids = generated.meta_info, generated.output_ids
            ending = meta.finish_reason or {}
            if ending.get("status_code"):  # a refusal, once the stream has begun
                raise self.connection.fault(ending["status_code"], str(ending.get("message")))
            if not ending and len(ids) > meta.completion_tokens:
                # SGLang 1.0 sends the list that it is still adding to. The rest will come again.
                del ids[meta.completion_tokens :]
            new = meta.completion_tokens - count
            if new >= 0 and len(ids) in (new, meta.completion_tokens):
                ids, count = ids[len(ids) - new :], meta.completion_tokens
            elif ending.get("type") == "abort":
                ids = []
            else:
                raise Fault(MISCOUNTED)
            finish, matched = ending.get("type"), ending.get("matched")
            return Chunk(ids, meta.prompt_tokens, finish, matched, meta.spec_verify_ct)

        has_ended = False
        async with aclosing(self.connection.events("/generate", body)) as reads:
            async for events in reads:
                for chunk in _merged(map(read, events)):
                    has_ended = bool(chunk.finish)
                    yield chunk
        if not has_ended:
            raise Disconnected(_CUT_OFF)


class _Choice(Struct):
    token_ids: list[int] | None = None
    prompt_token_ids: list[int] | None = None
    finish_reason: str | None = None
    matched_stop: int | str | None = None


class _Usage(Struct):
    completion_tokens: int


class _DraftCounts(Struct):
    num_spec_steps: int = 0
    num_accepted_draft_tokens: int = 0


class VllmMetrics(Struct):
    """It counts a draft's steps only with `--per-request-spec-decode-metrics`."""

    speculative_decoding: _DraftCounts | None = None

    def verify_steps(self, tokens: int) -> int:
        """Its own count leaves out the steps in which the draft proposed nothing. Each token but
        the first was either accepted, or sampled in a step."""
        if not (counts := self.speculative_decoding):
            return 0
        return max(counts.num_spec_steps, tokens - 1 - counts.num_accepted_draft_tokens)


class _Completed(Struct):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    metrics: VllmMetrics | None = None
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
        count = prompt_tokens = steps = 0
        final_ids: list[int] = []  # held back until the usage has come
        last: _Choice | None = None
        usage: _Usage | None = None

        def read(event: bytes) -> Chunk:
            nonlocal count, prompt_tokens, steps, last, usage
            ids: list[int] = []
            completed = _decode(event, _Completed, self.connection)
            usage = completed.usage or usage
            for choice in completed.choices:
                ids += choice.token_ids or ()
                prompt_tokens = len(choice.prompt_token_ids or ()) or prompt_tokens
                last = choice if choice.finish_reason else last
            count += len(ids)
            steps = completed.metrics.verify_steps(count) if completed.metrics else steps
            if last:
                final_ids.extend(ids)
            return Chunk([] if last else ids, prompt_tokens)

        async with aclosing(self.connection.events("/v1/completions", body)) as reads:
            async for events in reads:
                for chunk in _merged(map(read, events)):
                    if chunk.ids or not last:
                        yield chunk
        if last is None:
            raise Disconnected(_CUT_OFF)
        if usage and usage.completion_tokens != count:
            raise Fault(MISCOUNTED)
        yield Chunk(final_ids, prompt_tokens, last.finish_reason, last.matched_stop, steps)


class IdRoute(BaseModel, frozen=True):
    """Which of the two a probe found on a server."""

    path: IdPath
    streams: bool

    def on(self, connection: Connection, model: str, *, skips_chunks: bool = False) -> Route:
        if self.path == "/generate":
            return GenerateRoute(connection, self.streams, skips_chunks)
        return CompletionsRoute(connection, self.streams, model)


def _merged(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Those of one read as one, so that a client that has fallen behind has less to do. The one
    that ends the reply stays apart, and a fault comes after the ids that came before it."""
    ids: list[int] = []
    prompt_tokens = merged = 0
    ends: list[Chunk] = []
    try:
        for chunk in chunks:
            if chunk.finish:
                ends.append(chunk)
            else:
                ids += chunk.ids
                merged += len(chunk.ids) > 0
                prompt_tokens = chunk.prompt_tokens or prompt_tokens
    finally:
        if ids or not ends:
            yield Chunk(ids, prompt_tokens, merged=merged)
    yield from ends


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
