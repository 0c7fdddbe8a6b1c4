"""Can the server give token ids, and by which engine?"""

import asyncio
from contextlib import suppress
from itertools import product
from typing import Literal, NamedTuple, get_args

import numpy as np
from msgspec import structs

from draftset.families.table import quirks_of
from draftset.records import Call
from draftset.servers.chat import Completion
from draftset.servers.checkup import Expected, Probe
from draftset.servers.engine import Fault
from draftset.servers.id_routes import IdPath, IdRequest, IdRoute, Route
from draftset.servers.info import ServerInfo
from draftset.servers.probe_client import QUESTION, ProbeClient, patiently
from draftset.servers.prompt_probe import probe_prompt
from draftset.servers.rendering import Rendering

_TRIAL_TOKENS = 12
_CUTS_CALLS = (
    "SGLang's chat endpoint cuts Kimi-K3's replies short after their tool calls.",
    "Set `server.engine: auto`, and let draftset reach the server's /generate.",
)


def one_token_call(expected: Expected) -> Call:
    return structs.replace(expected.sampling.call(QUESTION, []), max_tokens=1)


class Choice(NamedTuple):
    """The engine for a server, and the two probes that decide it."""

    token_ids: Probe
    prompt: Probe
    engine: Literal["chat", "native"] | None
    route: IdRoute | None
    rendering: Rendering | None


async def choose_engine(
    client: ProbeClient, expected: Expected, info: ServerInfo, completion: Completion
) -> Choice:
    """The native one wherever it gives what chat would, since only it can keep what is begun."""
    family = expected.family
    wanted = "chat" if family.chat_only else expected.settings.engine
    problem = _no_ids(wanted, expected)
    has_chat = wanted != "native" and bool(completion.prompt_ids and completion.output_ids)
    cuts_calls = quirks_of(family).chat_cuts_after_calls and info.backend != "vllm"
    if has_chat and cuts_calls and expected.needs_tools:
        has_chat, problem = False, _CUTS_CALLS
    needs_their_parser = expected.needs_tools and not family.tool_call_pattern
    seeks_route = wanted != "chat" and not (has_chat and needs_their_parser)
    (prompt, rendering), route = await asyncio.gather(
        probe_prompt(client, expected, info, can_chat=has_chat),
        _find_route(client, expected, completion) if seeks_route else asyncio.sleep(0),
    )
    if has_chat and rendering is None:
        route = None
    if route or has_chat:
        detail = "from chat: chat engine"
        if route:
            detail = f"from {route.path}{'' if route.streams else ', unstreamed'}: native engine"
        passed = Probe(name="token_ids", outcome="passed", detail=detail)
        return Choice(passed, prompt, "native" if route else "chat", route, rendering)
    curl = client.curl(one_token_call(expected), return_token_ids=True)
    detail, fix = problem
    failure = Probe(name="token_ids", outcome="failed", detail=detail, fix=fix, curl=curl)
    return Choice(failure, prompt, None, None, None)


def _no_ids(wanted: str, expected: Expected) -> tuple[str, str]:
    asked = {
        "auto": "Neither chat nor /generate gives",
        "chat": "Chat gives no",
        "native": "Neither /generate nor /v1/completions gives",
    }
    older = "." if expected.family.chat_only else "; or older SGLang with `server.engine: auto`."
    detail = f"{asked[wanted]} token ids, which text cannot replace."
    return detail, f"Use SGLang 0.5.20 or later, or vLLM{older}"


async def _find_route(
    client: ProbeClient, expected: Expected, completion: Completion
) -> IdRoute | None:
    call, tokenizer = one_token_call(expected), expected.tokenizer
    ids = completion.prompt_ids or (
        tokenizer.prompt_ids(call) if tokenizer and tokenizer.has_template else [1, 2, 3]
    )
    request = IdRequest(np.array(ids, np.int32), call.sampling, _TRIAL_TOKENS, [], interval=128)
    for path, streams in product(get_args(IdPath), (True, False)):
        route = IdRoute(path=path, streams=streams)
        # A router or an old vLLM that ignores the interval sends every token, at a far higher cost.
        if await _chunks_with_ids(route.on(client.connection, client.model), request) in (1, 2):
            return route
    return None


async def _chunks_with_ids(route: Route, request: IdRequest) -> int:
    async def count() -> int:
        if chunks := sum([each.merged async for each in route.chunks(request) if each.ids]):
            return chunks
        raise Fault("no ids came")

    with suppress(Fault):
        return await patiently(count)
    return 0
