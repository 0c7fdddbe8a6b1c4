"""A simulated SGLang 1.0, from a request's JSON to its reply's."""

import asyncio
import itertools
import random
from contextlib import aclosing
from dataclasses import dataclass, field, replace

from draftset.servers.engine import Disconnected
from tests.rig import TINY_KIMI
from tests.rig.scripted.model import completion
from tests.rig.scripted.prompts import Prompt, template, tokenizer
from tests.simulation.model import MAX_TOKENS, Model, speak
from tests.simulation.rank import Rank

OUR_PROMPTS = "ask "  # every dataset prompt begins so, and no probe does
_THINK = tokenizer.token_to_id("<think>")
_TIMED_OUT = 504, {"message": "upstream timed out"}
_OTHER_TEMPLATE = "<|im_system|>system<|im_middle|>be brief<|im_end|>"


@dataclass
class Made:
    """The truth about one reply to a dataset's prompt, in however many requests it is made."""

    server: str
    prompt: str
    fate: str
    weights: str
    template: str
    sent: float
    prompt_ids: list[int] = field(repr=False)
    whole: list[int] = field(repr=False)
    message: dict = field(repr=False)
    told: int = 0  # tokens that the client has got
    delivered: float | None = None  # when it had all that it wanted

    @property
    def drawn_tokens(self):
        return len(self.whole)

    @property
    def output_ids(self):
        return self.whole[: self.told]


class Server:
    """A scenario changes `model`, `template`, `fails` and `proxy_timeout` whenever it likes."""

    def __init__(self, world, url, slots, ranks=1, cache_per_slot=200, slowness=1.0):
        self.url = url
        self.name = str(TINY_KIMI)
        self.model = Model()
        self.template = ""
        self.fails = 0.0  # the chance of an HTTP 500, at once
        self.proxy_timeout = None
        self.is_up = True
        self.was_probed = False
        each = max(1, slots // ranks)
        self.ranks = [Rank(each, each * cache_per_slot, slowness) for _ in range(ranks)]
        self._next_rank = itertools.cycle(self.ranks)
        self._is_router, self._has_load = False, True
        self._world = world

    def stand_for_a_router(self, *, forwards_load, at_random):
        """Each rank is then a worker, and one of them answers questions for all."""
        self._is_router, self._has_load = True, forwards_load
        if at_random:
            self._next_rank = iter(lambda: self._world.chance.choice(self.ranks), None)

    def change_template(self):
        self.template = _OTHER_TEMPLATE

    def go_down(self, seconds=None):
        self.is_up = self.was_probed = False
        for rank in self.ranks:
            rank.fail_all(Disconnected("connection reset"))
        if seconds is not None:
            asyncio.get_running_loop().call_later(seconds, setattr, self, "is_up", True)

    async def stream(self, path, body):
        if path != "/generate":
            yield await self.answer(path, body)
            return
        await self.answer("/health", None)
        async with aclosing(self._generate(body)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def answer(self, path, body):
        await asyncio.sleep(0.002)
        if not self.is_up:
            raise Disconnected("connection refused")
        if path == "/v1/chat/completions":
            return await self._chat(body)
        if path == "/v1/completions":
            return 200, completion(body, self.model.weights, greedy=False)
        shown = [self._world.chance.choice(self.ranks)] if self._is_router else self.ranks
        if path == "/v1/loads":
            return (200, {"loads": list(map(_load, shown))}) if self._has_load else (501, {})
        states = [{"effective_max_running_requests_per_dp": each.slots} for each in shown]
        pages = {
            "/health": {},
            "/v1/models": {"data": [{"id": self.name, "max_model_len": 32768}]},
            "/server_info": {"version": "1.0.1", "internal_states": states},
        }
        return (200, pages[path]) if path in pages else (404, {})

    async def _chat(self, body):
        messages = body["messages"]
        text = template.render(
            body.get("chat_template_kwargs", {}), messages=messages, add_generation_prompt=True
        )
        prompt_ids, asked = Prompt.from_text(self.template + text).ids, messages[-1]["content"]
        if not asked.startswith(OUR_PROMPTS):
            self.was_probed |= body["max_tokens"] > 1
            ids, message = speak("", 12, random.Random(0))
            return 200, _completion(prompt_ids, ids[: body["max_tokens"]], ids, message)
        made, refusal = self._draw(asked, prompt_ids, self.template)
        try:
            if not refusal:
                async for _ in self._say(made, 0, body["max_tokens"], interval=None):
                    pass
        except TimeoutError:
            refusal = _TIMED_OUT
        return refusal or (200, _completion(prompt_ids, made.output_ids, made.whole, made.message))

    async def _generate(self, body):
        ids, params = body["input_ids"], body["sampling_params"]
        split = len(ids) - ids[::-1].index(_THINK)
        asked, begun, said = Prompt.from_ids(ids[:split]).user, ids[split:], 0
        if not asked.startswith(OUR_PROMPTS):
            yield 200, _chunk(len(ids), [1], "length")
            return
        made, refusal = self._draw(asked, ids[:split], "", begun)
        if refusal:
            yield refusal
            return
        start, most = len(begun), params["max_new_tokens"]
        try:
            async with aclosing(self._say(made, start, most, params["stream_interval"])) as marks:
                async for said in marks:
                    ended = "stop" if made.told == made.drawn_tokens else said == most and "length"
                    yield 200, _chunk(len(ids), made.whole[start : made.told], ended)
        except TimeoutError:
            if said:
                raise Disconnected("cut by a proxy") from None
            yield _TIMED_OUT
        except GeneratorExit:
            if made.fate == "repetition" and made.told >= 2 * MAX_TOKENS:  # it has seen enough
                self._world.deliver(made)
            raise

    def _draw(self, asked, prompt_ids, template, begun=()):
        """(the reply, a refusal). Going on with the same draw is a true sample of the rest."""
        world = self._world
        assert self.was_probed, f"{self.url} got a dataset's prompt before it was probed"
        if world.chance.random() < self.fails:
            return None, (500, {"message": "internal error"})
        if begun:
            made = world.begun_with(asked, begun)
            if made.delivered:
                world.add(made := replace(made, sent=world.now, delivered=None))
            made.server = self.url
            made.weights = made.weights if made.weights == self.model.weights else "mixed"
            return made, None
        fate = self.model.fate(world.seed, asked, world.times_asked[asked])
        origin = self.url, asked, fate, self.model.weights, template, world.now, prompt_ids
        said = speak(fate, self.model.length(asked, world.chance), world.chance, world.max_tokens)
        world.add(made := Made(*origin, *said))
        world.times_asked[asked] += 1
        if fate == "error":
            world.deliver(made)
            return made, (400, {"message": "this request is refused"})
        return made, None

    async def _say(self, made, start, most, interval):
        world, tokens = self._world, min(most, made.drawn_tokens - start)
        marks = [*(range(1, tokens, interval) if interval else ()), tokens]
        deadline = self.proxy_timeout and world.now + self.proxy_timeout
        run = next(self._next_rank).run(len(made.prompt_ids) + start, marks, deadline)
        try:
            async with aclosing(run):
                async for said in run:
                    made.told = start + said
                    if made.told in (made.drawn_tokens, world.max_tokens):
                        world.deliver(made)
                    yield said
        finally:
            world.times_asked[made.prompt] -= made.told < 2  # it will be drawn again, and alike


def _chunk(prompt_tokens, ids, finish):
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": len(ids)}
    ending = {"finish_reason": {"type": finish} if finish else None}
    return {"output_ids": ids, "meta_info": counts | ending}


def _completion(prompt_ids, said, whole, message):
    choice = {
        "message": message,
        "finish_reason": "stop" if said == whole else "length",
        "prompt_token_ids": prompt_ids,
        "response_token_ids": said,
    }
    usage = {"prompt_tokens": len(prompt_ids), "completion_tokens": len(said)}
    return {"choices": [choice], "usage": usage}


def _load(rank):
    return {
        "num_running_reqs": len(rank.running),
        "num_waiting_reqs": len(rank.waiting),
        "token_usage": rank.cache_use,
    }
