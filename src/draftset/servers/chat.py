"""The chat engine: the server renders and parses, and gives the ids beside the fields."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec import Struct, structs

from draftset.families.table import prompt_lengths
from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import CONTEXT_MARGIN, Call, Reply, ToolCall, View
from draftset.servers.connection import Connection
from draftset.servers.engine import (
    MISCOUNTED,
    UNWATCHED,
    Fault,
    Invalid,
    Watch,
    finish_reason,
    through_first_stop,
    too_long,
    truncated_prompt,
)
from draftset.servers.id_routes import VllmMetrics
from draftset.servers.rendering import Render
from draftset.servers.requests import request_body


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class _ToolCall(Struct):
    function: _Function


class _Message(Struct):
    content: str | None = None
    reasoning_content: str | None = None  # SGLang
    reasoning: str | None = None  # vLLM
    tool_calls: list[_ToolCall] | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None
    matched_stop: int | str | None = None
    prompt_token_ids: list[int] | None = None  # SGLang
    response_token_ids: list[int] | None = None  # SGLang
    token_ids: list[int] | None = None  # vLLM


class _Usage(Struct):
    prompt_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int | None = None


class Completion(Struct):
    """The part of a /v1/chat/completions response that matters here."""

    choices: tuple[_Choice]
    usage: _Usage | None = None
    prompt_token_ids: list[int] | None = None  # vLLM
    metrics: VllmMetrics | None = None
    sglext: dict[str, Any] | None = None

    @property
    def verify_steps(self) -> int:
        if self.metrics:
            return self.metrics.verify_steps(len(self.output_ids or ()))
        details = (self.sglext or {}).get("spec_tokens_details") or {}
        return int(details.get("spec_verify_ct", 0))

    @property
    def prompt_ids(self) -> list[int] | None:
        return self.choices[0].prompt_token_ids or self.prompt_token_ids

    @property
    def output_ids(self) -> list[int] | None:
        return self.choices[0].response_token_ids or self.choices[0].token_ids

    @property
    def view(self) -> View:
        message = self.choices[0].message
        functions = (call.function for call in message.tool_calls or ())
        # Stripped, as 0.5.9 and our own parser do: the next turn must not depend on the engine.
        return View(
            (message.reasoning_content or message.reasoning or "").strip(),
            (message.content or "").strip(),
            tuple(ToolCall(each.name or "", each.arguments or "") for each in functions),
        )


class ChatEngine:
    takes_ids = streams = False

    def __init__(
        self,
        connection: Connection,
        model: str,
        tokenizer: ChatTokenizer,
        context: int,
        render: Render | None,
    ) -> None:
        """`render` only counts tokens, and is None where nothing but chat makes a prompt."""
        self._render = render
        self._connection = connection
        self._model = model
        self._tokenizer = tokenizer
        self._context = context

    def foresee(self, calls: Iterable[Call]) -> None:
        """The server renders them."""

    async def generate(
        self, call: Call, begun: Reply | None = None, watch: Watch = UNWATCHED
    ) -> Reply:
        # As the native engine does: some copies of Kimi's config name the wrong stop token.
        body = request_body(self._model, call) | {"stop_token_ids": self._tokenizer.stop_ids}
        if call.max_tokens >= self._context:
            del body["max_tokens"]  # without one, the server stops where the context ends
        try:
            return await self._complete(call, body)
        except Invalid as refusal:
            return await self._after_refusal(call, body, refusal)

    async def _after_refusal(self, call: Call, body: dict[str, Any], refusal: Invalid) -> Reply:
        """Tell a lack of room from a bad request. Counting only now keeps rendering off the
        usual path."""
        try:
            tokens = await self._count(call)
        except TemplateError as error:
            return Reply.failed("template_error", str(error))
        # The server writes tool declarations a little longer than we do.
        at_most = tokens + CONTEXT_MARGIN + 16 * len(call.tools)
        may_lack_room = not tokens or at_most + call.max_tokens >= self._context > tokens
        if may_lack_room and "max_tokens" in body:
            try:
                unlimited = {k: v for k, v in body.items() if k != "max_tokens"}
                return await self._complete(call, unlimited)
            except Invalid as again:
                refusal = again
        if at_most >= self._context:
            return too_long(tokens, self._context)
        return Reply.failed("error", str(refusal))

    async def _complete(self, call: Call, body: dict[str, Any]) -> Reply:
        completion = await self._connection.generate("/v1/chat/completions", body, Completion)
        choice, usage = completion.choices[0], completion.usage
        prompt_ids = np.array(completion.prompt_ids or (), np.int32)
        sampled = np.array(completion.output_ids or (), np.int32)
        stop_ids, tokenizer = self._tokenizer.stop_ids, self._tokenizer
        output_ids = (
            sampled if tokenizer.family.chat_only else through_first_stop(sampled, stop_ids)
        )
        finish = finish_reason(choice.finish_reason, choice.matched_stop, output_ids, stop_ids)
        cut_at = len(output_ids) if finish == "length" else None
        if len(prompt_ids) and await self._is_truncated(call, len(prompt_ids), cut_at):
            return truncated_prompt(len(prompt_ids), self._context)
        if not (len(prompt_ids) and len(output_ids)):
            raise Fault("the reply came without token ids")
        if usage and not (
            len(prompt_ids) in prompt_lengths(tokenizer.family, usage.prompt_tokens)
            and len(sampled) == usage.completion_tokens
        ):
            raise Fault(MISCOUNTED)
        is_whole = len(output_ids) == len(sampled)  # or else the server's fields hold the tail
        view = completion.view if is_whole else tokenizer.view(call, prompt_ids, output_ids)
        reply = Reply(finish, prompt_ids, output_ids, view, verify_steps=completion.verify_steps)
        return structs.replace(reply, context_limit=reply.cut_by(call, self._context))

    async def _is_truncated(self, call: Call, prompt_tokens: int, cut_at: int | None) -> bool:
        """Whether the server shortened the prompt, or left it no more room than one that it has."""
        room = self._context - prompt_tokens
        # The second is for a server whose context is smaller than we know.
        if 0 <= room <= CONTEXT_MARGIN or (
            cut_at is not None and cut_at <= CONTEXT_MARGIN < call.max_tokens
        ):
            return True
        if room != call.max_tokens:  # a server may also cut a prompt to just fit the reply
            return False
        try:
            return await self._count(call) > prompt_tokens
        except TemplateError:
            return False

    async def _count(self, call: Call) -> int:
        """0 if the prompt's length cannot be had."""
        return len(await self._render(call)) if self._render else 0
