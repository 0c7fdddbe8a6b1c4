import pytest
from pydantic import ValidationError

from draftset.families.family import Family
from draftset.families.table import FAMILIES, family_of_name, family_of_template
from tests.families.models import real_template
from tests.rig import ROOT, TINY_KIMI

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
        "nemotron_3_nano",  # Qwen3.5's format, and another maker's sampling
        "nemotron_3_super",
        "qwen3_instruct_2507_v2",  # handles thoughts, though its model has none
        "deepseekv4_1_flash",
        "olmo3_think",
        "gemma4",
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
        ("meta-llama/Llama-3.1-8B-Instruct", None),
    ],
)
def test_a_served_name_tells_the_family_where_no_template_is_at_hand(model, family):
    assert family_of_name(model) == FAMILIES.get(family)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"think_close": "</t>"}, "`think_close` needs `think_open`"),
        ({"tool_call_pattern": "(?P<name>a)(?P<arguments>b)"}, "needs `tool_markers`"),
        ({"tool_call_pattern": "(?P<name>a)"}, "needs the named groups"),
        ({"tool_call_pattern": "("}, "not a regular expression"),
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
        for parser in filter(None, (family.reasoning_parser, family.tool_call_parser)):
            assert f"`{parser}`" in row.removeprefix(f"| `{name}` |")
