"""What real SGLang cannot be made to do. tests/test_real_sglang.py has the rest."""

import asyncio
import json
import subprocess
from dataclasses import replace

import pytest

from draftset.servers.checkup import Expected
from draftset.servers.probes import _is_expected, check_server
from tests.rig import needs
from tests.rig.processes import free_port
from tests.rig.project import command, wait_for
from tests.rig.scripted import PROBE_QUESTION


def expected_of(project):
    run = project.open(action="check")
    return Expected.of(run.recipe, run.model, [], needs_tools=True)


@pytest.fixture
def check(project):
    async def check(server, key=""):
        expected = expected_of(project)
        return await check_server(server.url, key, expected)

    return check


def outcomes(checkup):
    """Less those that passed, and `weights` where it waits for the others."""
    odd = (p for p in checkup.probes if p.outcome != "passed" and "another probe" not in p.detail)
    return {probe.name: probe.outcome for probe in odd}


@pytest.mark.parametrize(
    ("dialect", "engine"),
    [("vllm", "native"), ("bare", "chat"), ("0.5.9", "native"), ("router", "native")],
)
async def test_the_probes_pick_the_engine_and_need_no_information_endpoint(
    scripted, check, dialect, engine
):
    checkup = await check(scripted(dialect=dialect))
    assert (checkup.failure, checkup.engine) == ("", engine)


@pytest.mark.parametrize(
    ("parser", "cause"), [(None, "is not parsing reasoning"), ("kimi", "wrong reasoning parser")]
)
async def test_a_missing_parser_is_told_from_a_wrong_one_by_behaviour_alone(
    scripted, check, parser, cause
):
    checkup = await check(scripted(dialect="bare", reasoning_parser=parser))
    assert cause in checkup.failure
    assert "--reasoning-parser kimi_k2" in checkup.failure


async def test_a_model_that_does_not_reason_is_not_blamed_on_the_flags(scripted, check):
    server = scripted()
    server.rule(PROBE_QUESTION, skip_reasoning=True)
    failure = (await check(server)).failure
    assert "the model that does not reason" in failure
    assert "Restart it" not in failure


async def test_a_model_that_declines_the_tool_is_inconclusive(scripted, check):
    server = scripted()
    server.rule("weather", text="No need.</think>It is sunny.")
    checkup = await check(server)
    assert (outcomes(checkup), checkup.failure) == ({"tools": "inconclusive"}, "")


async def test_a_server_that_gives_no_token_ids_is_refused(scripted, check, project):
    project.set(server={"engine": "chat"})
    assert "Chat gives no token ids" in (await check(scripted(dialect="0.5.9"))).failure


async def test_another_model_is_refused_unless_the_recipe_says_to_go_on(scripted, check, project):
    server, tokenizer = scripted(), project.settings["model"]["id"]
    project.set(model={"id": "org/tiny_kimi.5", "tokenizer": tokenizer})
    assert outcomes(await check(server)) == {"model": "failed"}
    assert outcomes(await check(project.set(server={"ignore_probes": ["model"]}) and server)) == {
        "model": "ignored"
    }


async def test_a_wrong_key_is_named_and_no_key_is_ever_kept(scripted, check):
    server = scripted(dialect="0.5.9", api_key="sk-right")
    refused = await check(server, "sk-wrong")
    assert "refuses our API key" in refused.failure
    accepted = await check(server, "sk-right")
    assert not accepted.failure
    assert "sk-" not in refused.model_dump_json() + accepted.model_dump_json()


async def test_a_wrong_key_in_a_block_is_to_be_mended_in_that_block(scripted, check, project):
    project.set(server={"block": "gpu-box"})
    failure = (await check(scripted(api_key="sk-right"), "sk-wrong")).failure
    assert "the block gpu-box" in failure and "api_key_env" not in failure


async def test_the_slow_probes_run_side_by_side(scripted, check):
    server = scripted()
    server.rule(PROBE_QUESTION, after=1, fault="hang")
    checking = asyncio.create_task(check(server))
    await asyncio.to_thread(
        wait_for, lambda: any("weather" in r["user"] for r in server.requests())
    )
    checking.cancel()
    await asyncio.wait([checking])


async def test_the_curl_line_shows_the_fault(scripted, check):
    needs.program("curl")
    checkup = await check(scripted(reasoning_parser=None))
    line = next(probe.curl for probe in checkup.probes if probe.name == "reasoning")
    answer = json.loads(subprocess.run(line, shell=True, capture_output=True, check=True).stdout)
    assert "</think>" in answer["choices"][0]["message"]["content"]


def test_the_probe_command_exits_1_and_names_the_flag(scripted):
    server = scripted(tool_call_parser=None)
    result = command("probe", f"{server.url}/v1")
    assert result.status == 1
    assert "--tool-call-parser kimi_k2" in result.err
    server.set(tool_call_parser="kimi_k2")
    result = command("probe", server.url, "--json")
    assert (result.status, json.loads(result.out)["ok"]) == (0, True)


def test_the_probe_command_names_a_server_that_it_cannot_reach():
    url = f"http://127.0.0.1:{free_port()}"
    result = command("probe", url)
    assert result.status == 1
    assert f"Health probe failed on {url}" in result.err


@pytest.mark.parametrize(
    ("wanted", "served", "matches"),
    [
        ("moonshotai/Kimi-K2.5", "/shared/kimi-k2.5-int4", True),
        ("Qwen/Qwen3-8B", "/hub/models--Qwen--Qwen3-8B/snapshots/abc", True),
        ("Qwen/Qwen3-8B", "Qwen/Qwen3-8B-Base", False),
        ("moonshotai/Kimi-K2", "moonshotai/Kimi-K2.5", False),
        ("moonshotai/Kimi-K2", "moonshotai/Kimi-K2-Thinking", False),
    ],
)
def test_a_served_name_may_add_a_precision_and_nothing_else(project, wanted, served, matches):
    expected = replace(expected_of(project), model_names=[wanted])
    assert _is_expected(served, expected) is matches
