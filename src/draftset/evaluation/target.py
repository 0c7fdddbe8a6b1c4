"""A server under evaluation: it is asked for one reply, and says how many steps that took."""

import asyncio
import math
from contextlib import aclosing
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from draftset.clock import Clock
from draftset.errors import DraftsetError
from draftset.families.tokenizer import ChatTokenizer
from draftset.gates.loops import is_stuck, loops
from draftset.recipe.server import ServerSettings
from draftset.records import CONTEXT_MARGIN, NO_IDS, Call, Reply, TokenIds
from draftset.servers.chat import ChatEngine
from draftset.servers.checkup import Checkup
from draftset.servers.connection import Connection
from draftset.servers.engine import (
    Fault,
    Invalid,
    finish_reason,
    through_first_stop,
    too_long,
    truncated_prompt,
)
from draftset.servers.health import wait_until_healthy
from draftset.servers.id_routes import IdRequest, IdRoute
from draftset.servers.probe_client import SECONDS

Reason: TypeAlias = Literal["", "loop", "one_token", "too_long", "template_error", "failed"]

_TRIES = 4
_INTERVAL = 32  # tokens from one chunk to the next
_AWAY_SECONDS = 120
_UNKNOWN_CONTEXT = 1 << 30
_TOO_LATE = "no reply in time: lower `server.concurrency`, or raise `server.request_timeout`"


class Request(NamedTuple):
    call: Call
    prompt_ids: TokenIds  # empty where only the server's chat endpoint can make them


class Answer(NamedTuple):
    reply: Reply
    reason: Reason = ""  # why it does not count
    seconds: float = 0


class Target:
    def __init__(
        self,
        connection: Connection,
        checkup: Checkup,
        tokenizer: ChatTokenizer,
        settings: ServerSettings,
        clock: Clock,
    ) -> None:
        self.url, self.info, self.connection = checkup.url, checkup.info, connection
        self.is_gone = False
        self._tokenizer, self._settings, self._clock = tokenizer, settings, clock
        self._context = self.info.context or _UNKNOWN_CONTEXT
        rendering, is_vllm = checkup.rendering, self.info.backend == "vllm"
        self._render = rendering and rendering.on(connection, checkup.model, tokenizer)
        self._chat = ChatEngine(connection, checkup.model, tokenizer, self._context, None)
        # Where only chat can make a prompt, the probes look for no route. A release's ids need one.
        usual = IdRoute(path="/v1/completions" if is_vllm else "/generate", streams=False)
        self._route = (checkup.route or usual).on(
            connection, checkup.model, skips_chunks=self.info.skips_chunks
        )
        self._has_route = bool(checkup.route)

    async def request_for(self, call: Call) -> Request:
        """Raises a TemplateError or a Fault."""
        if not (self._render and self._has_route):
            return Request(call, NO_IDS)
        async with asyncio.timeout(SECONDS):
            return Request(call, await self._render(call))

    async def ask(self, request: Request, cut_after: float = math.inf) -> Answer:
        """It raises nothing. After `cut_after` seconds, a streamed reply is taken as it stands."""
        patience = self._settings.request_timeout or 300 + request.call.max_tokens / 2
        problem = "the server went away"
        for tries in range(_TRIES):
            if self.is_gone:
                break
            began = self._clock.monotonic()
            try:
                async with asyncio.timeout(patience):
                    reply = await self._reply(request, began + cut_after)
            except TimeoutError:
                problem = _TOO_LATE
                break
            except Invalid as fault:
                problem = str(fault)
                break
            except Fault as fault:
                problem = str(fault)
                await self._recover(tries)
            else:
                return Answer(reply, self._reason(reply), self._clock.monotonic() - began)
        return Answer(Reply.failed("error", problem), "failed")

    async def _recover(self, tries: int) -> None:
        await asyncio.sleep(self._clock.longest_retry_pause / 4 ** (_TRIES - tries - 1))
        patience = min(self._settings.outage_timeout, _AWAY_SECONDS)
        try:
            await wait_until_healthy(self.url, self.connection.api_key, patience, clock=self._clock)
        except DraftsetError:
            self.is_gone = True

    async def _reply(self, request: Request, until: float) -> Reply:
        """Always in one request: a second would bring a second token that no step made."""
        call, prompt_ids = request
        if not len(prompt_ids):
            return await self._chat.generate(call)
        most = min(call.max_tokens, self._context - CONTEXT_MARGIN - len(prompt_ids))
        if most < 1:
            return too_long(len(prompt_ids), self._context)
        stop_ids, ids, now = self._tokenizer.stop_ids, NO_IDS, asyncio.get_running_loop().time
        sent = IdRequest(prompt_ids, call.sampling, most, stop_ids, _INTERVAL)
        # A request that waits in the server's queue is silent too.
        longest_silence = max(SECONDS, self._settings.request_timeout or 0)
        async with (
            asyncio.timeout(longest_silence if self._route.streams else None) as silence,
            aclosing(self._route.chunks(sent)) as chunks,
        ):
            ended = None
            async for chunk in chunks:
                silence.reschedule(now() + longest_silence)
                if 0 < chunk.prompt_tokens < len(prompt_ids):
                    return truncated_prompt(chunk.prompt_tokens, self._context)
                ids = np.concatenate([ids, chunk.array])
                if chunk.finish:
                    ended = chunk
                elif self._clock.monotonic() > until or is_stuck(ids, self._tokenizer.decode):
                    return Reply("length", prompt_ids, ids)
        assert ended, "a route raises unless its last chunk ends the reply"
        ids = through_first_stop(ids, stop_ids)
        finish = finish_reason(ended.finish, ended.matched, ids, stop_ids)
        view = self._tokenizer.view(call, prompt_ids, ids)
        return Reply(finish, prompt_ids, ids, view, verify_steps=ended.verify_steps)

    def _reason(self, reply: Reply) -> Reason:
        ids, finish = reply.output_ids, reply.finish_reason
        if finish in ("too_long", "template_error"):
            return finish
        if finish not in ("stop", "length"):
            return "failed"
        if len(ids) < 2:
            return "one_token"
        return "loop" if loops(ids, self._tokenizer.decode(ids), cut=finish == "length") else ""
