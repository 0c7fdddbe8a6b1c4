"""Refusing a server that has no draft, or that does not count its steps."""

import re

from msgspec.structs import replace

from draftset.errors import DraftsetError, InputError
from draftset.evaluation.target import Target
from draftset.families.tokenizer import TemplateError
from draftset.recipe.sampling import Sampling
from draftset.recipe.server import ServerSettings
from draftset.servers.checkup import Checkup
from draftset.servers.engine import Fault
from draftset.servers.probe_client import QUESTION

_TRIAL_TOKENS = 16
_TRIALS = 3
_COUNTERS = "--per-request-spec-decode-metrics summary"
_DRAFT = {
    "sglang": "--speculative-algorithm EAGLE3 --speculative-draft-model-path DRAFT",
    "vllm": """--speculative-config '{"method": "eagle3", "model": "DRAFT", """
    f""""num_speculative_tokens": 3}}' {_COUNTERS}""",
}


async def require_counters(target: Target, sampling: Sampling) -> None:
    """By a real request. What the server says of itself only chooses the advice."""
    call = replace(sampling.call(QUESTION, []), max_tokens=_TRIAL_TOKENS)
    try:
        request = await target.request_for(call)
    except (Fault, TemplateError, TimeoutError) as error:
        raise DraftsetError(f"{target.url} cannot make a prompt: {error}") from None
    for _ in range(_TRIALS):
        reply, reason, _ = await target.ask(request)
        if reply.verify_steps:
            return
        if reason == "failed":
            raise DraftsetError(f"{target.url} does not answer a plain question: {reply.error}")
    raise DraftsetError(await _advice(target))


def with_our_advice(checkup: Checkup) -> Checkup:
    """A run's advice about other weights would have the user generate everything again."""
    fix = (
        "Serve the model that the data is for. To measure this one anyway, add "
        "`server.ignore_probes: [weights]` to a copy of the recipe."
    )
    probes = [
        each.model_copy(update={"fix": fix}) if each.name == "weights" and each.fix else each
        for each in checkup.probes
    ]
    return checkup.model_copy(update={"probes": probes})


def require_flags(server: ServerSettings) -> None:
    """Before a launch, which can take half an hour. A unit or a file may hold any flag."""
    args = server.args.replace("_", "-")
    if server.unit or "--config" in args:
        return
    if not re.search(r"--spec|(^|\s)-sc\b", args):
        missing, flags = "decode with no draft", _DRAFT[server.backend]
    elif server.backend == "vllm" and "--per-request-spec" not in args:
        missing, flags = "not count its draft's steps", _COUNTERS
    else:
        return
    raise InputError(
        f"The server that this recipe launches would {missing}.\n"
        f"  Add to `server.args`:  {flags}\n  Or give a running server with --url."
    )


async def _advice(target: Target) -> str:
    info, url = target.info, target.url
    if info.backend == "vllm" and "vllm:spec_decode" in str(
        await target.connection.ask("/metrics")
    ):
        return (
            f"{url} has a draft, but does not count its steps for each request.\n"
            f"  Restart it with:  {_COUNTERS}"
        )
    if info.speculative_algorithm:
        return (
            f"{url} has a draft, but its replies come without `spec_verify_ct`.\n"
            "  Give the server's own URL, and not that of a router or a proxy."
        )
    if info.backend:
        return f"{url} decodes with no draft.\n  Restart it with:  {_DRAFT[info.backend]}"
    return (
        f"{url} has no draft, or does not count its steps.\n"
        f"  Restart SGLang with:  {_DRAFT['sglang']}\n  Restart vLLM with:  {_DRAFT['vllm']}"
    )
