"""Does the server really parse reasoning and tool calls? Its flags only sharpen the message."""

from msgspec import structs

from draftset.families.family import Family
from draftset.families.tokenizer import ChatTokenizer
from draftset.launch.backends import BACKENDS, VLLM, Backend
from draftset.servers.chat import Completion
from draftset.servers.checkup import Expected, Probe
from draftset.servers.engine import Invalid
from draftset.servers.info import ServerInfo
from draftset.servers.probe_client import QUESTION, WEATHER_QUESTION, WEATHER_TOOL, ProbeClient

_SAMPLES = 3  # one odd reply is the model's whim, not the server's fault
_MAX_TOKENS = 1024
_CHECK_THE_MODEL = "`model.family`, the weights, and the chat template that the server uses."


def backend_of(info: ServerInfo, expected: Expected) -> Backend:
    """Whose words the advice is in. The recipe is asked only of a server that does not say."""
    return BACKENDS[info.backend or expected.settings.backend]


async def probe_reasoning(client: ProbeClient, expected: Expected, info: ServerInfo) -> Probe:
    if not expected.sampling.thinking:
        return Probe(name="reasoning", outcome="skipped", detail="thinking is off")
    family, backend = expected.family, backend_of(info, expected)
    call = structs.replace(expected.sampling.call(QUESTION, []), max_tokens=_room(info))
    for _ in range(_SAMPLES):
        completion = await client.chat(call)
        if not (symptom := _reasoning_symptom(family, completion, backend.reasoning_field)):
            detail = f"{len(completion.view.reasoning):,} characters of reasoning, parsed"
            return Probe(name="reasoning", outcome="passed", detail=detail)
    cause, fix = _reasoning_cause(family, completion, info.reasoning_parser, backend)
    detail = f"{symptom}: {cause}."
    return Probe(name="reasoning", outcome="failed", detail=detail, fix=fix, curl=client.curl(call))


def _reasoning_symptom(family: Family, completion: Completion, field: str) -> str:
    view = completion.view
    leaked = _first_in(view.content, family.think_markers)
    if not view.reasoning:
        return f"{field} is empty" + (f', and the answer holds "{leaked}"' if leaked else "")
    if leaked := leaked or _first_in(view.reasoning, family.think_markers):
        return f'"{leaked}" is left in the parsed text'
    if not view.content and completion.choices[0].finish_reason == "stop":
        return f"the whole reply is in {field}"
    return ""


def _reasoning_cause(
    family: Family, completion: Completion, parser: str | None, backend: Backend
) -> tuple[str, str]:
    wanted = backend.reasoning_parser(family)
    restart = _restart_with(backend, "--reasoning-parser", wanted)
    if parser == "":
        return "the server has no reasoning parser", restart
    if parser and parser != wanted:
        return f"the server has the wrong reasoning parser, {parser}", restart
    view = completion.view
    has_markers = _first_in(view.reasoning + view.content, family.think_markers)
    if parser and not has_markers:
        return (
            f"the server has --reasoning-parser {parser}, so it is the model that does not reason",
            f"Check {_CHECK_THE_MODEL}",
        )
    # A parser that never finds its own end marker counts every token as reasoning.
    usage = completion.usage
    if usage and usage.reasoning_tokens == usage.completion_tokens > 0:
        return "the server has the wrong reasoning parser", restart
    otherwise = "" if has_markers else f"\n  If it has that already, check {_CHECK_THE_MODEL}"
    return "the server is not parsing reasoning", restart + otherwise


async def probe_tools(client: ProbeClient, expected: Expected, info: ServerInfo) -> Probe:
    if not expected.needs_tools:
        return Probe(name="tools", outcome="skipped", detail="no dataset has tools")
    family, parser = expected.family, info.tool_call_parser
    backend = backend_of(info, expected)
    call = expected.sampling.call(WEATHER_QUESTION, [WEATHER_TOOL])
    call = structs.replace(call, max_tokens=_room(info))
    leaked = ""
    for _ in range(_SAMPLES):
        try:
            completion = await client.chat(call)
        except Invalid as refusal:
            fix = "Check its chat template, and see its log."
            if VLLM.tool_switch in str(refusal):
                fix = _restart_for_tools(VLLM, family)
            detail = f"The server refuses a request with tools: {refusal}"
            return Probe(
                name="tools", outcome="failed", detail=detail, fix=fix, curl=client.curl(call)
            )
        if completion.view.tool_calls:
            detail = f"a call to {completion.view.tool_calls[0].name}, parsed"
            return Probe(name="tools", outcome="passed", detail=detail)
        if completion.choices[0].finish_reason != "length":
            leaked = leaked or _first_in(completion.view.content, family.tool_markers)
    # Without the server's ids the engine is native, and the prompt probe looks for this.
    if hidden := tools_left_out(expected.tokenizer, completion.prompt_ids):
        (detail, fix), curl = hidden, client.curl(call, return_token_ids=True)
        return Probe(name="tools", outcome="failed", detail=detail, fix=fix, curl=curl)
    if not leaked and not (parser == "" and family.tool_call_parser):
        detail = f"the model declined to call the tool {_SAMPLES} times; the gates will watch"
        return Probe(name="tools", outcome="inconclusive", detail=detail)
    if parser == "":
        cause = "the server has no tool-call parser"
    elif parser and parser != backend.tool_parser(family):
        cause = f"the server has the wrong tool-call parser, {parser}"
    else:
        cause = "the server is not parsing tool calls"
    holds = f', and the answer holds "{leaked}"' if leaked else ""
    return Probe(
        name="tools",
        outcome="failed",
        detail=f"tool_calls is empty{holds}: {cause}.",
        fix=_restart_for_tools(backend, family),
        curl=client.curl(call),
    )


def _restart_for_tools(backend: Backend, family: Family) -> str:
    flags = f"{backend.tool_switch} --tool-call-parser".strip()
    return _restart_with(backend, flags, backend.tool_parser(family))


def _restart_with(backend: Backend, flags: str, parser: str) -> str:
    name = parser or f"NAME, where NAME is {backend.name}'s parser for this model"
    return f"Restart it with:  {flags} {name}"


def tools_left_out(
    tokenizer: ChatTokenizer | None, prompt: list[int] | None
) -> tuple[str, str] | None:
    """The fault and its fix, if the prompt of a probe's call with tools does not show them."""
    if not (tokenizer and prompt) or WEATHER_TOOL["function"]["name"] in tokenizer.decode(prompt):
        return None
    return (
        "The server's chat template leaves the tools out of the prompt.",
        "Restart it with a --chat-template that declares them.",
    )


def _room(info: ServerInfo) -> int:
    return min(_MAX_TOKENS, info.context // 2 or _MAX_TOKENS)


def _first_in(text: str, markers: list[str]) -> str:
    return next((marker for marker in markers if marker in text), "")
