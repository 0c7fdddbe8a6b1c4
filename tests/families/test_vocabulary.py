"""Which ids each family may sample, on its maker's own template."""

import json

import pytest

from draftset.families.tokenizer import ChatTokenizer
from draftset.gates.verdict import Rules
from draftset.records import Call, Reply, ToolCall, View
from tests.families.models import CALLS, TOOLS, WRITERS, k3_reply, k3_tag, model_with, real_template

pytestmark = pytest.mark.slow

QUESTION = [{"role": "user", "content": "Why?"}]
ROLE_TOKENS = {
    "qwen3": "<|im_start|>",
    "qwen3_thinking_2507": "<|im_start|>",
    "qwen3_5_think": "<|im_start|>",
    "qwen3_coder": "<|im_start|>",
    "qwen2_5": "<|im_start|>",
    "deepseekv3": "<｜User｜>",
    "deepseek_r1_distill": "<｜Assistant｜>",
    "deepseekv3_v5": "<｜User｜>",
    "glm4moe": "<|assistant|>",
    "glm4_7": "<|system|>",
    "deepseekv4_1_flash_1017": "<｜User｜>",
    "nemotron_3_nano": "<|im_start|>",
    "gemma4_v10": "<|turn>",
    "mistral_medium_3_5": "[INST]",
    "llama3_1": "<|start_header_id|>",
    "smollm2": "<|im_start|>",
    "phi4": "<|im_sep|>",
}


def tokenizer_of(name, tmp_path, **added):
    """`added` says of each further token whether it is special."""
    folder = model_with(real_template(name), tmp_path / "model")
    saved = json.loads((folder / "tokenizer.json").read_text())
    tokens = saved["added_tokens"]
    for content, special in added.items():
        last = max(tokens, key=lambda token: token["id"])
        tokens.append(last | {"id": last["id"] + 1, "content": content, "special": special})
    (folder / "tokenizer.json").write_text(json.dumps(saved))
    return ChatTokenizer(str(folder), "", False)


def verdict(tokenizer, text, view=None, finish="stop", thinking=False):
    call = Call(QUESTION, TOOLS, {}, tokenizer.family.switched(thinking), False, 100)
    stop = tokenizer.decode(tokenizer.stop_ids[:1]) if finish == "stop" else ""
    ids = tokenizer.prompt_ids(call), tokenizer.encode(text + stop)
    return Rules.of(tokenizer).verdict(call, Reply(finish, *ids, view or View("", "yes")))


@pytest.mark.parametrize("name", ROLE_TOKENS)
def test_a_family_may_sample_its_markers_and_not_its_role_tokens(name, tmp_path):
    tokenizer = tokenizer_of(name, tmp_path)
    family = tokenizer.family
    calls = WRITERS[family.name](CALLS["parallel"]) if family.tool_markers else ""
    text = f"{family.think_open}Hm.{family.think_close}{calls}"
    assert verdict(tokenizer, text, View("Hm.", "", (ToolCall("ping", "{}"),) * 3)) == ""
    for token in (ROLE_TOKENS[name], "[PAD]", tokenizer.decode(tokenizer.stop_ids[:1])):
        assert verdict(tokenizer, f"Yes.{token}And you?") == "stray_token"
    for thinking in (True, False):  # so short that the prompt's end is looked at
        assert verdict(tokenizer, "4", thinking=thinking) == ""


def test_a_call_that_the_server_dropped_is_found_though_its_marker_is_several_tokens(tmp_path):
    tokenizer = tokenizer_of("deepseekv4_1_flash", tmp_path)
    text, call = WRITERS["deepseek_v4_1"](CALLS["parallel"]), ToolCall("ping", "{}")
    assert verdict(tokenizer, text, View("", "", (call,) * 3)) == ""
    assert verdict(tokenizer, text, View("", "", (call,) * 2)) == "bad_tool_call"


def test_kimi_k3_may_write_its_frame_and_no_message_of_anyone_else(tmp_path):
    folder = model_with("<|open|><|close|><|sep|><|end_of_msg|>", tmp_path / "model")
    (folder / "chat_template.jinja").unlink()
    (folder / "config.json").write_text('{"model_type": "kimi_k3"}')
    tokenizer = ChatTokenizer(str(folder), "", False)
    call, prompt = (
        Call(QUESTION, TOOLS, {}, {}, True, 100),
        tokenizer.encode("<|open|>think<|sep|>"),
    )

    def judged(content, calls=""):
        ids = tokenizer.encode(k3_reply(content, calls) + "<|end_of_msg|>")
        reply = Reply("stop", prompt, ids, tokenizer.view(call, prompt, ids))
        return Rules.of(tokenizer).verdict(call, reply)

    assert judged("Yes.") == judged("", WRITERS["kimi_k3"](CALLS["parallel"])) == ""
    assert judged("Yes." + k3_tag("message", "And?", role="user")) == "leaked_marker"
    assert judged("Yes.<|end_of_msg|>More.") == "stray_token"
    assert judged("") == "empty_answer"


def test_the_ends_of_prompts_are_known_where_the_switch_takes_words(tmp_path):
    tokenizer = tokenizer_of("mistral_medium_3_5", tmp_path)
    assert (tokenizer.single_id("[/INST]"),) in Rules.of(tokenizer).vocabulary.prompt_endings


def test_gpt_oss_may_begin_messages_of_its_own_and_of_nobody_else(tmp_path):
    tokenizer = tokenizer_of("gptoss", tmp_path)
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>"
    assert verdict(tokenizer, thought + "assistant<|channel|>final<|message|>Yes.") == ""
    assert verdict(tokenizer, thought, finish="length") == ""
    assert verdict(tokenizer, thought + "user<|message|>Thanks.") == "stray_token"


def test_an_added_token_is_text_unless_it_is_special_or_frames_a_turn(tmp_path):
    tokenizer = tokenizer_of("qwen3", tmp_path, **{"<table>": False, "<|reserved|>": True})
    assert verdict(tokenizer, "Use <table> there.") == ""
    assert verdict(tokenizer, "Use <|reserved|> there.") == "stray_token"


def test_a_model_whose_calls_only_the_server_reads_may_sample_their_special_tokens(tmp_path):
    tokenizer = tokenizer_of("mistral_v3", tmp_path, **{"[TOOL_CALLS]": True, "[INST]": True})
    assert verdict(tokenizer, '[TOOL_CALLS][{"name": "ping"}]') == ""
    assert verdict(tokenizer, "Yes.[INST]And you?") == "stray_token"
