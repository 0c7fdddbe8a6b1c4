"""Who turns a call's messages into the prompt's ids: our copy of the template, or the server."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

import msgspec
from msgspec import Struct, structs
from pydantic import BaseModel

from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import Call, TokenIds, Tool, as_ids
from draftset.servers.connection import Connection
from draftset.servers.engine import Disconnected, Fault, Invalid
from draftset.servers.requests import prompt_fields

_QUICKLY_RENDERED_BYTES = 2000

# It raises a TemplateError if the template refuses the conversation, or else a Fault.
Render: TypeAlias = Callable[[Call], Awaitable[TokenIds]]


def _as_given(tool: Tool) -> Tool:
    function = tool["function"]
    return tool | {"function": function | {"description": function.get("description")}}


def _as_pydantic_dumps(tool: Tool) -> Tool:
    fields = {key: tool["function"].get(key) for key in ("description", "name", "parameters")}
    return {"type": "function", "function": fields | {"strict": False}}


# How SGLang 1.0 and 0.5 rewrite a tool before the template sees it. The prompt probe finds which
# one a server uses, so that we train on the prompts that it builds when it serves.
TOOL_STYLES: list[Callable[[Tool], Tool]] = [_as_given, _as_pydantic_dumps]


@dataclass(frozen=True)
class OurTemplate:
    tokenizer: ChatTokenizer
    tool_style: Callable[[Tool], Tool] | None = None

    async def __call__(self, call: Call) -> TokenIds:
        if self.tool_style and call.tools:
            call = structs.replace(call, tools=list(map(self.tool_style, call.tools)))
        if len(msgspec.json.encode((call.messages, call.tools))) < _QUICKLY_RENDERED_BYTES:
            return self.tokenizer.prompt_ids(call)
        # A long agent trace takes a tenth of a second to tokenize.
        return await asyncio.to_thread(self.tokenizer.prompt_ids, call)


class _Tokenized(Struct):
    tokens: list[int]


class TheirTemplate:
    """The server's /tokenize. A router may have none, and then its workers take turns."""

    def __init__(self, connection: Connection, model: str, urls: list[str]) -> None:
        self._connections = deque(map(connection.to, urls))
        self._model = model

    async def __call__(self, call: Call) -> TokenIds:
        self._connections.rotate()
        *first, last = self._connections
        for connection in first:
            try:
                return await self._ask(connection, call)
            except Disconnected:
                continue
        return await self._ask(last, call)

    async def _ask(self, connection: Connection, call: Call) -> TokenIds:
        try:
            answer = await connection.post(
                "/tokenize", prompt_fields(self._model, call), _Tokenized
            )
        except Invalid as refusal:
            raise TemplateError(str(refusal)) from None
        if not answer.tokens:
            raise Fault("/tokenize gave no tokens")
        return as_ids(answer.tokens)


class Rendering(BaseModel, frozen=True):
    """What the prompt probe found to give a server's own prompts."""

    urls: list[str] = []  # whose /tokenize does; none if our template does
    tool_style: int = 0  # in TOOL_STYLES

    def on(self, connection: Connection, model: str, tokenizer: ChatTokenizer) -> Render:
        if self.urls:
            return TheirTemplate(connection, model, self.urls)
        return OurTemplate(tokenizer, TOOL_STYLES[self.tool_style])
