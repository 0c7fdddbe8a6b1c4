import re

import pytest
from pydantic import ValidationError

from draftset.families.family import Family
from draftset.families.table import (
    FAMILIES,
    family_of_name,
    family_of_template,
    family_without_template,
)
from tests.families.models import real_template
from tests.rig import ROOT, TINY_KIMI, needs
from tests.rig.environments import VLLM

TEMPLATES = {
    "qwen3": "qwen3 qwen3_v2",
    "qwen3_thinking": "qwen3_thinking_2507",
    "qwen3_5": "qwen3_5_think qwen3_5_nothink qwen3_6 qwen3_8",
    "qwen3_coder": "qwen3_coder qwen3_coder_v2 qwen3_coder_next",
    "qwen_instruct": "qwen2_5 qwen2_5_v2 qwen3_instruct_2507 qwen3_vl",
    "deepseek_r1": "deepseekv3 deepseekv3_v2 deepseek_r1_distill deepseek_r1_distill_v2",
    "deepseek_v3_1": "deepseekv3_v5 deepseekv3_v6",
    "glm4_5": "glm4moe",
    "glm4_7": "glm4_7 glm5 glm5_1 glm5_2 glm5_3",
    "gpt_oss": "gptoss",
    "deepseek_v4_1": "deepseekv4_1_flash deepseekv4_1_flash_1017",
    "nemotron_3": "nemotron_3_nano nemotron_3_super nemotron_3_ultra nemotron_3_5_lightning",
    "gemma4": "gemma4 gemma4_v2 gemma4_v5 gemma4_v6 gemma4_v10",
    "mistral": "mistral_medium_3_5 mistral_medium_3_5_v2",
    "mistral_thinking": "mistral_large_4 mistral_large_4_v2",
    # The first two are DeepSeek-V3's and V3-0324's.
    "plain": "deepseekv3_v3 deepseekv3_v4 llama3_1 llama3_2 smollm2 qwen2 gemma3 phi4 mistral",
}


@pytest.mark.parametrize("family", TEMPLATES)
def test_real_templates_land_in_their_family(family):
    found = {name: family_of_template(real_template(name)) for name in TEMPLATES[family].split()}
    assert found == dict.fromkeys(found, FAMILIES[family])


@pytest.mark.parametrize(
    "name",
    [
        "qwen3_instruct_2507_v2",  # handles thoughts, though its model has none
        "olmo3_think",
        "laguna",
    ],
)
def test_an_unknown_template_that_handles_thoughts_has_no_family(name):
    assert family_of_template(real_template(name)) is None


def test_a_model_whose_name_alone_says_that_it_reasons_is_not_plain():
    assert family_of_template(real_template("phi4_mini_reasoning"), "Phi-4-mini-reasoning") is None
    assert family_of_template(real_template("qwen2_5"), "OpenThinker-7B") is None


def test_kimi_is_told_from_its_instruct_model_by_the_thought():
    template = (TINY_KIMI / "chat_template.jinja").read_text()
    assert family_of_template(template).name == "kimi_k2"
    instruct = template.replace("<think>", "").replace("</think>", "")
    assert family_of_template(instruct).name == "kimi_k2_instruct"


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("moonshotai/Kimi-K2.5", "kimi_k2"),
        ("moonshotai/Kimi-K2-Instruct-0905", "kimi_k2_instruct"),
        ("Qwen/Qwen3-8B", "qwen3"),
        ("Qwen/Qwen3-4B-Thinking-2507", "qwen3_thinking"),
        ("Qwen/Qwen3-4B-Instruct-2507", "qwen_instruct"),
        ("Qwen/Qwen3-Coder-30B-A3B-Instruct", "qwen3_coder"),
        ("Qwen/Qwen3.5-27B", "qwen3_5"),
        ("deepseek-ai/DeepSeek-R1-0528-Qwen3-8B", "deepseek_r1"),
        ("deepseek-ai/DeepSeek-V3.1-Terminus", "deepseek_v3_1"),
        ("zai-org/GLM-4.6", "glm4_5"),
        ("zai-org/GLM-5", "glm4_7"),
        ("MiniMaxAI/MiniMax-M2", "minimax_m2"),
        ("openai/gpt-oss-20b", "gpt_oss"),
        ("moonshotai/Kimi-K3", "kimi_k3"),
        ("deepseek-ai/DeepSeek-V3.2", "deepseek_v3_2"),
        ("deepseek-ai/DeepSeek-V4-Pro", "deepseek_v4"),
        ("deepseek-ai/DeepSeek-V4.1-Flash", "deepseek_v4_1"),
        ("MiniMaxAI/MiniMax-M3", "minimax_m3"),
        ("google/gemma-4-31B-it", "gemma4"),
        ("google/gemma-3-4b-it", None),
        ("google/medgemma-4b-it", None),
        ("nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", "nemotron_3"),
        ("nvidia/Llama-3_3-Nemotron-Super-49B-v1_5", None),
        ("mistralai/Mistral-Small-4-119B-2603", "mistral"),
        ("mistralai/Ministral-3-14B-Reasoning-2512", "mistral_thinking"),
        ("mistralai/Ministral-3-14B-Instruct-2512", None),
        ("meta-llama/Llama-3.1-8B-Instruct", None),
    ],
)
def test_a_served_name_tells_the_family_where_no_template_is_at_hand(model, family):
    assert family_of_name(model) == FAMILIES.get(family)


@pytest.mark.parametrize(
    ("name", "model_type", "family"),
    [
        ("checkpoint", "kimi_k3", "kimi_k3"),
        ("Kimi-K3", None, "kimi_k3"),
        ("DeepSeek-V4-tuned", "deepseek_v41", "deepseek_v4_1"),
        ("DeepSeek-V4-Flash", "llama", "deepseek_v4"),
        ("DeepSeek-V4-Flash-Base", "deepseek_v4", None),
        ("checkpoint", "llama", None),
    ],
)
def test_without_a_template_the_config_tells_the_family_before_the_name(name, model_type, family):
    assert family_without_template(name, model_type) == FAMILIES.get(family)


@pytest.mark.vllm
def test_the_flags_of_vllm_name_parsers_that_it_has():
    site_packages = next(needs.environment(VLLM).parents[1].glob("lib/*/site-packages"))
    for field, package in ("reasoning", "reasoning"), ("tool", "tool_parsers"):
        registry = (site_packages / "vllm" / package / "__init__.py").read_text()
        ours = {getattr(family, f"vllm_{field}_parser") for family in FAMILIES.values()}
        assert ours - {None} <= set(re.findall(r'^    "([\w-]+)": \(', registry, re.MULTILINE))


def test_a_family_has_the_same_kinds_of_parser_on_both_servers():
    for family in FAMILIES.values():
        assert bool(family.reasoning_parser) == bool(family.vllm_reasoning_parser), family.name
        assert bool(family.tool_call_parser) == bool(family.vllm_tool_parser), family.name


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"think_close": "</t>"}, "`think_close` needs `think_open`"),
        ({"tool_call_pattern": "(?P<name>a)(?P<arguments>b)"}, "needs `tool_markers`"),
        ({"tool_call_pattern": "(?P<name>a)"}, "needs the named groups"),
        ({"tool_call_pattern": "("}, "not a regular expression"),
        ({"switch_values": ["on"], "thinking_switch": "t"}, "needs two values"),
        ({"switch_values": ["on", "off"]}, "needs `thinking_switch`"),
        ({"tool_call_id": "call"}, "needs {index}"),
        ({"thinking_sampling": {"temp": 1}}, "temp is not one of temperature"),
    ],
)
def test_a_family_that_cannot_work_is_refused(fields, complaint):
    with pytest.raises(ValidationError) as refusal:
        Family(name="mine", **fields)
    assert complaint in str(refusal.value)


def test_the_manual_lists_every_family_with_its_parsers():
    lines = (ROOT / "docs" / "models.md").read_text().splitlines()
    for name, family in FAMILIES.items():
        (row,) = [line for line in lines if line.startswith(f"| `{name}` |")]
        sglang, vllm = (re.findall("`(.+?)`", cell) for cell in row.split("|")[4:6])
        assert sglang == [*filter(None, (family.reasoning_parser, family.tool_call_parser))]
        assert vllm == [*filter(None, (family.vllm_reasoning_parser, family.vllm_tool_parser))]
