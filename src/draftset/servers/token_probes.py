"""Can the server give token ids, and are its prompts the ones that our tokenizer makes?"""

from contextlib import suppress
from typing import Literal

from msgspec import structs

from draftset.families.tokenizer import ChatTokenizer
from draftset.records import Call
from draftset.servers.chat import Completion
from draftset.servers.checkup import Expected, Probe
from draftset.servers.engine import Fault
from draftset.servers.native import TOOL_STYLES, Generated, styled_prompt_ids
from draftset.servers.probe_client import (
    QUESTION,
    TRIES,
    WEATHER_QUESTION,
    WEATHER_TOOL,
    ProbeClient,
)

_SAME_FILES = "Point `model.tokenizer` at the tokenizer and chat template that the server loads."


def one_token_call(expected: Expected, *, tools: bool = False) -> Call:
    messages, declared = (WEATHER_QUESTION, [WEATHER_TOOL]) if tools else (QUESTION, [])
    return structs.replace(expected.sampling.call(messages, declared), max_tokens=1)


async def probe_token_ids(
    client: ProbeClient, expected: Expected, completion: Completion
) -> tuple[Probe, Literal["chat", "native"] | None]:
    wanted = "chat" if expected.family.chat_only else expected.settings.engine
    if wanted != "native" and completion.prompt_ids and completion.output_ids:
        return Probe(name="token_ids", outcome="passed", detail="from chat: chat engine"), "chat"
    if wanted != "chat" and await _generates_ids(client):
        detail = "from /generate: native engine"
        return Probe(name="token_ids", outcome="passed", detail=detail), "native"
    asked = {"auto": "Neither chat nor /generate gives", "chat": "Chat gives no"}
    failure = Probe(
        name="token_ids",
        outcome="failed",
        detail=f"{asked.get(wanted, '/generate gives no')} token ids, which text cannot replace.",
        fix="Use SGLang 0.5.20 or later, or vLLM"
        + ("." if expected.family.chat_only else "; or older SGLang with `server.engine: auto`."),
        curl=client.curl(one_token_call(expected), return_token_ids=True),
    )
    return failure, None


async def _generates_ids(client: ProbeClient) -> bool:
    body = {"input_ids": [1, 2, 3], "sampling_params": {"max_new_tokens": 1}}
    for _ in range(TRIES):
        with suppress(Fault):
            if (await client.connection.generate("/generate", body, Generated)).output_ids:
                return True
    return False


async def probe_prompt(
    client: ProbeClient, expected: Expected, completion: Completion, engine: str | None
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
    if not difference and engine == "native" and expected.needs_tools:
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
