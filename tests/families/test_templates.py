"""Each family on its maker's own template."""

import json
import re

import pytest
import yaml
from msgspec import structs

from draftset.errors import InputError
from draftset.families.tokenizer import TemplateError
from draftset.records import View
from tests.families.models import (
    CALLS,
    TOOLS,
    WRITERS,
    calls_in,
    model_with,
    real_template,
    tool,
)
from tests.rig import ROOT
from tests.rig.releases import fill_store

pytestmark = pytest.mark.slow

QUESTION = {"role": "user", "content": "Why?"}
SWITCHED = ["qwen3", "qwen3_5_think", "qwen3_5_nothink", "deepseekv3_v5", "glm4moe", "glm4_7"]
SWITCHED += ["nemotron_3_nano", "nemotron_3_ultra", "deepseekv4_1_flash_1017"]
ALWAYS = ["qwen3_thinking_2507", "deepseekv3", "deepseekv3_v2", "deepseek_r1_distill"]
WITH_TOOLS = ["qwen3", "qwen3_thinking_2507", "qwen3_5_think", "qwen3_coder", "qwen2_5"]
WITH_TOOLS += ["glm4moe", "glm4_7", "glm5_2", "nemotron_3_super", "deepseekv4_1_flash"]
WITH_TOOLS += ["gemma4", "gemma4_v10", "mistral_medium_3_5", "mistral_large_4_v2"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def named(name):
        # Numbered, so that only the template tells the family.
        place = folder / str(places.setdefault(name, len(places)))
        return str(place if place.exists() else model_with(real_template(name), place))

    places = {}
    return named


@pytest.fixture
def load(project, model):
    project.prompts("chat", 1)
    return lambda name, **sampling: project.set(model={"id": model(name)}, sampling=sampling).model


def view_of(loaded, text, tools=()):
    tokenizer, call = loaded.tokenizer, loaded.samplings["chat"].call([QUESTION], list(tools))
    prompt_ids = tokenizer.prompt_ids(call)
    if call.thinking and not tokenizer.opens_thought(prompt_ids):
        text = loaded.family.think_open + text
    return tokenizer.view(call, prompt_ids, tokenizer.encode(text + loaded.family.stop_tokens[0]))


@pytest.mark.parametrize("name", SWITCHED + ALWAYS)
def test_thinking_is_on_by_default_and_the_thought_is_split_from_the_answer(load, name):
    loaded = load(name)
    assert "</think>" not in loaded.tokenizer.render(loaded.samplings["chat"].call([QUESTION], []))
    assert view_of(loaded, "\nHm.\n</think>\n\nBecause.") == View("Hm.", "Because.")


@pytest.mark.parametrize("name", SWITCHED)
def test_thinking_off_closes_the_thought_in_the_prompt(load, name):
    loaded = load(name, thinking=False)
    prompt = loaded.tokenizer.render(loaded.samplings["chat"].call([QUESTION], []))
    assert prompt.rstrip().endswith("</think>")
    assert view_of(loaded, "Because.") == View("", "Because.")


@pytest.mark.parametrize(
    ("name", "on", "off"),
    [
        ("gemma4_v10", "<|think|>", "<|channel>thought\n<channel|>"),
        ("mistral_medium_3_5", '"reasoning_effort": "high"', '"reasoning_effort": "none"'),
    ],
)
def test_a_model_that_opens_its_own_thought_is_told_whether_to(load, name, on, off):
    for thinking, said, unsaid in (None, on, off), (False, off, on):
        loaded = load(name, thinking=thinking)
        prompt = loaded.tokenizer.render(loaded.samplings["chat"].call([QUESTION], []))
        assert (said in prompt, unsaid in prompt) == (True, False)
        thought = "" if thinking is False else f"\nHm.{loaded.family.think_close}"
        assert view_of(loaded, thought + "So.") == View(thought and "Hm.", "So.")


@pytest.mark.parametrize("name", [*ALWAYS, "gptoss", "glm5_3", "mistral_large_4"])
def test_thinking_off_is_refused_where_the_model_would_think_anyway(load, name):
    with pytest.raises(InputError, match="`thinking: false`"):
        load(name, thinking=False)


def test_an_unknown_reasoning_model_is_refused_until_the_recipe_names_a_family(load, project):
    with pytest.raises(InputError, match=r"seems to reason(?s:.*)`model\.family`"):
        load("olmo3_think")
    loaded = project.set(model={"family": "qwen3_thinking"}).model
    assert view_of(loaded, "Hm.</think>Because.") == View("Hm.", "Because.")


def test_the_family_that_the_manual_defines_reads_its_model(load, project):
    example = (ROOT / "docs" / "models.md").read_text().split("```yaml\n")[1].partition("```")[0]
    project.set(model={"family": yaml.safe_load(example)["model"]["family"]})
    text = "Hm.</think>" + WRITERS["glm4_5"](CALLS["parallel"])
    view = view_of(load("laguna"), text, TOOLS)
    assert (view.reasoning, calls_in(view)) == ("Hm.", CALLS["parallel"])


def test_reasoning_effort_reaches_the_prompt_of_gpt_oss(load):
    loaded = load("gptoss", template_options={"reasoning_effort": "high"})
    assert "Reasoning: high" in loaded.tokenizer.render(
        loaded.samplings["chat"].call([QUESTION], [])
    )


def answer_with(calls):
    made = [
        {"id": f"c{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(a)}}
        for n, (name, a) in enumerate(calls)
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in made]
    return [{"role": "assistant", "content": "", "tool_calls": made}, *results]


@pytest.mark.parametrize("name", WITH_TOOLS)
def test_calls_parse_back_from_what_the_template_itself_writes(load, name):
    from draftset.families.parsing import parse_reply

    loaded = load(name)
    calls = CALLS["parallel"][::2] + CALLS["no arguments"]
    call = loaded.samplings["chat"].call([QUESTION, *answer_with(calls)], TOOLS)
    rest = loaded.tokenizer.render(call).partition(QUESTION["content"])[2]
    start = rest.index(loaded.family.tool_markers[0])
    answer = re.split("|".join(map(re.escape, loaded.family.stop_tokens)), rest[start:])[0]
    assert calls_in(parse_reply(loaded.family, answer, TOOLS, mid_thought=False)) == calls


@pytest.mark.parametrize("name", ["qwen3", "qwen3_thinking_2507", "qwen3_5_think", "glm4_7"])
def test_a_tool_loop_on_a_real_template_is_one_row_supervised_on_the_replies(load, project, name):
    calls = [("get_weather", {"city": "Oslo"}), ("ping", {})]
    row = {"messages": [QUESTION, *answer_with(calls)], "tools": TOOLS}
    project.prompts("chat", [row])
    loaded = load(name)
    family = loaded.family
    opening = "<think>\n" if name == "qwen3" else ""
    texts = [WRITERS[family.name](calls), "Sunny."]
    texts = [f"{opening}Hm {n}.{family.after_thought}{text}" for n, text in enumerate(texts)]
    stops = ["<|observation|>", "<|user|>"] if name == "glm4_7" else ["<|im_end|>"] * 2

    def say(conversation, turn):
        loaded.tokenizer.stop_ids = [loaded.tokenizer.single_id(stops[turn])]
        return texts[turn]

    fill_store(project, say, tokenizer=loaded.tokenizer)
    project.publish()
    (row,) = project.rows()
    supervised = [i for i, on in zip(row["input_ids"], row["loss_mask"], strict=True) if on]
    assert loaded.tokenizer.decode(supervised) == texts[0] + stops[0] + texts[1] + stops[1]


@pytest.mark.parametrize("name", ["deepseekv3", "deepseekv3_v5", "smollm2"])
def test_tools_on_a_template_that_leaves_them_out_are_refused(load, project, name):
    load(name)
    assert project.plans()["chat"].to_generate == 1
    project.prompts("agent", [{"messages": [QUESTION], "tools": [tool("ping")]}])
    with pytest.raises(InputError, match=r"agent declares tools(?s:.*)--chat-template"):
        project.plans()


async def test_a_server_whose_own_template_leaves_the_tools_out_fails_its_probe(project, scripted):
    from draftset.servers.checkup import Expected
    from draftset.servers.connection import Connection
    from draftset.servers.info import ServerInfo
    from draftset.servers.parser_probes import probe_tools
    from draftset.servers.probe_client import ProbeClient

    class WithoutTools(ProbeClient):
        async def chat(self, call):
            return await super().chat(structs.replace(call, tools=[]))

    project.prompts("agent", 1)
    expected = Expected.of(project.open().recipe, project.model, ["agent"], needs_tools=True)
    async with Connection(scripted().url) as connection:
        probe = await probe_tools(WithoutTools(connection, "model", ""), expected, ServerInfo())
    assert (probe.outcome, "--chat-template" in probe.fix) == ("failed", True)


def test_a_run_says_when_the_family_cannot_read_the_calls_that_tools_invite(load, project):
    project.prompts("agent", [{"messages": [QUESTION], "tools": [tool("ping")]}])
    load("llama3_1")
    said = project.run("--dry-run").out
    assert said.count("the plain family knows no tool calls") == 1


def test_a_history_that_the_server_could_not_render_is_not_rendered_here_either(load):
    """DeepSeek's own template wants arguments as text, and servers give it objects."""
    loaded = load("deepseekv3_v5")
    with pytest.raises(TemplateError):
        loaded.tokenizer.render(
            loaded.samplings["chat"].call([QUESTION, *answer_with(CALLS["one"])], [])
        )
