"""Proving a server with real requests, before it is sent any dataset prompt."""

import asyncio
import re
from functools import partial
from pathlib import PurePosixPath

from draftset.servers.checkup import Checkup, Expected, Probe
from draftset.servers.connection import Connection
from draftset.servers.engine import Fault
from draftset.servers.health import trouble
from draftset.servers.identity import Identity, read_identity
from draftset.servers.info import ServerInfo, read_info
from draftset.servers.model_probes import probe_sampling, probe_weights
from draftset.servers.parser_probes import probe_reasoning, probe_tools
from draftset.servers.probe_client import ProbeClient, Refused, patiently
from draftset.servers.rendering import Rendering
from draftset.servers.token_probes import choose_engine, one_token_call

_PRECISION = r"(int|[a-z]*fp|bf)\d+|w\d+a\d+|\d+bit|awq|gptq|quantized|dynamic|hf"


async def check_server(url: str, api_key: str, expected: Expected) -> Checkup:
    async with Connection(url, api_key) as connection:
        try:
            if problem := await trouble(connection):
                raise Fault(problem)
            return await _check(connection, expected)
        except Refused as refusal:
            detail = f"The server refuses {'our API key' if api_key else 'us'} ({refusal})."
            fix = _where_the_key_goes(expected)
        except Fault as fault:
            detail = f"The server does not answer a chat request: {fault}"
            fix = "Check the URL, and the server's log."
        curl = ProbeClient(connection, "", expected.settings.api_key_env).curl_to("/v1/models")
    failed = Probe(name="health", outcome="failed", detail=detail, fix=fix, curl=curl)
    return Checkup(url=url, probes=[failed])


async def _check(connection: Connection, expected: Expected) -> Checkup:
    info = await read_info(connection)
    matching = [name for name in info.models if _is_expected(name, expected)]
    model = next(iter(matching + info.models + expected.model_names), "default")
    client = ProbeClient(connection, model, expected.settings.api_key_env)
    completion = await client.chat(one_token_call(expected))
    try:
        async with asyncio.TaskGroup() as side_by_side:  # a parser's probe can take a minute
            reasoning = side_by_side.create_task(probe_reasoning(client, expected, info))
            tools = side_by_side.create_task(probe_tools(client, expected, info))
            sampling = side_by_side.create_task(probe_sampling(client, expected, info))
            choice = await choose_engine(client, expected, info, completion)
            identity = await _identity(client, expected, choice.rendering)
    except ExceptionGroup as faults:
        raise faults.exceptions[0] from None
    version = f"version {info.version}" if info.version else "it answers"
    probes = [
        Probe(name="health", outcome="passed", detail=version),
        _probe_model(client, expected, info),
        reasoning.result(),
        tools.result(),
        choice.token_ids,
        choice.prompt,
        sampling.result(),
    ]
    probes = [_unless_ignored(probe, expected) for probe in probes]
    if any(probe.outcome == "failed" for probe in probes):
        probes.append(Probe(name="weights", outcome="skipped", detail="another probe failed"))
    elif expected.tokenizer is None:
        probes.append(Probe(name="weights", outcome="skipped", detail="no tokenizer was given"))
    else:
        probes.append(_unless_ignored(probe_weights(identity, expected), expected))
    return Checkup(
        url=connection.url,
        probes=probes,
        info=info,
        model=model,
        engine=choice.engine,
        route=choice.route,
        rendering=choice.rendering,
        identity=identity,
    )


async def _identity(
    client: ProbeClient, expected: Expected, rendering: Rendering | None
) -> Identity:
    if expected.tokenizer is None:
        return Identity()
    return await patiently(
        partial(read_identity, client.connection, client.model, expected.tokenizer, rendering)
    )


def _where_the_key_goes(expected: Expected) -> str:
    if expected.block:  # a block's key wins over any variable
        return f"In the Prefect UI, put its key in the API key of the block {expected.block}."
    if expected.settings.api_key_env:
        return "Put its key in the environment variable that `server.api_key_env` names."
    return "Put its key in an environment variable, and name that in `server.api_key_env`."


def _probe_model(client: ProbeClient, expected: Expected, info: ServerInfo) -> Probe:
    served = list(dict.fromkeys(filter(None, [*info.models, info.model_path])))
    if not served:
        return Probe(name="model", outcome="inconclusive", detail="the server does not say")
    if not expected.model_names or any(_is_expected(name, expected) for name in served):
        return Probe(name="model", outcome="passed", detail=served[0])
    wanted = expected.model_names[0]
    return Probe(
        name="model",
        outcome="failed",
        detail=f"The server has {', '.join(served)}, and the recipe asks for {wanted}.",
        fix="If they are the same weights, give the server's name as `server.model_path`.",
        curl=client.curl_to("/v1/models"),
    )


def _is_expected(served: str, expected: Expected) -> bool:
    """Kimi-K2.5 matches /shared/kimi-k2.5-int4. Qwen3-8B does not match Qwen3-8B-Base."""
    names = (re.escape(_words(PurePosixPath(name).name)) for name in expected.model_names)
    return any(
        re.search(rf"(^|[ /]){name}( ({_PRECISION}))*(/|$)", _words(served)) for name in names
    )


def _words(name: str) -> str:
    return re.sub(r"[-_ :]+", " ", name.lower())


def _unless_ignored(probe: Probe, expected: Expected) -> Probe:
    is_ignored = probe.outcome == "failed" and probe.name in expected.settings.ignore_probes
    return probe.model_copy(update={"outcome": "ignored"}) if is_ignored else probe
