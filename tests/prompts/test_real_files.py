"""Files as their makers published them."""

import pytest

from draftset.errors import InputError
from draftset.prompts.selection import conversations
from draftset.prompts.skips import Skip
from tests.prompts.rows import entries, outcomes, selections, user_texts
from tests.rig import needs

# Rows, rows skipped, conversations with tools, and where in a row its first prompt stands.
FILES = {
    "BFCL_v4_parallel_multiple.json": (80, {}, 80, "question.0.0.content"),
    "HumanEval.jsonl.gz": (164, {}, 0, "prompt"),
    "alpaca_identity.json": (91, {"duplicate": 2}, 0, "instruction"),
    "awesome_prompts.csv": (58, {}, 0, "prompt"),
    "glaive_sharegpt_en.json": (149, {"duplicate": 7}, 86, "conversations.0.value"),
    "glaive_sharegpt_zh.json": (60, {}, 41, "conversations.0.value"),
    "gpteacher_codegen.json": (250, {}, 0, "instruction"),
    "gsm8k_test.jsonl": (300, {}, 0, "question"),
    "gsm8k_verl_prompt.jsonl": (60, {}, 0, "prompt.0.content"),
    "hermes_card_example.json": (1, {}, 1, "conversations.1.value"),
    "mt_bench.jsonl": (80, {}, 0, "turns.0"),
    "mt_bench_ja.jsonl": (80, {}, 0, "turns.0"),
    "openai_batch.jsonl": (2, {}, 0, "body.messages.1.content"),
    "openai_tools_retail.jsonl": (15, {}, 15, "messages.1.content"),
    "openai_tools_stock.jsonl": (86, {}, 86, "messages.1.content"),
    "reason_tool_use.jsonl": (46, {"duplicate": 3}, 42, "messages.1.content.0.value"),
    "reasoning_history_zh.jsonl": (17, {"duplicate": 2, "image": 5}, 5, "messages.1.content"),
    "sharegpt_dummy.json": (150, {"duplicate": 84}, 0, "conversations.0.value"),
    "swe_agent_nebius.json": (5, {}, 0, "trajectory.1.text"),
    "ultrachat_4.jsonl": (4, {}, 0, "messages.0.content"),
    "xlam_responses_api.jsonl": (5, {}, 5, "responses_create_params.input.1.content"),
}
TAGS = ["<think>", "</think>", "<tool_call>", "<tool_response>", "<tools>", "<|endoftext|>"]


def at(value, steps):
    for step in steps.split("."):
        value = value[int(step) if step.isdigit() else step]
    return value


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_a_published_file_is_read_with_every_row_accounted_for(name, output):
    read, skipped, with_tools, steps = FILES[name]
    path = str(needs.shared(f"prompts/{name}"))
    selection = selections(output, {"a": path}, TAGS)["a"]
    found = list(conversations(selection, output))
    assert (selection.read, selection.skipped) == (read, skipped)
    assert sum(bool(conversation.tools) for conversation in found) == with_tools
    for _, row, outcome in entries(path):
        if not isinstance(outcome, Skip):
            expected = "\n\n".join(filter(None, [at(row, steps), row.get("input")]))
            assert user_texts(outcome)[0] == expected


def test_the_headerless_file_is_refused_until_the_recipe_says_so():
    path = needs.shared("prompts/mgsm_te.tsv")
    with pytest.raises(InputError, match=r"(?s)'18'.*header: false"):
        outcomes(path)
    lines = path.read_text(encoding="utf-8").splitlines()
    assert outcomes(path, header=False, columns={"prompt": 1}) == [x.split("\t")[0] for x in lines]


def test_gsm8k_with_a_suffix_is_contamination_and_other_prompts_are_not(output):
    names = {"copies": "gsm8k_verl_prompt.jsonl", "others": "mt_bench.jsonl"}
    datasets = {name: str(needs.shared(f"prompts/{file}")) for name, file in names.items()}
    found = selections(
        output, datasets, decontaminate=str(needs.shared("prompts/gsm8k_test.jsonl"))
    )
    assert (found["copies"].skipped, found["others"].skipped) == ({"contaminated": 60}, {})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("gsm8k_test.jsonl", "en"),
        ("HumanEval.jsonl.gz", "en"),
        ("gpteacher_codegen.json", "en"),
        ("mt_bench_ja.jsonl", "ja"),
        ("glaive_sharegpt_zh.json", "zh"),
    ],
)
def test_nearly_all_of_a_published_file_is_recognised_as_its_language(name, language, output):
    dataset = {"source": str(needs.shared(f"prompts/{name}")), "languages": [language]}
    selection = selections(output, {"a": dataset})["a"]
    assert selection.selected >= 0.98 * selection.read
