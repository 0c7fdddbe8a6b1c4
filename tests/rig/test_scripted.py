"""The scripted server's faults and load, which no real server can be held beside."""

import asyncio
import json
import subprocess

import aiohttp
import pytest

from tests.rig import TINY_KIMI, needs
from tests.rig.processes import answers
from tests.rig.scripted import PROBE_QUESTION
from tests.rig.scripted.prompts import tokenizer

pytestmark = pytest.mark.slow


async def ask(server, text, headers=None, **body):
    body = {"messages": [{"role": "user", "content": text}], "return_token_ids": True} | body
    async with (
        aiohttp.ClientSession(headers=headers) as session,
        session.post(f"{server.url}/v1/chat/completions", json=body) as response,
    ):
        reply = await response.json()
        return reply["choices"][0] if response.ok else response.status


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def test_ids_and_text_agree_and_are_recorded(scripted):
    server = scripted(reply_tokens=2000)
    choice = await ask(server, "Hello", temperature=0.5)
    message, ids = choice["message"], choice["response_token_ids"]
    text = f"{message['reasoning_content']}</think>{message['content']}<|im_end|>"
    assert (len(ids), tokenizer.encode(text).ids) == (2000, ids)
    (record,) = server.requests()
    assert (record["prompt_ids"], record["output_ids"]) == (choice["prompt_token_ids"], ids)
    assert (record["user"], record["params"]["temperature"]) == ("Hello", 0.5)


async def test_lengths_vary_by_prompt_but_not_by_asking_again(scripted):
    server = scripted(reply_tokens=300, sigma=0.8, cap=500, vary=True)
    first, again = [
        [(await ask(server, f"Prompt {n}"))["response_token_ids"] for n in range(20)] for _ in "12"
    ]
    assert first != again
    assert list(map(len, first)) == list(map(len, again))
    assert min(map(len, first)) < 300 < max(map(len, first)) == 500


async def test_a_rule_counts_its_matches_and_spares_the_probe(scripted):
    server = scripted()
    server.rule(status=429, after=1, times=2)
    for text in ["a", PROBE_QUESTION, "b", "c", "d"]:
        await ask(server, text)
    assert [r["outcome"] for r in server.requests()] == ["stop", "stop", "429", "429", "stop"]


async def test_requests_wait_for_a_slot_in_order_until_the_queue_is_full(scripted):
    server = scripted(slots=1, max_queue=2)
    server.rule("0", fault="hang")
    tasks = []
    for number in range(3):
        tasks.append(asyncio.create_task(ask(server, str(number))))
        await until(lambda: server.stats()["in_flight"] == len(tasks))
    assert await ask(server, "one too many") == 503
    tasks[0].cancel()
    await asyncio.wait(tasks)
    hung, first, second, _ = server.requests()
    assert hung["outcome"] == "disconnect"
    assert hung["started"] < first["started"] < second["started"]
    assert (server.stats()["peak_in_flight"], server.stats()["in_flight"]) == (3, 0)


async def test_faults_reach_the_client_as_a_real_servers_would(scripted):
    server = scripted()
    for fault in ("reset", "half", "abort", "nan", "kill"):
        server.rule(fault, fault=fault)
    assert (await ask(server, "abort"))["finish_reason"] == "abort"
    assert (await ask(server, "nan"))["matched_stop"] == "NaN happened"
    with pytest.raises(aiohttp.ClientOSError):
        await ask(server, "reset")
    with pytest.raises(aiohttp.ClientPayloadError):
        await ask(server, "half")
    with pytest.raises(aiohttp.ClientConnectionError):
        await ask(server, "kill")
    await until(lambda: not server.process.alive)


async def test_random_faults_repeat_with_the_seed(scripted):
    servers = [scripted(faults={"500": 0.3, "abort": 0.3}, seed=7) for _ in "12"]
    for server in servers:
        for number in range(30):
            await ask(server, str(number))
    first, second = ([record["outcome"] for record in s.requests()] for s in servers)
    assert first == second
    assert set(first) == {"500", "abort", "stop"}


async def test_an_outage_resets_and_refuses_and_can_end_without_the_parser(scripted):
    server = scripted()
    server.rule("hang", fault="hang")
    hanging = asyncio.create_task(ask(server, "hang"))
    await until(lambda: server.stats()["in_flight"])
    server.outage(reasoning_parser=None)
    with pytest.raises(aiohttp.ClientOSError):
        await hanging
    with pytest.raises(aiohttp.ClientConnectorError):
        await ask(server, "Hello")
    server.restore()
    assert "</think>" in (await ask(server, "Hello"))["message"]["content"]


async def test_a_poison_prompt_can_take_it_down_for_a_time(scripted):
    server = scripted()
    server.rule("poison", fault="kill", down_for=0.2)
    with pytest.raises(aiohttp.ClientConnectionError):
        await ask(server, "poison")
    await until(lambda: answers(f"{server.url}/health"))
    assert server.stats()["outcomes"] == {"kill": 1}


async def test_it_wants_its_api_key_and_known_settings(scripted):
    server = scripted(api_key="123")
    assert await ask(server, "Hello") == 401
    assert (await ask(server, "Hello", {"Authorization": "Bearer 123"}))["finish_reason"] == "stop"
    with pytest.raises(ValueError, match="slotz"):
        server.set(slotz=1)


def test_speculators_can_regenerate_from_the_vllm_dialect(scripted, tmp_path):
    command = needs.environment("trainers").with_name("speculators")
    server, prompts, output = (
        scripted(dialect="vllm"),
        tmp_path / "in.jsonl",
        tmp_path / "out.jsonl",
    )
    prompts.write_text(json.dumps({"messages": [{"role": "user", "content": "Hello"}]}))
    options = ["--endpoint", f"{server.url}/v1/chat/completions", "--model", TINY_KIMI]
    options += ["--dataset", prompts, "--outfile", output]
    subprocess.run([command, "regenerate-responses", *options], check=True, cwd=tmp_path)
    (record,) = server.requests()
    assert (
        json.loads(output.read_text())["input_ids"] == record["prompt_ids"] + record["output_ids"]
    )
