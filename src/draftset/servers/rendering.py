"""Who turns a call's messages into the prompt's ids: our copy of the template, or the server."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from msgspec import Struct, structs
from pydantic import BaseModel

from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.records import Call, Message, TokenIds, Tool, as_ids
from draftset.servers.connection import Connection
from draftset.servers.engine import Fault, Invalid, TooLarge
from draftset.servers.foresight import SHORT_BYTES, foreseen, shown_in
from draftset.servers.requests import prompt_fields

WORKER_SECONDS = 10  # before another worker is asked
_REST_SECONDS = 60
_PLAIN: list[Message] = [{"role": "user", "content": "Hello"}]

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
        if len(shown := shown_in(call)) < SHORT_BYTES:
            ids = foreseen(self.tokenizer).get(shown)
            return self.tokenizer.prompt_ids(call) if ids is None else ids
        # A long agent trace takes a tenth of a second to tokenize.
        return await asyncio.to_thread(self.tokenizer.prompt_ids, call)


class _Tokenized(Struct):
    tokens: list[int]


class TheirTemplate:
    """The server's /tokenize. A router may have none, and then its workers take turns."""

    def __init__(self, connection: Connection, model: str, urls: list[str]) -> None:
        self._connections = deque(map(connection.to, urls))
        self._resting_until = dict.fromkeys(urls, 0.0)
        self._model = model

    async def __call__(self, call: Call) -> TokenIds:
        now, rests = asyncio.get_running_loop().time, self._resting_until
        self._connections.rotate()
        *first, last = sorted(self._connections, key=lambda each: rests[each.url] > now())
        for connection in first:
            if rests[connection.url]:  # one request at a time finds out whether it is back
                rests[connection.url] = now() + _REST_SECONDS
            try:
                async with asyncio.timeout(WORKER_SECONDS):
                    ids = await self._render(connection, call)
            except (Fault, TimeoutError):
                rests[connection.url] = now() + _REST_SECONDS
            else:
                rests[connection.url] = 0
                return ids
        return await self._render(last, call)

    async def _render(self, connection: Connection, call: Call) -> TokenIds:
        try:
            return await self._tokenize(connection, call)
        except TooLarge:
            raise
        except Invalid as refusal:
            problem = str(refusal)
        # A conversation that the template refuses is skipped for good, so be sure that it is one.
        try:
            await self._tokenize(connection, structs.replace(call, messages=_PLAIN, tools=[]))
        except Invalid:
            raise Fault(f"/tokenize refuses even a plain question: {problem}") from None
        raise TemplateError(problem)

    async def _tokenize(self, connection: Connection, call: Call) -> TokenIds:
        answer = await connection.post("/tokenize", prompt_fields(self._model, call), _Tokenized)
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
