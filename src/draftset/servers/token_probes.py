"""Can the server give token ids, and are its prompts the ones that our tokenizer makes?"""

import asyncio
from itertools import product
from typing import Literal, NamedTuple, get_args

import numpy as np
from msgspec import structs

from draftset.families.tokenizer import ChatTokenizer
from draftset.records import Call
from draftset.servers.chat import Completion
from draftset.servers.checkup import Expected, Probe
from draftset.servers.engine import Busy, Fault, Invalid, Unsupported
from draftset.servers.id_routes import IdPath, IdRequest, IdRoute, Route
from draftset.servers.native import TOOL_STYLES, styled_prompt_ids
from draftset.servers.probe_client import (
    QUESTION,
    SECONDS,
    TRIES,
    WEATHER_QUESTION,
    WEATHER_TOOL,
    ProbeClient,
)

_TRIAL_TOKENS = 12
_SAME_FILES = "Point `model.tokenizer` at the tokenizer and chat template that the server loads."


def one_token_call(expected: Expected, *, tools: bool = False) -> Call:
    messages, declared = (WEATHER_QUESTION, [WEATHER_TOOL]) if tools else (QUESTION, [])
    return structs.replace(expected.sampling.call(messages, declared), max_tokens=1)


class Choice(NamedTuple):
    """The engine for a server, and the two probes that decide it."""

    token_ids: Probe
    prompt: Probe
    engine: Literal["chat", "native"] | None
    route: IdRoute | None
    tool_style: int


async def choose_engine(client: ProbeClient, expected: Expected, completion: Completion) -> Choice:
    """The native one wherever it gives what chat would, since only it can keep what is begun."""
    family = expected.family
    wanted = "chat" if family.chat_only else expected.settings.engine
    has_chat = wanted != "native" and bool(completion.prompt_ids and completion.output_ids)
    needs_their_parser = expected.needs_tools and not family.tool_call_pattern
    route = None
    if wanted != "chat" and not (has_chat and needs_their_parser):
        route = await _find_route(client, expected, completion)
    prompt, style = await _probe_prompt(client, expected, completion, we_render=bool(route))
    if route and has_chat and prompt.outcome == "failed":
        route = None
        prompt, style = await _probe_prompt(client, expected, completion, we_render=False)
    if route or has_chat:
        detail = "from chat: chat engine"
        if route:
            detail = f"from {route.path}{'' if route.streams else ', unstreamed'}: native engine"
        passed = Probe(name="token_ids", outcome="passed", detail=detail)
        return Choice(passed, prompt, "native" if route else "chat", route, style)
    asked = {
        "auto": "Neither chat nor /generate gives",
        "chat": "Chat gives no",
        "native": "Neither /generate nor /v1/completions gives",
    }
    failure = Probe(
        name="token_ids",
        outcome="failed",
        detail=f"{asked[wanted]} token ids, which text cannot replace.",
        fix="Use SGLang 0.5.20 or later, or vLLM"
        + ("." if family.chat_only else "; or older SGLang with `server.engine: auto`."),
        curl=client.curl(one_token_call(expected), return_token_ids=True),
    )
    return Choice(failure, prompt, None, None, 0)


async def _find_route(
    client: ProbeClient, expected: Expected, completion: Completion
) -> IdRoute | None:
    call, tokenizer = one_token_call(expected), expected.tokenizer
    ids = completion.prompt_ids or (tokenizer.prompt_ids(call) if tokenizer else [1, 2, 3])
    request = IdRequest(np.array(ids, np.int32), call.sampling, _TRIAL_TOKENS, [], interval=128)
    for path, streams in product(get_args(IdPath), (True, False)):
        route = IdRoute(path=path, streams=streams)
        # A router or an old vLLM that ignores the interval sends every token, at a far higher cost.
        if await _chunks_with_ids(route.on(client.connection, client.model), request) in (1, 2):
            return route
    return None


async def _chunks_with_ids(route: Route, request: IdRequest) -> int:
    for failures in range(TRIES):
        try:
            async with asyncio.timeout(SECONDS):
                if count := sum([len(chunk.ids) > 0 async for chunk in route.chunks(request)]):
                    return count
        except (Invalid, Unsupported, TimeoutError):
            break
        except Busy:
            await asyncio.sleep(0.1 * 2**failures)
        except Fault:
            continue
    return 0


async def _probe_prompt(
    client: ProbeClient, expected: Expected, completion: Completion, *, we_render: bool
) -> tuple[Probe, int]:
    """Also finds how the server rewrites tools, which the native engine must imitate."""
    tokenizer, call = expected.tokenizer, one_token_call(expected)
    if tokenizer is None or expected.family.chat_only:
        why = "no tokenizer was given" if tokenizer is None else "only the server renders"
        return Probe(name="prompt", outcome="skipped", detail=why), 0
    theirs = await _their_prompt(client, call, completion)
    difference = _difference(tokenizer.prompt_ids(call).tolist(), theirs, tokenizer)
    if not difference and isinstance(theirs, int):
        difference = await _vocabulary_difference(client, tokenizer, call)
    style = 0
    if not difference and we_render and expected.needs_tools:
        call = one_token_call(expected, tools=True)
        theirs = await _their_prompt(client, call, await client.chat(call))
        ours = (styled_prompt_ids(tokenizer, call, each).tolist() for each in TOOL_STYLES)
        differences = [_difference(ids, theirs, tokenizer) for ids in ours]
        style = differences.index("") if "" in differences else 0
        difference = differences[style]
    if not difference:
        detail = (
            f"our prompt {'is as long as' if isinstance(theirs, int) else 'equals'} the server's"
        )
        return Probe(name="prompt", outcome="passed", detail=detail), style
    curl = client.curl(call, max_tokens=1, return_token_ids=True)
    return Probe(name="prompt", outcome="failed", detail=difference, fix=_SAME_FILES, curl=curl), 0


async def _their_prompt(client: ProbeClient, call: Call, completion: Completion) -> list[int] | int:
    """The ids, or on SGLang 0.5.9 only how many there are."""
    if completion.prompt_ids:
        return completion.prompt_ids
    body = {"messages": call.messages, "chat_template_kwargs": call.template_options}
    tokens = await _tokenize(client, body | ({"tools": call.tools} if call.tools else {}))
    return tokens or (completion.usage.prompt_tokens if completion.usage else 0)


async def _vocabulary_difference(client: ProbeClient, tokenizer: ChatTokenizer, call: Call) -> str:
    text = tokenizer.render(call)
    tokens = await _tokenize(client, {"prompt": text, "add_special_tokens": False})
    return _difference(tokenizer.encode(text).tolist(), tokens, tokenizer) if tokens else ""


async def _tokenize(client: ProbeClient, body: dict[str, object]) -> list[int]:
    answer = await client.connection.ask("/tokenize", body | {"model": client.model})
    return list(answer.get("tokens") or []) if isinstance(answer, dict) else []


def _difference(ours: list[int], theirs: list[int] | int, tokenizer: ChatTokenizer) -> str:
    if theirs in (ours, len(ours)):
        return ""
    if isinstance(theirs, int):
        return f"The same messages make {len(ours)} prompt tokens here and {theirs} on the server."
    pairs = enumerate(zip(ours, theirs, strict=False))
    at = next((n for n, (our, their) in pairs if our != their), min(len(ours), len(theirs)))
    return (
        f"The same messages make another prompt here than on the server, from token {at}: "
        f"{ours[at : at + 5]} ({tokenizer.decode(ours[at : at + 5])!r}) and {theirs[at : at + 5]}."
    )
