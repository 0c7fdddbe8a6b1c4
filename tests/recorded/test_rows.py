"""Rows that have ids and a mask, and conversations whose replies are text."""

import json
import shutil

import pytest

from draftset.errors import DraftsetError, InputError
from tests.prompts.logs import KEY
from tests.prompts.rows import say
from tests.recorded.conftest import account, rows, rows_of, run
from tests.recorded.traffic import WEATHER, chat, chats, lines
from tests.rig import needs
from tests.rig.project import Project

pytestmark = pytest.mark.slow


def masked(served, name="input_ids"):
    ids, mask = served.row
    return {name: ids, "loss_mask": mask}


def supervised(project):
    decode = project.model.tokenizer.decode
    return sorted(decode([n for n, on in zip(*row, strict=True) if on]) for row in rows(project))


def test_rows_with_ids_and_a_mask_come_out_as_they_went_in(project):
    first = chat("plan a trip", tools=[WEATHER], calls="get_weather")
    ids, mask = first.then("sunny").row
    mask[len(first.prompt) : len(first.row[0])] = [1] * len(first.output)
    rollout = {"conversation_id": "r1", "messages": [], "token_ids": ids, "loss_mask": mask}
    project.prompts("a", [*map(masked, chats(3)), rollout], replies="recorded")
    run(project)
    assert rows(project) == sorted([*rows_of(chats(3)), (ids, mask)])
    assert all(row["exact"] for row in project.rows()) and "log" not in account(project, "a").source
    assert "r1" in [row["sample_id"] for row in project.rows()]


def test_a_release_is_such_a_source(project, log, tmp_path):
    log.write_text(lines(chats(5)))
    run(project)
    other = Project(tmp_path / "other")
    shutil.copytree(project.release().folder.path("data"), other.folder / "data")
    run(other.set(datasets={"a": {"source": "data/*.parquet", "replies": "recorded"}}))
    assert rows(other) == rows(project)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda ids, mask: (ids, [*mask[1:], 0]), "may be shifted"),
        (lambda ids, mask: (ids, mask[:-1]), "a 0 or a 1 for each"),
        (lambda ids, mask: (ids, [1] * len(ids)), "covers the prompt"),
        (lambda ids, mask: (ids, None), "not a list of whole numbers"),
        (lambda ids, mask: ([n + 0.5 for n in ids], mask), "not a list of whole numbers"),
        (lambda ids, mask: ([n + 150_000 for n in ids], mask), "another model's"),
        (lambda ids, mask: ([n // 2 for n in ids], mask), "another model's"),
    ],
    ids=range(7),
)
def test_rows_that_cannot_be_right_are_refused(project, spoil, said):
    written = [dict(zip(("input_ids", "loss_mask"), spoil(*e.row), strict=True)) for e in chats(3)]
    project.prompts("a", written, replies="recorded")
    with pytest.raises(InputError, match=said):
        run(project)


@pytest.mark.parametrize("opening", ["<think>\n", ""])
def test_every_turns_reasoning_is_kept_and_the_rows_are_marked_inexact(project, opening):
    turns = ["Why?", f"{opening}Let me think.</think>\n\nYes.", "And?", f"{opening}Hm.</think>No."]
    said = [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(turns)]
    failed = {"id": "x", "conversations": said[:1]}
    project.prompts("a", [{"id": 7, "conversations": said}, failed], replies="recorded")
    run(project)
    assert supervised(project) == [
        "Hm.</think>No.<|im_end|>",
        "Let me think.</think>Yes.<|im_end|>",
    ]
    prompts = sorted(ids[: mask.index(1)] for ids, mask in rows(project))
    assert prompts == sorted([chat("Why?").prompt, chat("Why?", "Yes.", "And?").prompt])
    assert {(row["sample_id"], row["exact"]) for row in project.rows()} == {("7", False)}
    assert (account(project, "a").kept, account(project, "a").skipped) == (1, {"no_reply": 1})


def test_a_tool_loop_in_text_is_one_row(project):
    call = {"id": "a", "function": {"name": "get_weather", "arguments": '{"city": "Lima"}'}}
    messages = [
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": None, "reasoning_content": "Ask.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "a", "content": "sunny"},
        {"role": "assistant", "content": "<think>Got it.</think>Sunny."},
    ]
    project.prompts("a", [{"messages": messages, "tools": [WEATHER]}], replies="recorded")
    run(project)
    assert supervised(project) == [
        "Ask.</think><|tool_calls_section_begin|><|tool_call_begin|>functions.get_weather:0"
        '<|tool_call_argument_begin|>{"city": "Lima"}<|tool_call_end|><|tool_calls_section_end|>'
        "<|im_end|>Got it.</think>Sunny.<|im_end|>"
    ]


def test_answers_without_reasoning_need_thinking_off_and_a_changed_file_is_taken_anew(project):
    path = project.folder / "a.json"
    path.write_text(json.dumps([{"question": "Why?", "answer": "Because."}], indent=1))
    project.set(datasets={"a": {"source": "a.json", "replies": "recorded"}})
    with pytest.raises(DraftsetError, match="thinking: false"):
        run(project)
    run(project.set(datasets={"a": {"sampling": {"thinking": False}}}))
    path.write_text(path.read_text().replace("Because.", "It just is."))
    run(project)
    assert supervised(project) == ["It just is.<|im_end|>"]


def test_a_source_of_prompts_alone_says_what_to_do(project):
    project.prompts("a", 3, replies="recorded")
    with pytest.raises(InputError, match="remove `replies: recorded`"):
        run(project)


def test_a_mask_of_too_many_stretches_is_skipped(project):
    ids = chat("stripes").prompt + [7, 8] * 1001
    striped = {"input_ids": ids, "loss_mask": [0] * (len(ids) - 2002) + [0, 1] * 1001}
    project.prompts("a", [*map(masked, chats(2)), striped], replies="recorded")
    run(project)
    assert account(project, "a").skipped == {"too_large": 1}


def test_a_key_in_a_reply_beside_its_messages_is_found_where_that_is_asked_for(project):
    asked = {"messages": [{"role": "user", "content": "Which key?"}], "finish_reason": "stop"}
    written = [asked | {"reasoning": "Hm.", "content": each} for each in (f"Use {KEY}", "None.")]
    project.prompts("a", written, replies="recorded", skip_credentials=True)
    run(project)
    assert account(project, "a").skipped == {"credentials": 1}


def test_a_name_or_an_id_need_not_be_unicode(project):
    needs.linux()
    (folder := project.folder / "rows").mkdir()
    (folder / "caf\udce9.jsonl").write_text(json.dumps(masked(chat("Why?")) | {"id": "\ud800"}))
    run(project.set(datasets={"a": {"source": "rows", "replies": "recorded"}}))
    assert rows(project) == [chat("Why?").row]


def test_a_reply_that_its_row_calls_unfinished_gets_no_stop_token(project):
    def row(answer, **ending):
        said = {"user": "Why?", "assistant": f"<think>Hm.</think>{answer}"}
        return {"messages": [{"role": who, "content": text} for who, text in said.items()]} | ending

    written = [row("So.", finish_reason="stop"), row("As", metadata={"finish_reason": "length"})]
    project.prompts(
        "a", [*written, row("Well", finish_reason="content_filter")], replies="recorded"
    )
    run(project)
    assert supervised(project) == ["Hm.</think>As", "Hm.</think>So.<|im_end|>"]
    assert account(project, "a").skipped == {"aborted": 1}


def test_neighbouring_answers_are_supervised_only_as_the_pieces_of_one_reply(project):
    thought, text = {"role": "reasoning", "content": "Hm."}, say("assistant", "Yes.")
    call = {"role": "function_call", "content": '{"name": "get_weather", "arguments": {}}'}
    answers = {
        "pieces": [thought, text, call, call],
        "two texts": [thought, text, say("assistant", "No.")],
        "text after a call": [thought, call, text],
        "two thoughts": [thought, text, thought],
    }
    source = [
        {"id": name, "messages": [say("user", f"{name}?"), *said], "tools": [WEATHER]}
        for name, said in answers.items()
    ]
    opening = [text, text, say("user", "Sure?"), thought, text]  # context, and never supervised
    source.append({"id": "greets twice", "messages": opening})
    source.append({"id": "plain", "messages": opening[2:]})
    project.prompts("a", source, replies="recorded")
    run(project)
    assert sorted(row["sample_id"] for row in project.rows()) == ["greets twice", "pieces", "plain"]
    assert account(project, "a").skipped == {"several_replies": 3}
