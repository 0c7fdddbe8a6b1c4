"""The two ways in which a server takes ids in and gives ids out: SGLang's and vLLM's."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

import msgspec
from msgspec import Raw, Struct
from pydantic import BaseModel

from draftset.records import TokenIds
from draftset.servers.connection import Connection
from draftset.servers.engine import MISCOUNTED, Disconnected, Fault
from draftset.servers.id_lists import EMPTY, NOT_IDS, NULL, IdList, read_ids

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
    array: TokenIds  # only those that are new
    prompt_tokens: int = 0  # that the server took, if it says
    finish: str | None = None  # in the server's word; only the last chunk has one
    matched: object = None
    verify_steps: int = 0
    merged: int = 1  # of the server's chunks with ids, because they came together

    @property
    def ids(self) -> list[int]:
        return list(self.array.tolist())


class _Event(Struct):
    """One of the server's chunks."""

    ids: IdList  # only those that are new
    prompt_tokens: int
    finish: str | None = None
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
    output_ids: Raw = NULL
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

        def read(event: bytes) -> _Event:
            nonlocal count
            generated = _decode(event, _Generated, self.connection)
            meta, ids = generated.meta_info, IdList.of(generated.output_ids)
            ending = meta.finish_reason or {}
            if ending.get("status_code"):  # a refusal, once the stream has begun
                raise self.connection.fault(ending["status_code"], str(ending.get("message")))
            if not ending and ids.count > meta.completion_tokens:
                # SGLang 1.0 sends the list that it is still adding to. The rest will come again.
                ids = ids.first(meta.completion_tokens)
            new = meta.completion_tokens - count
            if new >= 0 and ids.count in (new, meta.completion_tokens):
                ids, count = ids.last(new), meta.completion_tokens
            elif ending.get("type") == "abort":
                ids = EMPTY
            else:
                raise Fault(MISCOUNTED)
            finish, matched = ending.get("type"), ending.get("matched")
            return _Event(ids, meta.prompt_tokens, finish, matched, meta.spec_verify_ct)

        has_ended = False
        async with aclosing(self.connection.events("/generate", body)) as reads:
            async for events in reads:
                for chunk in _merged(map(read, events)):
                    has_ended = bool(chunk.finish)
                    yield chunk
        if not has_ended:
            raise Disconnected(_CUT_OFF)


class _Choice(Struct):
    token_ids: Raw = NULL
    prompt_token_ids: Raw = NULL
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
        final_ids: list[IdList] = []  # held back until the usage has come
        last: _Choice | None = None
        usage: _Usage | None = None

        def read(event: bytes) -> _Event:
            nonlocal count, prompt_tokens, steps, last, usage
            ids = EMPTY
            completed = _decode(event, _Completed, self.connection)
            usage = completed.usage or usage
            for choice in completed.choices:
                ids = ids.then(IdList.of(choice.token_ids))
                prompt_tokens = prompt_tokens or IdList.of(choice.prompt_token_ids).count
                last = choice if choice.finish_reason else last
            count += ids.count
            steps = completed.metrics.verify_steps(count) if completed.metrics else steps
            if last:
                final_ids.append(ids)
            return _Event(EMPTY if last else ids, prompt_tokens)

        async with aclosing(self.connection.events("/v1/completions", body)) as reads:
            async for events in reads:
                for chunk in _merged(map(read, events)):
                    if len(chunk.array) or not last:
                        yield chunk
        if last is None:
            raise Disconnected(_CUT_OFF)
        if usage and usage.completion_tokens != count:
            raise Fault(MISCOUNTED)
        yield Chunk(
            read_ids(final_ids), prompt_tokens, last.finish_reason, last.matched_stop, steps
        )


class IdRoute(BaseModel, frozen=True):
    """Which of the two a probe found on a server."""

    path: IdPath
    streams: bool

    def on(self, connection: Connection, model: str, *, skips_chunks: bool = False) -> Route:
        if self.path == "/generate":
            return GenerateRoute(connection, self.streams, skips_chunks)
        return CompletionsRoute(connection, self.streams, model)


def _merged(events: Iterator[_Event]) -> Iterator[Chunk]:
    """Those of one read as one, so that a client that has fallen behind has less to do. The one
    that ends the reply stays apart, and a fault comes after the ids that came before it."""
    lists: list[IdList] = []
    prompt_tokens = 0
    ends: list[_Event] = []
    try:
        for event in events:
            if event.finish:
                ends.append(event)
                continue
            if event.ids.count:
                lists.append(event.ids)
            prompt_tokens = event.prompt_tokens or prompt_tokens
    finally:
        if lists or not ends:
            yield Chunk(read_ids(lists), prompt_tokens, merged=len(lists))
    for end in ends:
        yield Chunk(
            read_ids([end.ids]), end.prompt_tokens, end.finish, end.matched, end.verify_steps
        )


def _decode(event: bytes, shape: type[T], connection: Connection) -> T:
    """An error in a stream comes with HTTP 200. SGLang 0.5 gives a refusal no code."""
    try:
        decoded = msgspec.json.decode(event, type=shape)
    except msgspec.DecodeError as error:
        raise Fault(f"{NOT_IDS}: {error}") from None
    if problem := getattr(decoded, "error", None):
        details = problem if isinstance(problem, dict) else {"message": problem, "code": 500}
        raise connection.fault(details.get("code", 400), str(details.get("message")))
    return decoded
