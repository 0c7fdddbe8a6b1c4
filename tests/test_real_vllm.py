"""The main job and its faults against real vLLM. tests/contract/test_vllm.py has the wire."""

import asyncio
import shlex
from functools import partial
from itertools import compress

import pytest

from draftset.errors import DraftsetError, InputError
from draftset.servers.probe_client import WEATHER_TOOL
from tests.contract.wire import Wire
from tests.launch.conftest import command_lines
from tests.rig import TINY_KIMI, environments, needs
from tests.rig.processes import LOOPBACK, answers, free_port
from tests.rig.project import Project, command, wait_for
from tests.rig.sglang import START_TIMEOUT
from tests.rig.vllm import CPU_ARGS
from tests.test_real_sglang import TOOL_ROW

pytestmark = [pytest.mark.slow, pytest.mark.vllm, pytest.mark.timeout(START_TIMEOUT + 300)]

KEY = "s3cret$%-of-vllm"
CALL = {
    "id": "1",
    "type": "function",
    "function": {"name": "get_weather", "arguments": '{"city": "Lima"}'},
}
TOOL_LOOP = {
    "messages": [
        *TOOL_ROW["messages"],
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "Sunny."},
        {"role": "assistant", "content": "It is sunny."},
    ],
    "tools": [WEATHER_TOOL],
}


def launching(*args):
    python = str(needs.environment(environments.VLLM))
    return {"backend": "vllm", "python": python, "args": shlex.join([*CPU_ARGS, *args])}


def texts(project):
    return [project.model.tokenizer.decode(row["input_ids"]) for row in project.rows()]


def test_a_run_launches_vllm_with_a_key_and_a_template_of_its_own_and_publishes(
    cli_project, tmp_path
):
    opening = "<|im_system|>system<|im_middle|>you are helpful<|im_end|>"
    template = tmp_path / "theirs.jinja"
    template.write_text(opening + (TINY_KIMI / "chat_template.jinja").read_text())
    url = f"http://127.0.0.1:{(port := free_port())}"
    cli_project.env |= {"THE_KEY": KEY, "XDG_STATE_HOME": str(tmp_path / "state")}
    cli_project.set(server=launching("--chat-template", str(template)))
    cli_project.set(server={"port": port, "api_key_env": "THE_KEY"})
    cli_project.prompts("chat", [{"turns": [f"what is {n}", "explain why"]} for n in range(30)])

    run = cli_project.spawn("run", cli_project.recipe)
    try:
        wait_for(lambda: run.poll() is not None or answers(f"{url}/health"), START_TIMEOUT)
        assert run.poll() is None, run.communicate()[0]
        with pytest.raises(OSError, match="401"):
            LOOPBACK.open(f"{url}/v1/models")
        assert not [line for line in command_lines() if KEY in line]
        said = run.communicate()[0]
        assert run.returncode == 0 and "Stopped the server" in said, said
        assert not answers(f"{url}/health")
    finally:
        run.kill()
        cli_project.spawn("server", "down", cli_project.recipe).communicate()

    (log,) = tmp_path.glob("state/**/*.log")
    assert "GET /health" in log.read_text() and KEY not in log.read_text() + said
    (server,) = cli_project.release().manifest.provenance.servers
    assert (server["backend"], server["engine"], server["own_template"]) == ("vllm", "native", True)
    assert len(rows := texts(cli_project)) == 60
    assert all(text.startswith(opening) and text.endswith("<|im_end|>") for text in rows)


@pytest.mark.parametrize(
    ("args", "fix"),
    [
        ("--tp-size 8", r"(?s)unrecognized arguments: --tp-size 8.*server\.args"),
        ("--reasoning-parser deepseek-r1", r"(?s)deepseek-r1.*deepseek_r1.*name a parser"),
    ],
)
def test_sglangs_words_are_refused_before_any_load(project, args, fix):
    project.set(server=launching(*args.split())).prompts("chat", 1)
    site = project.open().launch.site
    try:
        with pytest.raises(InputError, match=fix):
            site.add(*site.places)
        assert "logged nothing" in site.logs(5)["the server"]
    finally:
        site.down(asked=True)


async def test_missing_parsers_are_named_in_vllms_words_before_any_dataset_prompt(
    project, vllm, recorded
):
    proxy = recorded(vllm.bare.url)
    project.set(server={"urls": [proxy.url]}).prompts("tools", [TOOL_ROW])
    with pytest.raises(DraftsetError) as refused:
        await project.run_flow()
    assert "Lima" not in str([each.request for each in proxy.exchanges()])
    result = await asyncio.to_thread(command, "probe", proxy.url)
    assert result.status == 1
    for said in str(refused.value), result.err:
        assert "Restart it with:  --reasoning-parser kimi_k2" in said
        assert "Restart it with:  --enable-auto-tool-choice --tool-call-parser kimi_k2" in said
        assert "Health probe" not in said and "reasoning_content" not in said


@pytest.mark.parametrize("engine", ["native", "chat"])
async def test_a_tool_loop_gives_the_very_tokens_that_vllms_chat_gives(project, vllm, engine):
    project.set(server={"urls": [vllm.healthy.url], "engine": engine}, sampling={"temperature": 0})
    project.set(sampling={"max_tokens": 5000})  # beyond the context, which vLLM would refuse
    project.prompts("agent", [TOOL_LOOP])
    await project.run_flow()

    chat = partial(Wire(vllm.healthy.url, str(TINY_KIMI)).chat, tools=[WEATHER_TOOL])
    called = chat(messages=TOOL_ROW["messages"])[1]["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": called["tool_calls"][0]["id"], "content": "Sunny."}
    last = chat(messages=[*TOOL_ROW["messages"], called, result], return_token_ids=True)[1]
    longest = max((row["input_ids"] for row in project.rows()), key=len)
    assert longest == last["prompt_token_ids"] + last["choices"][0]["token_ids"]
    trained = [list(compress(row["input_ids"], row["loss_mask"])) for row in project.rows()]
    text = "".join(map(project.model.tokenizer.decode, trained))
    assert (text.count("<|tool_call_begin|>"), text.count("<|im_end|>")) == (1, 2)
    assert "Sunny" not in text


async def test_a_cut_reply_goes_on_to_what_it_would_have_been(project, vllm, recorded, tmp_path):
    proxy, uncut = recorded(vllm.healthy.url), Project(tmp_path / "uncut")
    for each in project, uncut:
        each.set(server={"urls": [proxy.url]}, sampling={"temperature": 0}).prompts("chat", 8)
    await uncut.run_flow()
    await project.set(sampling={"max_tokens": 7}).generate()
    proxy.clear()
    await project.set(sampling={"max_tokens": 200}).run_flow()

    assert sorted(texts(project)) == sorted(texts(uncut))
    paid = [
        each.response["usage"]["completion_tokens"]
        for each in proxy.exchanges("/v1/completions")
        if each.request["max_tokens"] == 200 - 7
    ]
    assert len(paid) == 8
    assert sum(paid) == sum(sum(row["loss_mask"]) for row in uncut.rows()) - 8 * 7
