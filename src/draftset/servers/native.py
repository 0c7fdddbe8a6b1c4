"""The native engine: we render and parse, and the model turns ids into ids."""

from collections.abc import Iterable
from contextlib import aclosing

import numpy as np
from msgspec import structs

from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.gates.loops import is_stuck
from draftset.recipe.sampling import has_penalty
from draftset.records import CONTEXT_MARGIN, NO_IDS, Call, Reply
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
from draftset.servers.foresight import foresee
from draftset.servers.id_routes import IdRequest, Route
from draftset.servers.rendering import OurTemplate, Render


class _PromptCut(Exception):
    """The server took only so many of the ids that it was sent."""


class NativeEngine:
    takes_ids = True

    def __init__(
        self, route: Route, tokenizer: ChatTokenizer, context: int, render: Render | None = None
    ) -> None:
        self.streams = route.streams
        self._route = route
        self._tokenizer = tokenizer
        self._context = context
        self._render = render or OurTemplate(tokenizer)

    def foresee(self, calls: Iterable[Call]) -> None:
        if isinstance(self._render, OurTemplate):
            foresee(calls, self._tokenizer)

    async def generate(
        self, call: Call, begun: Reply | None = None, watch: Watch = UNWATCHED
    ) -> Reply:
        try:
            reply = begun or Reply("length", await self._render(call), NO_IDS)
        except TemplateError as error:
            return Reply.failed("template_error", str(error))
        fits = self._context - CONTEXT_MARGIN - len(reply.prompt_ids)
        if fits < 1 and not begun:
            return too_long(len(reply.prompt_ids), self._context)
        try:
            reply = await self._grow(call, reply, min(fits, call.max_tokens), watch)
        except Invalid as refusal:
            return Reply.failed("error", str(refusal))
        except _PromptCut as cut:
            return truncated_prompt(cut.args[0], self._context)
        view = self._tokenizer.view(call, reply.prompt_ids, reply.output_ids)
        return structs.replace(reply, view=view, context_limit=reply.cut_by(call, self._context))

    async def _grow(self, call: Call, reply: Reply, most: int, watch: Watch) -> Reply:
        """Request by request: a server may have a limit of its own, and a proxy little patience."""
        is_one_request = has_penalty(call.sampling)
        while (left := most - len(reply.output_ids)) > 0:
            asked = left if is_one_request else min(left, watch.request_tokens or left)
            try:
                longer = await self._request(call, reply, asked, watch)
            except (Invalid, _PromptCut):
                if reply.context_limit:
                    break  # the server cut it, and has no room for more
                raise
            gained, reply = len(longer.output_ids) - len(reply.output_ids), longer
            if reply.finish_reason == "stop" or is_one_request or self._is_stuck(reply):
                break
            if gained < asked:
                reply = structs.replace(reply, context_limit=self._context)
            if gained < min(asked, 2):
                break
            if gained < left:
                watch.see(reply)
        return reply

    async def _request(self, call: Call, begun: Reply, tokens: int, watch: Watch) -> Reply:
        prompt_ids, ids, stop_ids = begun.prompt_ids, begun.output_ids, self._tokenizer.stop_ids
        input_ids = np.concatenate([prompt_ids, ids])
        request = IdRequest(input_ids, call.sampling, tokens, stop_ids, watch.interval)
        has_stopped, ended = False, None
        async with aclosing(self._route.chunks(request)) as chunks:
            async for chunk in chunks:
                if 0 < chunk.prompt_tokens < len(input_ids):
                    raise _PromptCut(chunk.prompt_tokens)
                if chunk.prompt_tokens > len(input_ids):
                    raise Fault(MISCOUNTED)
                if len(chunk.array) and not has_stopped:
                    new = through_first_stop(chunk.array, stop_ids)
                    ids, has_stopped = np.concatenate([ids, new]), new[-1] in stop_ids
                if chunk.finish in (None, "abort") and not has_stopped:
                    watch.see(so_far := Reply("length", prompt_ids, ids))
                    if self._is_stuck(so_far):
                        return so_far
                if chunk.finish:
                    ended = chunk
        assert ended, "a route raises unless its last chunk ends the reply"
        finish = finish_reason(ended.finish, ended.matched, ids, stop_ids)
        # Only a request that ends tells its steps, and a part of them would flatter the draft.
        is_counted = ended.verify_steps and (begun.verify_steps or not len(begun.output_ids))
        steps = begun.verify_steps + ended.verify_steps if is_counted else 0
        return Reply(finish, prompt_ids, ids, verify_steps=steps)

    def _is_stuck(self, reply: Reply) -> bool:
        return is_stuck(reply.output_ids, self._tokenizer.decode)
