"""The scripted server's vllm dialect, beside real vLLM."""

import asyncio
import re
from contextlib import aclosing
from itertools import accumulate

import pytest

from draftset.records import Call, as_ids
from draftset.servers.connection import Connection
from draftset.servers.id_routes import CompletionsRoute, IdRequest
from draftset.servers.info import read_info, read_load
from draftset.servers.requests import prompt_fields
from tests.contract.conftest import TINY_CONTEXT, Twins
from tests.contract.test_chat import HISTORIES, REQUESTS, TOOL_LOOP
from tests.contract.test_generate import PROMPT
from tests.contract.test_other_endpoints import PAGES, assert_alike
from tests.contract.wire import QUESTION, WEATHER, Wire, narrowed
from tests.rig import TINY_KIMI

pytestmark = [pytest.mark.slow, pytest.mark.vllm, pytest.mark.usefixtures("vllm")]

# What draftset never sends, and the scripted server reads as SGLang does.
NOT_IMITATED = {"the wrong thinking switch", "reasoning left unseparated", "tools declined"}
VARYING = {"id": "", "created": 0}


def _twins(server, script, parser):
    script.clear_rules()
    script.set(dialect="vllm", reasoning_parser=parser, tool_call_parser=parser)
    return Twins(Wire(server.url, str(TINY_KIMI)), Wire(script.url, str(TINY_KIMI)), script)


@pytest.fixture
def healthy(vllm, script):
    return _twins(vllm.healthy, script, "kimi_k2")


@pytest.fixture
def bare(vllm, script):
    return _twins(vllm.bare, script, None)


def echo_the_real_tokens(twins, prompt=PROMPT):
    ids = twins.real.complete(prompt)[1]["choices"][0]["token_ids"]
    twins.script.rule(ids=ids[:-1])
    return ids


@pytest.mark.parametrize("servers", ["healthy", "bare"])
@pytest.mark.parametrize("case", [case for case in REQUESTS if case not in NOT_IMITATED])
def test_the_same_tokens_give_the_same_chat_reply_or_refusal(request, servers, case):
    twins, body = request.getfixturevalue(servers), REQUESTS[case] | {"return_token_ids": True}
    prompt = twins.real.send("/tokenize", {"messages": QUESTION} | REQUESTS[case])[1]["tokens"]
    echo_the_real_tokens(twins, prompt)
    (real_status, real), (status, scripted) = (server.chat(**body) for server in twins)
    assert status == real_status == (400 if servers == "bare" and "tools" in body else 200)
    assert scripted | VARYING == narrowed(real, scripted) | VARYING
    if status == 200:  # nothing that has a value is left out of the message
        said = real["choices"][0]["message"]
        assert {key for key in said if said[key]} <= scripted["choices"][0]["message"].keys()


@pytest.mark.parametrize("messages", [*HISTORIES.values(), TOOL_LOOP], ids=[*HISTORIES, "loop"])
def test_history_becomes_the_same_prompt_in_chat_and_in_tokenize(healthy, messages):
    def prompts(server, body):
        served = server.chat(**body, max_tokens=1, return_token_ids=True)[1]
        return served["prompt_token_ids"], server.send("/tokenize", body)[1]["tokens"]

    plain = {"messages": messages, "tools": WEATHER}
    assert prompts(healthy.scripted, plain) == prompts(healthy.real, plain)
    ours = prompt_fields(str(TINY_KIMI), Call(messages, WEATHER, {}, {}, True, 1))
    served, tokenized = prompts(healthy.real, ours)
    assert served == tokenized and prompts(healthy.scripted, ours) == (served, served)


@pytest.mark.parametrize("max_tokens", [3, 100])
def test_the_same_tokens_give_the_same_completion(healthy, max_tokens):
    echo_the_real_tokens(healthy)
    real, scripted = (server.complete(PROMPT, max_tokens=max_tokens)[1] for server in healthy)
    assert scripted == narrowed(real, scripted)


def test_a_chunk_comes_at_the_interval_with_only_the_new_ids_and_the_usage_comes_last(healthy):
    ids = echo_the_real_tokens(healthy)
    body = {"stream": True, "stream_interval": 8, "stream_options": {"include_usage": True}}
    real, scripted = (server.complete(PROMPT, **body)[1] for server in healthy)
    assert scripted[-1] == narrowed(real[-1], scripted[-1])
    ends = []
    for chunks in real, scripted:
        choices = [chunk["choices"][0] for chunk in chunks[:-1]]
        assert [id_ for choice in choices for id_ in choice["token_ids"]] == ids
        assert [choice["prompt_token_ids"] for choice in choices[:2]] == [PROMPT, None]
        assert [choice["finish_reason"] for choice in choices[-2:]] == [None, "stop"]
        ends.append(set(accumulate(len(choice["token_ids"]) for choice in choices)))
    assert ends[0] <= ends[1]  # a real server that is behind joins chunks


@pytest.mark.parametrize(
    ("room", "max_tokens"),
    [(-5, 1), (0, 1), (1, 1), (10, 10), (10, 11), (10, TINY_CONTEXT), (10, TINY_CONTEXT + 1)],
)
def test_the_edge_of_the_context_is_in_the_same_place(healthy, room, max_tokens):
    prompt = [5] * (TINY_CONTEXT - room)
    (real_status, real), (status, scripted) = (
        server.complete(prompt, max_tokens=max_tokens, ignore_eos=True) for server in healthy
    )
    assert status == real_status
    if status == 200:
        assert scripted["usage"] == narrowed(real["usage"], scripted["usage"])
    else:
        assert real["error"]["message"].startswith(scripted["error"]["message"])


async def test_hanging_up_ends_a_request_although_there_is_no_route_to_abort_it(healthy):
    healthy.script.rule(reply_tokens=2000, fault="stall")
    sampling = {"temperature": 0, "ignore_eos": True}
    for server in healthy:
        async with Connection(server.url) as connection:
            route = CompletionsRoute(connection, True, server.model)
            info, before = await read_info(connection), finished(server)
            async with aclosing(
                route.chunks(IdRequest(as_ids(PROMPT), sampling, 2000, [], 8))
            ) as chunks:
                await anext(chunks)
                while not (await read_load(connection, info, 30)).running:
                    await asyncio.sleep(0.02)
            while (await read_load(connection, info, 30)).running:
                await asyncio.sleep(0.02)
        assert finished(server) == before
    assert finished(healthy.real)


def finished(server):
    """Real vLLM's count of the requests that ran to their limit."""
    return re.findall(r'success_total.*"length".* (.*)', server.send("/metrics")[1])


def test_another_models_name_is_refused_alike(healthy):
    assert [server.chat(model="other")[0] for server in healthy] == [404, 404]


@pytest.mark.parametrize("path", [*PAGES, "/version"])
def test_every_field_of_an_information_page_is_real(healthy, path):
    assert_alike(healthy, path)


def test_it_tells_its_kind_version_and_load_alike(healthy):
    for path in ("/version", "/v1/models"):
        real, scripted = (server.send(path)[1] for server in healthy)
        for model in real.get("data", []):
            model["created"] = 0
        assert scripted == narrowed(real, scripted)
    real, scripted = (server.send("/metrics")[1].splitlines() for server in healthy)
    assert {line.rpartition(" ")[0] for line in scripted} <= {r.rpartition(" ")[0] for r in real}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/tokenize", {"prompt": "Hello <think>"}),
        ("/detokenize", {"tokens": [5, 505, 500]}),
        ("/generate", {"input_ids": PROMPT}),
        ("/abort_request", {"rid": "any"}),
    ],
)
def test_other_routes_answer_or_are_missing_alike(healthy, path, body):
    (real_status, real), (status, scripted) = (server.send(path, body) for server in healthy)
    assert (status, scripted) == (real_status, narrowed(real, scripted))
