"""Who can make the very prompts that the server serves: our template, or its /tokenize?"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec import structs

from draftset.families.family import Family
from draftset.families.table import prompt_lengths
from draftset.families.tokenizer import ChatTokenizer, TemplateError
from draftset.ledger.turns import as_recorded
from draftset.recipe.sampling import Sampling
from draftset.records import Call, Message, Tool
from draftset.servers.checkup import Expected, Probe
from draftset.servers.engine import Fault, Invalid
from draftset.servers.info import ServerInfo
from draftset.servers.parser_probes import tools_left_out
from draftset.servers.probe_client import (
    QUESTION,
    TALK,
    WEATHER_QUESTION,
    WEATHER_TOOL,
    ProbeClient,
    patiently,
)
from draftset.servers.rendering import TOOL_STYLES, Render, Rendering

_SAME_FILES = "Point `model.tokenizer` at the tokenizer and chat template that the server loads."
_NEWER_SERVER = "Use SGLang 0.5.20 or later, or vLLM, whose /tokenize renders messages."
# Kimi writes tools as TypeScript, which hides how a server rewrites them, but this one as JSON.
_UNTYPED_TOOL: Tool = {
    "type": "function",
    "function": WEATHER_TOOL["function"]
    | {"parameters": {"properties": {"city": {"maxLength": 9}}}},
}
_SYSTEM: Message = {"role": "system", "content": "Be brief."}
_THOUGHTFUL_TALK = [TALK[0], TALK[1] | {"reasoning_content": "A greeting."}, *QUESTION]


class _Served(NamedTuple):
    """The prompt that the server's chat endpoint made of a call."""

    call: Call
    ids: list[int]  # none from SGLang 0.5.9, or through its router
    lengths: tuple[int, ...]  # that its count may stand for


class _Unfit(Exception):
    """What is wrong, how to mend it, and a call that shows it."""


class Prompts(NamedTuple):
    probe: Probe
    rendering: Rendering | None = None  # None where only the chat endpoint makes them


async def probe_prompt(
    client: ProbeClient, expected: Expected, info: ServerInfo, *, can_chat: bool
) -> Prompts:
    """With `can_chat`, the chat engine is there for a server whose prompts nothing else makes."""
    tokenizer = expected.tokenizer
    if tokenizer is None or expected.family.chat_only:
        why = "no tokenizer was given" if tokenizer is None else "only the server renders"
        return Prompts(Probe(name="prompt", outcome="skipped", detail=why), Rendering())
    asked = (_serve(client, call, expected.family) for call in _trials(expected))
    served = [each for each in await asyncio.gather(*asked) if each]
    try:
        rendering, prompts = await _find_rendering(client, tokenizer, info, served, can_chat)
        await _check_vocabulary(client, tokenizer, info, served[0].call, prompts[0])
        _check_what_is_shown(expected, tokenizer, served, prompts)
    except _Unfit as unfit:
        detail, fix, call = unfit.args
        curl = client.curl(call, max_tokens=1, return_token_ids=True)
        return Prompts(Probe(name="prompt", outcome="failed", detail=detail, fix=fix, curl=curl))
    alike = "equals" if served[0].ids else "is as long as"
    detail = f"our prompt {alike} the server's"
    if rendering is None:
        detail = "the server renders, in chat alone"
    elif rendering.urls:
        detail = f"the server renders: the prompt from /tokenize {alike} the one it serves"
    return Prompts(Probe(name="prompt", outcome="passed", detail=detail), rendering)


def _trials(expected: Expected) -> Iterator[Call]:
    """A plain question first, and then each thing that a template may treat in a way of its own."""
    usual, switch = expected.sampling, expected.family.thinking_switch
    modes = [usual, *expected.other_samplings]
    modes += [
        _with_thinking(mode, expected.family) for mode in modes if switch and not mode.thinking
    ]
    asked: list[tuple[Sampling, list[Message], list[Tool]]] = [
        (mode, QUESTION, []) for mode in {repr(m.template_options): m for m in modes}.values()
    ]
    asked += [(usual, TALK, []), (usual, [_SYSTEM, *TALK], []), (usual, _THOUGHTFUL_TALK, [])]
    if expected.needs_tools:
        asked += [
            (usual, WEATHER_QUESTION, [WEATHER_TOOL]),
            (usual, WEATHER_QUESTION, [_UNTYPED_TOOL]),
            (usual, _tool_loop(expected), [WEATHER_TOOL]),
        ]
    for mode, messages, tools in asked:
        yield structs.replace(mode.call(messages, tools), max_tokens=1)


def _with_thinking(mode: Sampling, family: Family) -> Sampling:
    options = mode.template_options | family.switched(True)
    return structs.replace(mode, template_options=options, thinking=True)


def _tool_loop(expected: Expected) -> list[Message]:
    function = {"name": WEATHER_TOOL["function"]["name"], "arguments": '{"city":"Paris"}'}
    called = {"tool_calls": [{"id": "call", "type": "function", "function": function}]}
    thought = {"reasoning_content": "I will look."} if expected.sampling.thinking else {}
    loop = [
        *WEATHER_QUESTION,
        {"role": "assistant", "content": ""} | thought | called,
        {"role": "tool", "tool_call_id": "call", "content": "Sunny"},
    ]
    return as_recorded(loop, expected.family)


async def _serve(client: ProbeClient, call: Call, family: Family) -> _Served | None:
    try:
        completion = await client.chat(call)
    except Invalid:
        if call.messages is QUESTION:
            raise
        return None  # what the server refuses has no prompt to match
    ids, usage = completion.prompt_ids or [], completion.usage
    return _Served(call, ids, prompt_lengths(family, usage.prompt_tokens if usage else 0))


async def _find_rendering(
    client: ProbeClient,
    tokenizer: ChatTokenizer,
    info: ServerInfo,
    served: list[_Served],
    can_chat: bool,
) -> tuple[Rendering | None, list[list[int]]]:
    """Ours comes first where ids prove it, since it costs no request. With it come its prompts."""

    async def prompts_by(rendering: Rendering) -> list[list[int]]:
        render = rendering.on(client.connection, client.model, tokenizer)
        return await asyncio.gather(*(_prompt(render, each.call) for each in served))

    async def the_servers() -> Rendering | None:
        nonlocal served
        for urls in filter(None, ([client.connection.url], info.workers)):
            first, *others = await asyncio.gather(*(prompts_by(Rendering(urls=[u])) for u in urls))
            if not _mismatch(first, served) and all(each == first for each in others):
                served = [each._replace(ids=ids) for each, ids in zip(served, first, strict=True)]
                return Rendering(urls=urls)
        return None

    has_ids = bool(served[0].ids)
    theirs = None if has_ids else await the_servers()  # its ids say more than a count
    styles = [Rendering(tool_style=n) for n in range(len(TOOL_STYLES)) if tokenizer.has_template]
    mismatches = []
    for ours in styles:
        prompts = await prompts_by(ours)
        if not (mismatch := _mismatch(prompts, served)):
            return ours, prompts
        mismatches.append(mismatch)
    theirs = await the_servers() if has_ids else theirs
    if theirs or (has_ids and can_chat):
        return theirs, [each.ids for each in served]
    if not styles:
        detail = (
            f"{tokenizer.source} has no chat template, and the server does not give its prompts."
        )
        raise _Unfit(detail, _NEWER_SERVER, served[0].call)
    ids, trial = mismatches[0]
    fix = f"{_SAME_FILES} Or let the server render. {_NEWER_SERVER}"
    raise _Unfit(_difference(ids, trial, tokenizer), fix, trial.call)


async def _prompt(render: Render, call: Call) -> list[int]:
    with suppress(TemplateError, Fault):
        return list((await patiently(lambda: render(call))).tolist())
    return []


def _mismatch(prompts: list[list[int]], served: list[_Served]) -> tuple[list[int], _Served] | None:
    for ids, trial in zip(prompts, served, strict=True):
        if not (ids and (ids == trial.ids if trial.ids else len(ids) in trial.lengths)):
            return ids, trial
    return None


def _difference(ours: list[int], trial: _Served, tokenizer: ChatTokenizer) -> str:
    theirs = trial.ids
    if not theirs:
        return f"The same messages make {len(ours)} tokens here and {trial.lengths[0]} there."
    pairs = enumerate(zip(ours, theirs, strict=False))
    at = next((n for n, (our, their) in pairs if our != their), min(len(ours), len(theirs)))
    return (
        f"The same messages make another prompt here than on the server, from token {at}: "
        f"{ours[at : at + 5]} ({tokenizer.decode(ours[at : at + 5])!r}) and {theirs[at : at + 5]}."
    )


async def _check_vocabulary(
    client: ProbeClient, tokenizer: ChatTokenizer, info: ServerInfo, call: Call, prompt: list[int]
) -> None:
    """Whoever renders, it is our tokenizer that reads the replies, and finds their markers."""
    family, ours = tokenizer.family, tokenizer.decode(prompt)
    if call.messages[-1]["content"] not in ours:
        detail = f"Our tokenizer reads the server's prompt for a plain question as {ours[:80]!r}."
        raise _Unfit(detail, _SAME_FILES, call)
    markers = "".join([*family.think_markers, *family.tool_markers, *family.stop_tokens])
    ids = [*prompt, *tokenizer.encode(markers).tolist()]
    body = {"model": client.model, "tokens": ids, "skip_special_tokens": False}
    asked = client.connection.to(info.workers[0]) if info.workers else client.connection
    said = await asked.ask("/detokenize", body)
    theirs = said.get("text") or said.get("prompt") if isinstance(said, dict) else None
    # Decoders differ in the spaces that they put around markers.
    if theirs and "".join(str(theirs).split()) != "".join((ours := tokenizer.decode(ids)).split()):
        detail = f"The same ids read {ours[-200:]!r} here and {theirs[-200:]!r} on the server."
        raise _Unfit(detail, _SAME_FILES, call)


def _check_what_is_shown(
    expected: Expected, tokenizer: ChatTokenizer, served: list[_Served], prompts: list[list[int]]
) -> None:
    """A template may take an option, or the tools, and print nothing of them."""
    trials = list(zip((each.call for each in served), prompts, strict=True))
    switch = expected.family.thinking_switch
    with_thinking = [prompt for call, prompt in trials if call.thinking]
    for call, prompt in trials:
        # Where chat gives ids, the tools probe has looked.
        if call.tools and not served[0].ids and (hidden := tools_left_out(tokenizer, prompt)):
            raise _Unfit(*hidden, call)
        if switch and not call.thinking and prompt in with_thinking:
            detail = (
                f"`thinking: false` would do nothing: the server's template ignores `{switch}`."
            )
            raise _Unfit(detail, "Remove it, or check `model.family`.", call)
