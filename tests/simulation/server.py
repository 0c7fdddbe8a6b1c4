"""A simulated SGLang 1.0, from a request's JSON to its reply's."""

import asyncio
import itertools
import random
from dataclasses import dataclass

from draftset.servers.engine import Disconnected
from tests.rig import TINY_KIMI
from tests.rig.scripted.model import completion
from tests.rig.scripted.prompts import Prompt, template
from tests.simulation.model import Model, speak
from tests.simulation.rank import Rank

OUR_PROMPTS = "ask "  # every dataset prompt begins so, and no probe does
_AT_THE_END = ("empty_answer", "leaked_marker", "stray_token")
_OTHER_TEMPLATE = "<|im_system|>system<|im_middle|>be brief<|im_end|>"


@dataclass
class Made:
    """The truth about one request for a dataset's prompt."""

    server: str
    prompt: str
    fate: str
    weights: str
    template: str
    drawn_tokens: int
    sent: float
    prompt_ids: list[int]
    output_ids: list[int]
    delivered: float | None = None


class Server:
    """A scenario changes `model`, `template`, `fails` and `proxy_timeout` whenever it likes."""

    def __init__(self, world, url, slots, ranks=1, cache_per_slot=200, slowness=1.0):
        self.url = url
        self.model = Model()
        self.template = ""
        self.fails = 0.0  # the chance of an HTTP 500, at once
        self.proxy_timeout = None
        self.is_up = True
        self.was_probed = False
        each = max(1, slots // ranks)
        self.ranks = [Rank(each, each * cache_per_slot, slowness) for _ in range(ranks)]
        self._next_rank = itertools.cycle(self.ranks)
        self._world = world

    def change_template(self):
        self.template = _OTHER_TEMPLATE

    def go_down(self, seconds):
        self.is_up = self.was_probed = False
        for rank in self.ranks:
            rank.fail_all(Disconnected("connection reset"))
        asyncio.get_running_loop().call_later(seconds, setattr, self, "is_up", True)

    async def answer(self, path, body):
        await asyncio.sleep(0.002)
        if not self.is_up:
            raise Disconnected("connection refused")
        if path == "/v1/chat/completions":
            return await self._chat(body)
        if path == "/v1/completions":
            return 200, completion(body, self.model.weights, greedy=False)
        if path == "/v1/loads":
            return 200, {"loads": [_load(rank) for rank in self.ranks]}
        states = [{"effective_max_running_requests_per_dp": each.slots} for each in self.ranks]
        pages = {
            "/health": {},
            "/v1/models": {"data": [{"id": str(TINY_KIMI), "max_model_len": 32768}]},
            "/server_info": {"version": "1.0.1", "internal_states": states},
        }
        return (200, pages[path]) if path in pages else (404, {})

    async def _chat(self, body):
        messages, world = body["messages"], self._world
        text = template.render(
            body["chat_template_kwargs"], messages=messages, add_generation_prompt=True
        )
        prompt_ids, asked = Prompt.from_text(self.template + text).ids, messages[-1]["content"]
        if not asked.startswith(OUR_PROMPTS):
            self.was_probed |= body["max_tokens"] > 1
            ids, message = speak("", 12, random.Random(0))
            return 200, _completion(prompt_ids, ids[: body["max_tokens"]], ids, message)
        assert self.was_probed, f"{self.url} got a dataset's prompt before it was probed"
        if world.chance.random() < self.fails:
            return 500, {"message": "internal error"}
        fate = self.model.fate(world.seed, asked, world.times_asked[asked])
        ids, message = speak(fate, self.model.length(world.chance), world.chance)
        said = [] if fate == "error" else ids[: body["max_tokens"]]
        if fate in _AT_THE_END and len(said) < len(ids) - (fate != "empty_answer"):
            fate = ""  # the limit cut it before it went wrong
            message["content"] = message["content"].removesuffix("</think>")
        origin = self.url, asked, fate, self.model.weights, self.template
        made = Made(*origin, len(ids), world.now, prompt_ids, said)
        world.begin(made)
        try:
            if said:
                async with asyncio.timeout(self.proxy_timeout):
                    await next(self._next_rank).run(len(prompt_ids), len(said))
            world.deliver(made)
        except TimeoutError:
            return 504, {"message": "upstream timed out"}
        finally:
            world.times_asked[asked] -= made.delivered is None
        if fate == "error":
            return 400, {"message": "this request is refused"}
        return 200, _completion(prompt_ids, said, ids, message)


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
