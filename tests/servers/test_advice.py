"""A failed probe's advice is in the words of the server that failed it."""

from dataclasses import replace

import pytest

from draftset.servers.probes import check_server
from tests.rig.scripted import Scripted
from tests.servers.test_probes import expected_of, outcomes

NAMES = {"vllm_reasoning_parser": "their_thoughts", "vllm_tool_parser": "their_tools"}


@pytest.fixture(scope="module")
def server():
    with Scripted() as running:
        yield running


@pytest.fixture
def check(project, server):
    async def check(dialect, parser, names=NAMES, greedy=False):
        server.set(dialect=dialect, reasoning_parser=parser, tool_call_parser=parser, greedy=greedy)
        expected = expected_of(project)
        family = expected.family.model_copy(update=names)
        return await check_server(server.url, "", replace(expected, family=family))

    return check


@pytest.mark.parametrize("parser", [None, "another"])
async def test_a_vllm_given_only_by_url_is_told_its_own_flags(check, parser):
    checkup = await check("vllm", parser)
    assert outcomes(checkup) == {"reasoning": "failed", "tools": "failed"}
    assert "reasoning is empty" in checkup.failure
    assert ":  --reasoning-parser their_thoughts\n" in checkup.failure
    assert ":  --enable-auto-tool-choice --tool-call-parser their_tools\n" in checkup.failure


@pytest.mark.parametrize(("dialect", "name"), [("bare", "their_thoughts"), ("1.0.1", "kimi_k2")])
async def test_the_recipes_backend_counts_where_the_server_does_not_say(
    check, project, dialect, name
):
    project.set(server={"backend": "vllm"})
    assert f":  --reasoning-parser {name}\n" in (await check(dialect, None)).failure


async def test_a_family_without_vllms_names_is_not_given_sglangs(check):
    failure = (await check("vllm", None, dict.fromkeys(NAMES))).failure
    assert "NAME is vLLM's parser" in failure and "-parser kimi_k2" not in failure


async def test_a_greedy_vllm_is_not_given_sglangs_flags(check):
    failure = (await check("vllm", "kimi_k2", greedy=True)).failure
    assert "--speculative-config" in failure and "SGLang" not in failure
