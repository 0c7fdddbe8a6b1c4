"""The traps of Kimi's tokenizer, on a small one that has them too."""

import json
import shutil
from pathlib import Path

import pytest

from draftset.errors import InputError
from draftset.families.table import FAMILIES
from draftset.families.tokenizer import ChatTokenizer
from draftset.records import Call, View
from tests.families.models import TOOLS, WEATHER, WRITERS, calls_in
from tests.rig import TINY_KIMI
from tests.rig.project import command
from tests.rig.releases import fill_store

pytestmark = pytest.mark.slow

CONTROL = ["[EOS]", "<|im_end|>", "<|im_user|>", "<|im_assistant|>", "<|im_system|>"]
CONTROL += ["<|im_middle|>", "<think>", "</think>", *FAMILIES["kimi_k2"].tool_markers]
IDS = {token: 70_000 + 2 * n for n, token in enumerate(CONTROL)}  # with gaps, and past uint16


@pytest.fixture
def repository(tmp_path, monkeypatch):
    from transformers import dynamic_module_utils

    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path.parent / "modules"))

    def write(**faults):
        folder = tmp_path / "kimi"
        folder.mkdir()
        shutil.copy(Path(__file__).with_name("tokenization_tiny.py"), folder)
        template = (TINY_KIMI / "chat_template.jinja").read_text()
        as_json = "tools | tojson(separators=(',', ':'))"
        (folder / "chat_template.jinja").write_text(template.replace(as_json, "typescript"))
        tokenizer = {
            "auto_map": {"AutoTokenizer": ["tokenization_tiny.TinyTikTokenizer", None]},
            "tokenizer_class": "TinyTikTokenizer",
            "eos_token": "[EOS]",
            "added_tokens_decoder": {
                n: {"content": token, "special": token.startswith(("[", "<|im"))}
                for token, n in IDS.items()
            },
        }
        files = {
            "tokenizer_config.json": tokenizer | faults,
            "config.json": {"model_type": "kimi_k25", "text_config": {"vocab_size": 70_100}},
            "generation_config.json": {"eos_token_id": IDS["[EOS]"]},
        }
        for name, content in files.items():
            (folder / name).write_text(json.dumps(content))
        return str(folder)

    return write


def question(tools=(), thinking=True):
    messages = [{"role": "user", "content": "Why?"}]
    return Call(messages, list(tools), {}, {"thinking": thinking}, thinking, 10)


def test_a_repositorys_code_runs_only_if_the_recipe_trusts_it(repository):
    source = repository()
    Path(source, "tokenization_tiny.py").write_text("raise SystemExit('it ran')")
    with pytest.raises(InputError, match="trust_remote_code: true"):
        ChatTokenizer(source, "", False)


def test_the_probe_command_runs_a_repositorys_code_only_with_its_flag(repository, scripted):
    words = "probe", scripted(api_key="sk-right").url, "--model", repository(), "--json"
    refused = command(*words)
    assert (refused.status, "--trust-remote-code" in refused.err) == (2, True)
    loaded = command(*words, "--trust-remote-code")  # and so it gets as far as the server
    assert (loaded.status, json.loads(loaded.out)["probes"][0]["name"]) == (1, "health")


def with_first_line(source, line):
    code = Path(source, "tokenization_tiny.py")
    code.write_text(f"{line}\n{code.read_text()}")
    return source


def test_a_copy_of_the_tokenizer_that_was_written_for_transformers_4_loads(repository):
    line = "from transformers.models.gpt2.tokenization_gpt2 import bytes_to_unicode"
    assert ChatTokenizer(with_first_line(repository(), line), "", True).single_id("</think>")


@pytest.mark.parametrize("line", ["import gone_for_good", "from transformers import gone_for_good"])
def test_an_import_that_fails_is_named_and_the_models_id_is_not_blamed(repository, line):
    with pytest.raises(InputError, match=r"not here: .*gone_for_good") as refusal:
        ChatTokenizer(with_first_line(repository(), line), "", True)
    assert "model.id" not in str(refusal.value)


def test_the_repositorys_class_writes_the_prompt_and_never_takes_its_slow_path(repository):
    tokenizer = ChatTokenizer(repository(), "", True)
    call = question(TOOLS)
    prompt_ids = tokenizer.prompt_ids(call)
    assert "type get_weather = () => any;" in tokenizer.decode(prompt_ids)
    assert (prompt_ids[0], prompt_ids[-1]) == (IDS["<|im_system|>"], IDS["<think>"])
    assert tokenizer.prompt_ids(question(thinking=False))[-1] == IDS["</think>"]
    output_ids = tokenizer.encode(f"hm</think>{WRITERS['kimi_k2']([WEATHER])}<|im_end|>")
    view = tokenizer.view(call, prompt_ids, output_ids)
    assert (view.reasoning, view.content, calls_in(view)) == ("hm", "", [WEATHER])
    assert tokenizer._tokenizer.slow_calls == 0


def test_a_turn_ends_with_the_familys_token_whatever_the_config_calls_eos(repository):
    tokenizer = ChatTokenizer(repository(), "", True)
    assert tokenizer.stop_ids == [IDS["<|im_end|>"], IDS["[EOS]"]]
    ids = tokenizer.prompt_ids(question()), tokenizer.encode("hm</think>yes[EOS]")
    assert tokenizer.view(question(), *ids) == View("hm", "yes")


def test_a_tokenizer_whose_ids_have_shifted_is_refused(repository):
    with pytest.raises(InputError, match="loaded wrongly"):
        ChatTokenizer(repository(shift=1), "", True)


def test_a_tokenizer_that_decodes_the_end_of_a_thought_to_nothing_is_refused(repository):
    with pytest.raises(InputError, match="does not give back </think>"):
        ChatTokenizer(repository(swallows="</think>"), "", True)


def test_a_release_keeps_large_ids_and_no_prompt_that_types_a_control_token(repository, project):
    project.set(model={"id": repository(), "trust_remote_code": True})
    project.prompts("chat", ["Why?", "How?", "When?", "a</think>b", "a<|im_end|>b"])
    fill_store(project, lambda *_: "hm</think>yes")
    manifest = project.publish().manifest
    assert manifest.datasets["chat"].skipped == {"control_tokens": 2}
    assert manifest.provenance.model.vocab_size == 70_100
    endings = {tuple(row["input_ids"][-5:]) for row in project.rows()}
    assert endings == {(IDS["</think>"], *b"yes", IDS["<|im_end|>"])}
