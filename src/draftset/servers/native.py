"""The native engine: we render and parse, and SGLang's /generate turns ids into ids."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct, structs

from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import CONTEXT_MARGIN, NO_IDS, Call, Reply, TokenIds, Tool
from draftset.servers.connection import Connection
from draftset.servers.engine import (
    Fault,
    Invalid,
    finish_reason,
    through_first_stop,
    too_long,
    truncated_prompt,
)

ToolStyle: TypeAlias = Callable[[Tool], Tool]


def _as_given(tool: Tool) -> Tool:
    function = tool["function"]
    return tool | {"function": function | {"description": function.get("description")}}


def _as_pydantic_dumps(tool: Tool) -> Tool:
    fields = {key: tool["function"].get(key) for key in ("description", "name", "parameters")}
    return {"type": "function", "function": fields | {"strict": False}}


# How SGLang 1.0 and 0.5 rewrite a tool before the template sees it. The prompt probe finds which
# one a server uses, so that we train on the prompts that it builds when it serves.
TOOL_STYLES: list[ToolStyle] = [_as_given, _as_pydantic_dumps]


class _Meta(Struct):
    finish_reason: dict[str, Any]
    prompt_tokens: int = 0
    completion_tokens: int = 0
    spec_verify_ct: int = 0


class Generated(Struct):
    """The part of a /generate response that matters here."""

    meta_info: _Meta
    output_ids: list[int] = []
    text: str = ""


def styled_prompt_ids(tokenizer: ChatTokenizer, call: Call, style: ToolStyle) -> TokenIds:
    return tokenizer.prompt_ids(structs.replace(call, tools=[style(tool) for tool in call.tools]))


class NativeEngine:
    def __init__(
        self, connection: Connection, tokenizer: ChatTokenizer, context: int, style: ToolStyle
    ) -> None:
        self._connection = connection
        self._tokenizer = tokenizer
        self._context = context
        self._style = style

    async def generate(self, call: Call, begun: Reply | None = None) -> Reply:
        try:
            prompt_ids = begun.prompt_ids if begun else await self._render(call)
        except TemplateError as error:
            return Reply.failed("template_error", str(error))
        stored = begun.output_ids if begun else NO_IDS
        input_ids = np.concatenate([prompt_ids, stored])
        room = min(self._context - CONTEXT_MARGIN - len(input_ids), call.max_tokens - len(stored))
        if room < 1:
            return begun or too_long(len(prompt_ids), self._context)
        try:
            generated = await self._request(call, input_ids, room)
        except Invalid as refusal:
            return Reply.failed("error", str(refusal))
        meta, output_ids = generated.meta_info, np.array(generated.output_ids, np.int32)
        if 0 < meta.prompt_tokens < len(input_ids):
            return truncated_prompt(meta.prompt_tokens, self._context)
        ending = meta.finish_reason
        stop_ids = self._tokenizer.stop_ids
        output_ids = through_first_stop(output_ids, stop_ids)
        finish = finish_reason(ending.get("type"), ending.get("matched"), output_ids, stop_ids)
        counted = meta.prompt_tokens, meta.completion_tokens
        if counted != (len(input_ids), len(generated.output_ids)):
            raise Fault("the reply's token ids do not add up to its usage")
        output_ids = np.concatenate([stored, output_ids])
        view = self._tokenizer.view(call, prompt_ids, output_ids)
        verify_steps = meta.spec_verify_ct + (begun.verify_steps if begun else 0)
        return Reply(finish, prompt_ids, output_ids, view, verify_steps=verify_steps)

    async def _render(self, call: Call) -> TokenIds:
        """In a thread: a long agent trace takes a tenth of a second to tokenize."""
        return await asyncio.to_thread(styled_prompt_ids, self._tokenizer, call, self._style)

    async def _request(self, call: Call, input_ids: TokenIds, room: int) -> Generated:
        sampling = call.sampling | {
            "max_new_tokens": room,
            "stop_token_ids": self._tokenizer.stop_ids,
        }
        body = {"input_ids": input_ids.tolist(), "sampling_params": sampling}
        return await self._connection.generate("/generate", body, Generated)
