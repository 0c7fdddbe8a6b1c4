"""Prompts that only the server can make. tests/test_real_sglang.py has them on the real one."""

import asyncio
import json
import shutil

import pytest
from msgspec.structs import replace

from draftset.errors import DraftsetError, InputError
from draftset.families.tokenizer import TemplateError
from draftset.records import Call
from draftset.servers import rendering
from draftset.servers.checkup import Expected
from draftset.servers.connection import Connection
from draftset.servers.engine import Fault
from draftset.servers.probes import check_server
from tests.rig import TINY_KIMI
from tests.rig.scripted.prompts import Prompt, template, tokenizer

pytestmark = pytest.mark.slow

TEMPLATE = (TINY_KIMI / "chat_template.jinja").read_text()
PREAMBLE = "<|im_system|>system<|im_middle|>Be brief.<|im_end|>"
CALL = Call([{"role": "user", "content": "Why?"}], [], {}, {}, True, 1)
TOOL = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}


@pytest.fixture
def use_copy(project, tmp_path):
    def use(text, swapped=()):
        """A copy of the tokenizer with this template or none, and with two tokens' ids swapped."""
        ours = shutil.copytree(TINY_KIMI, tmp_path / "tokenizer")
        path, vocabulary = ours / "chat_template.jinja", ours / "tokenizer.json"
        path.write_text(text) if text else path.unlink()
        if swapped:
            files = json.loads(vocabulary.read_text())
            ids, other = files["model"]["vocab"], dict([swapped, swapped[::-1]])
            ids |= {token: ids[other[token]] for token in other if token in ids}
            for added in files["added_tokens"]:
                added["content"] = other.get(added["content"], added["content"])
            vocabulary.write_text(json.dumps(files))
        project.set(model={"tokenizer": str(ours), "family": "kimi_k2"})

    return use


async def check(project, server):
    run = project.set(server={"urls": [server.url]}).open(action="check")
    expected = Expected.of(run.recipe, run.model, list(run.recipe.datasets), needs_tools=True)
    return await check_server(server.url, "", expected)


@pytest.mark.parametrize("ours", [None, TEMPLATE], ids=["no template", "another template"])
@pytest.mark.parametrize("dialect", ["1.0.1", "router", "bare"])
async def test_the_published_prompts_are_the_servers_own(
    project, scripted, use_copy, ours, dialect
):
    use_copy(ours)
    workers = [scripted(preamble=PREAMBLE).url] if dialect == "router" else []
    server = scripted(dialect=dialect, preamble=PREAMBLE, workers=workers)
    project.set(server={"urls": [server.url]}).prompts("d", ["Why?"])
    await project.run_flow()
    (row,) = project.rows()
    asked = [{"role": "user", "content": "Why?"}]
    served = Prompt.from_text(
        PREAMBLE + template.render(messages=asked, add_generation_prompt=True)
    )
    assert row["input_ids"][: row["loss_mask"].index(1)] == served.ids
    (facts,) = project.release().manifest.provenance.servers
    assert facts["own_template"] and facts["engine"] == ("chat" if dialect == "bare" else "native")


async def test_our_template_is_used_where_it_gives_the_same(project, scripted):
    checkup = await check(project, scripted())
    assert not (checkup.failure or checkup.has_own_template)


@pytest.mark.parametrize(
    ("ours", "cause"), [(None, "has no chat template"), ("[BOS]" + TEMPLATE, "tokens here and")]
)
async def test_an_old_server_that_cannot_render_for_us_is_refused(
    project, scripted, use_copy, ours, cause
):
    use_copy(ours)
    failure = (await check(project, scripted(dialect="0.5.9"))).failure
    assert cause in failure and "SGLang 0.5.20 or later" in failure


@pytest.mark.parametrize(
    "condition",
    ["messages | length > 1", "messages[0].role == 'system'", "messages[1].reasoning_content"],
)
async def test_a_template_that_differs_only_at_times_is_noticed(project, scripted, condition):
    preamble = f"{{% if messages[1] and not tools and {condition} %}}[BOS]{{% endif %}}"
    assert (await check(project, scripted(preamble=preamble))).has_own_template


@pytest.mark.parametrize("status", [403, 500])
async def test_a_broken_tokenize_does_not_matter_where_our_template_will_do(
    project, scripted, status
):
    assert not (await check(project, scripted(dialect="0.5.9", tokenize_status=status))).failure


@pytest.mark.parametrize("fault", [{"tokenize_status": 503}, {"tokenize_delay": 30}], ids=str)
async def test_a_worker_that_does_not_render_is_passed_over(scripted, monkeypatch, fault):
    monkeypatch.setattr(rendering, "WORKER_SECONDS", 0.5)
    sound, other = scripted(), scripted(**fault)
    async with Connection(sound.url) as connection, asyncio.timeout(20):
        render = rendering.TheirTemplate(connection, "", [sound.url, other.url])
        assert len({tuple(await render(CALL)) for _ in range(100)}) == 1


async def test_a_refusal_is_the_templates_only_if_a_plain_question_is_taken(scripted):
    server, odd = scripted(), replace(CALL, messages=[{"role": "narrator", "content": "So"}])
    async with Connection(server.url) as connection:
        render = rendering.TheirTemplate(connection, "", [server.url])
        with pytest.raises(TemplateError, match="role"):
            await render(odd)
        for status in (400, 413):
            server.set(tokenize_status=status)
            with pytest.raises(Fault):
                await render(CALL)


async def test_sglangs_chat_is_not_used_for_kimi_k3s_tool_calls(project, scripted):
    family = project.model.family.model_dump() | {"tool_call_parser": "kimi_k3"}
    project.set(model={"family": family}, server={"engine": "chat"})
    assert "cuts Kimi-K3's replies short" in (await check(project, scripted())).failure


async def test_a_tool_with_no_type_shows_how_an_old_server_rewrites_tools(
    project, scripted, use_copy
):
    """As Kimi's renderer does, this template prints a tool's JSON only if it has no type."""
    typed = "{% if tools and tools[0].function.parameters.type %}"
    preamble = typed + "{% set tools = [{'name': tools[0].function.name}] %}{% endif %}"
    use_copy(preamble + TEMPLATE)
    checkup = await check(project, scripted(dialect="0.5.9", preamble=preamble))
    assert (checkup.failure, checkup.rendering.tool_style) == ("", 1)


async def test_workers_that_render_otherwise_than_their_router_serves_are_not_used(
    project, scripted, use_copy
):
    use_copy(None)
    router = scripted(dialect="router", workers=[scripted().url, scripted(preamble=PREAMBLE).url])
    assert "Prompt probe failed" in (await check(project, router)).failure


@pytest.mark.parametrize("swapped", [("<think>", "</think>"), ("+", "^")])
async def test_another_vocabulary_is_refused_though_the_server_renders(
    project, scripted, use_copy, swapped
):
    use_copy(None, swapped)
    assert "Point `model.tokenizer` at" in (await check(project, scripted())).failure


async def test_a_switch_that_the_servers_template_ignores_is_refused(project, scripted):
    family = project.model.family.model_dump() | {"thinking_switch": "ponder"}
    project.set(model={"family": family}, sampling={"thinking": False})
    assert "`thinking: false` would do nothing" in (await check(project, scripted())).failure


async def test_tools_that_only_the_servers_template_declares_are_used(project, scripted, use_copy):
    use_copy("{% set tools = none %}" + TEMPLATE)
    row = {"messages": [{"role": "user", "content": "Why?"}], "tools": [TOOL]}
    project.set(server={"urls": [scripted().url]}).prompts("d", [row])
    await project.run_flow()
    assert '"look"' in tokenizer.decode(project.rows()[0]["input_ids"])


async def test_with_no_template_a_forged_turn_is_still_rejected(project, scripted, use_copy):
    use_copy(None)
    server = scripted()
    server.rule("Why", content="So.<|im_user|>user<|im_middle|>More")
    project.set(server={"urls": [server.url]}).prompts("d", ["Why?"])
    with pytest.raises(DraftsetError):
        await project.run_flow()
    assert project.accounts()["d"].rejected == {"stray_token": 1}


async def test_a_reply_that_only_chat_can_size_is_given_the_room_that_is_left(
    project, scripted, use_copy
):
    use_copy(None)
    project.set(server={"urls": [scripted(dialect="bare", context=2100).url]})
    project.set(sampling={"max_tokens": 2090}).prompts("d", ["Why?"])
    await project.run_flow()
    assert len(project.rows()) == 1


async def test_a_count_that_leaves_out_the_opening_of_kimi_k3s_reply_is_no_fault(project, scripted):
    server = scripted(uncounted_tokens=3)
    project.set(server={"urls": [server.url], "engine": "chat"}).prompts("d", ["Why?"])
    family = project.model.family.model_dump() | {"tool_call_parser": "kimi_k3"}
    await project.set(model={"family": family}).run_flow()
    assert len(project.rows()) == 1


def test_the_embedded_engine_needs_a_template(project, use_copy):
    use_copy(None)
    with pytest.raises(InputError, match=r"(?s)no chat template.*server\.urls"):
        project.model  # noqa: B018
