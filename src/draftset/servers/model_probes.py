"""Is it the model that made the stored replies, and does it sample as it is asked to?"""

import math
from typing import Literal

from draftset.servers.checkup import Expected, Probe
from draftset.servers.identity import Identity, recognise
from draftset.servers.info import ServerInfo
from draftset.servers.logprobs import continuations
from draftset.servers.parser_probes import backend_of
from draftset.servers.probe_client import SECONDS, ProbeClient

_STORIES = ["Once upon a time,", "Here are some random words:"]
_HOT = {"temperature": 2, "top_p": 1, "top_k": -1, "max_tokens": 16, "logprobs": 1}
_BEYOND_LUCK = math.log(1e-6)
_TIE = 1e-4


def probe_weights(identity: Identity, expected: Expected) -> Probe:
    is_known = expected.knows(identity)
    difference = "" if is_known else identity.difference(expected.identities[-1])
    name = recognise(identity, expected.identities) if expected.accepts(identity) else ""
    if not is_known:
        return Probe(
            name="weights",
            outcome="failed",
            detail=f"Beside the servers that this output has used, it has {difference}.",
            fix="Serve the same model again, or set a new `model.version` to make every reply "
            "anew. To mix them knowingly, run once with `server.ignore_probes: [weights]`.",
        )
    if identity.odds or identity.folder:
        return Probe(name="weights", outcome="passed", detail=name)
    return Probe(name="weights", outcome="inconclusive", detail="the server does not say")


async def probe_sampling(client: ProbeClient, expected: Expected, info: ServerInfo) -> Probe:
    if not expected.samples:
        return _sampling("skipped", "the recipe is greedy")
    if info.lossy_flags:
        return _sampling(
            "failed",
            f"It runs with {info.lossy_flags}, so it keeps tokens that the model would not.",
            "Start it without that, or with 1.",
        )
    texts = await continuations(client.connection, client.model, _STORIES, _HOT, SECONDS)
    # A draft has no part in the first token.
    choices = [(each.taken, max(each.likeliest.values())) for text in texts for each in text[1:]]
    if any(taken < likeliest - _TIE for taken, likeliest in choices):
        return _sampling("passed", "it samples")
    if sum(taken for taken, _ in choices) > _BEYOND_LUCK:
        return _sampling("inconclusive", "it gives too few odds to tell")
    return _sampling(
        "failed",
        f"At temperature 2 it took the likeliest token {len(choices)} times in a row, so it is "
        "greedy whatever the recipe says.",
        backend_of(info, expected).greedy_fix,
    )


def _sampling(
    outcome: Literal["passed", "failed", "inconclusive", "skipped"], detail: str, fix: str = ""
) -> Probe:
    return Probe(name="sampling", outcome=outcome, detail=detail, fix=fix)
