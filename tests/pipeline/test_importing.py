import json
import random

import pytest

from draftset.errors import DraftsetError, InputError
from tests.families.models import model_with, real_template
from tests.ledger.talking import spans, supervised, text_of, user
from tests.recorded.traffic import WEATHER
from tests.rig.project import Project, command
from tests.rig.releases import WORDS, fill_store

pytestmark = pytest.mark.slow


def line(number, content="r</think>a", **fields):
    saved = {"sample_id": number, "messages": [user(f"Question {number}")], "reasoning": ""}
    return saved | {"content": content, "finish_reason": "stop", "usage": {}} | fields


def save(project, lines, name="old", tail=""):
    file = project.folder / name / "raw_responses.jsonl"
    file.parent.mkdir(exist_ok=True)
    file.write_text("".join(json.dumps(each) + "\n" for each in lines) + tail)
    return file


def imported(project, file, name=None):
    """The release that `draftset import` makes."""
    return project.publish(action="import", files={name or file.parent.name: str(file)})


def outcomes(project, lines):
    """The supervised text of each line that is published, and the reasons for the others."""
    project.set(gates=dict.fromkeys(["empty_reasoning", "leaked_marker", "error"], "100%"))
    release = imported(project, save(project, lines))
    texts = {int(r["sample_id"]): text_of(project, *supervised(r)) for r in project.rows()}
    return texts, release.manifest.datasets["old"].rejected


def test_2900_damaged_rows_are_restored_with_no_request(cli_project, scripted):
    project, server, chance = cli_project, scripted(), random.Random(0)
    project.set(server={"urls": [server.url]})
    texts = [
        "</think>".join(" ".join(chance.choices(WORDS, k=words)) for words in (40, 15))
        for _ in range(2900)
    ]
    lines = [line(number, text) for number, text in enumerate(texts)]
    file = save(project, lines, "B1_glaive", tail=json.dumps(line(2900))[:50])

    result = command("import", file, project.recipe)

    assert result.status == 0, result.text
    assert "reasoning restored in 2,900" in result.text
    assert "raw_responses.jsonl:2901: malformed" in result.text
    assert server.requests() == []
    account = project.release().manifest.datasets["B1_glaive"]
    assert (account.read, account.kept, account.skipped) == (2901, 2900, {"malformed": 1})
    decode, rows = project.model.tokenizer.decode, project.rows()
    restored = {int(row["sample_id"]): decode(*supervised(row)) for row in rows}
    assert restored == {number: text + "<|im_end|>" for number, text in enumerate(texts)}
    assert not any(row["exact"] for row in rows)


def test_a_reply_gives_the_same_ids_however_it_was_split(project):
    lines = [
        line(0, "r</think>a"),
        line(1, "a", reasoning="r"),
        line(2, "a", reasoning=None, reasoning_content="r"),
        line(3, "<think>r</think>a"),
        line(4, "r</think>a", reasoning=" "),
    ]
    assert outcomes(project, lines) == (dict.fromkeys(range(5), "r</think>a<|im_end|>"), {})


@pytest.mark.parametrize(("template", "opener"), [("qwen3", "<think>\n"), ("qwen3_5_think", "")])
def test_a_thought_is_spaced_as_its_family_writes_it(project, template, opener):
    project.set(model={"id": str(model_with(real_template(template), project.folder / "model"))})
    lines = [
        line(0, "<think>\nr\n</think>\n\na"),
        line(1, "r\n</think>\n\na"),
        line(2, "a", reasoning="r"),
        line(3, "\n\na", reasoning="\nr\n"),
    ]
    expected = dict.fromkeys(range(4), f"{opener}r\n</think>\n\na<|im_end|>")
    assert outcomes(project, lines) == (expected, {})


def test_replies_whose_answer_had_a_frame_are_not_rebuilt_without_it(project):
    project.set(model={"family": "kimi_k3"})
    with pytest.raises(InputError, match="kimi_k3 family cannot be rebuilt"):
        imported(project, save(project, [line(0)]))


def cut_line(project, number, text, lost_tokens=0):
    sampled = len(project.model.tokenizer.encode(text)) + lost_tokens
    return line(number, text, finish_reason="length", usage={"completion_tokens": sampled})


def test_a_reply_cut_mid_thought_is_kept_as_a_thought_with_no_stop_token(project):
    lines = [line(0), cut_line(project, 1, "so far"), cut_line(project, 2, "r</think>so f")]
    lines.append(line(3, None, reasoning="so far", finish_reason="length"))
    texts, rejected = outcomes(project, lines)
    assert ([texts[1], texts[2], texts[3]], rejected) == (["so far", "r</think>so f", "so far"], {})
    stored = {record.sample_id: record for record in project.store.newest_first()}
    assert (stored["1"].reasoning, stored["1"].content) == ("so far", "")


def test_text_that_may_be_an_answer_whose_thought_was_lost_is_rejected(project):
    lines = [
        line(0),
        line(1, "just an answer"),
        line(2, "no usage", finish_reason="length"),
        cut_line(project, 3, "the rest of an answer", lost_tokens=30),
    ]
    assert outcomes(project, lines) == ({0: "r</think>a<|im_end|>"}, {"empty_reasoning": 3})


def test_cut_text_is_no_thought_in_a_file_from_a_server_with_its_parser(project):
    lines = [line(0, "a", reasoning="r"), cut_line(project, 1, "so far")]
    assert outcomes(project, lines)[1] == {"empty_reasoning": 1}


def test_a_line_that_holds_no_whole_reply_is_one_reject(project):
    failed = {"sample_id": 4, "messages": [user("Question 4")], "error": "timeout"}
    lines = [line(0), line(1, finish_reason="abort"), line(2, ["parts"]), failed]
    lines.append(line(3, "r</think>a<|im_end|><|im_user|>b"))
    assert outcomes(project, lines) == ({0: "r</think>a<|im_end|>"}, {"error": 4})


def test_with_thinking_off_an_answer_is_kept_and_a_thought_is_not(project):
    project.set(sampling={"thinking": False})
    lines = [line(0, "a"), line(1, "r</think>a"), line(2, "a", reasoning="r")]
    assert outcomes(project, lines) == ({0: "a<|im_end|>"}, {"error": 2})


def test_the_prompt_is_the_one_that_the_old_script_sent(project):
    system = (
        "You are a helpful assistant with access to the following functions. Use them if "
        'required -\n{"name": "ping", "description": "Ping", "parameters": {}}'
    )
    history = [{"role": "system", "content": system}, user("Hi")]
    history += [{"role": "assistant", "content": "Hello"}, user("Ping it")]
    outcomes(project, [line(0, messages=history)])
    prompt = text_of(project, spans(*project.rows())[0][1])
    assert prompt.startswith(f"<|im_system|>system<|im_middle|>{system}<|im_end|>")
    assert "Ping it" in prompt


def test_a_failed_gate_blames_the_file_and_says_how_to_publish_the_rest(project):
    file = save(project, [line(0), *(line(n, "a") for n in range(1, 9))])
    with pytest.raises(DraftsetError, match=r"The file is at fault.*gates\.empty_reasoning"):
        imported(project, file)


def test_a_file_of_prompts_is_refused(project):
    with pytest.raises(InputError, match="holds no replies"):
        imported(project, save(project, [{"messages": [user("Why?")]}]))


def test_importing_again_stores_and_publishes_nothing(project):
    file = save(
        project, [line(0), line(1), line(2, "r</think>again", messages=line(0)["messages"])]
    )
    first = imported(project, file)
    stored = project.store.digest()
    imported(project, file)
    assert (project.store.digest(), len(project.releases())) == (stored, 1)
    assert first.manifest.datasets["old"].skipped == {"duplicate": 1}


def test_files_add_up_to_one_release_and_none_leaves_it_unannounced(project, caplog):
    def kept_after(*arguments):
        datasets = imported(project, *arguments).manifest.datasets
        return {name: account.kept for name, account in datasets.items()}

    a, b, c = (
        save(project, map(line, numbers), name)
        for name, numbers in {"a": [0, 1], "b": [2, 3, 4], "c": [5]}.items()
    )
    assert kept_after(a) == {"a": 2}
    assert kept_after(b) == {"a": 2, "b": 3}
    assert kept_after(a, "renamed") == {"renamed": 2, "b": 3}
    assert "WARNING" not in caplog.text
    a.unlink()
    assert kept_after(c, "b") == {"b": 1}
    assert "renamed is left out" in caplog.text
    assert "To keep both files, give --name" in caplog.text


def test_imported_replies_stand_in_for_the_first_sample_only_and_only_if_asked(project):
    lines = [line(0), line(1), line(2, "rejected"), cut_line(project, 3, "so far")]
    imported(project, save(project, lines))
    project.prompts("chat", [f"Question {number}" for number in range(5)], samples=2)
    assert project.plans()["chat"].to_generate == 10
    assert project.set(use_imported=True).plans()["chat"].to_generate == 8
    assert project.set(model={"version": "2"}).plans()["chat"].to_generate == 10
    fill_store(project.set(model={"version": None}))
    project.publish()
    stand_ins = [row["sample"] for row in project.rows() if not row["exact"]]
    assert stand_ins == [0, 0, 0]  # nothing here asks again for the cut one


def test_an_import_leaves_the_trainers_export_of_the_recipes_own_datasets(project):
    trainer = project.folder / "trainer"
    project.set(output={"exports": [{"format": "messages", "to": str(trainer)}]}).prompts("a", 30)
    fill_store(project)
    project.publish()
    imported(project, save(project, [line(number) for number in range(4)]))
    assert len(project.rows()) == 4
    assert len((trainer / "messages.jsonl").read_text().splitlines()) == 30


async def test_our_own_raw_export_comes_back_with_its_tool_calls(project, scripted, tmp_path):
    call = {"id": "a", "function": {"name": "get_weather", "arguments": "{}"}}
    asked = [user("Weather?"), {"role": "assistant", "tool_calls": [call]}]
    asked.append({"role": "tool", "tool_call_id": "a", "content": "sunny"})
    project.set(server={"urls": [scripted().url]})
    project.prompts("a", [{"messages": asked, "tools": [WEATHER]}, "Why?"])
    await project.run_flow()
    made = [each.reply for each in project.release().attempts("a")]
    assert sum(bool(each.view.tool_calls) for each in made) == 1
    assert (
        command("export", project.output, "--format", "raw", "--to", tmp_path / "raw").status == 0
    )

    other = Project(tmp_path / "other")
    release = imported(other, tmp_path / "raw/a/raw_responses.jsonl")
    again = [each.reply for each in release.attempts("a")]
    ids = [sorted([*e.prompt_ids, -1, *e.output_ids] for e in replies) for replies in (made, again)]
    assert ids[0] == ids[1] and len(again) == 3
