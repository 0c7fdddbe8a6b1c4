"""What becomes of each line of SGLang's request log."""

import json

import pytest

from draftset.errors import DraftsetError, InputError
from tests.recorded.conftest import account, rows, rows_of, run
from tests.recorded.traffic import WEATHER, Served, chat, chats, event, lines
from tests.rig.project import command

pytestmark = pytest.mark.slow

KEY = "ghp_" + "sQ3vB8nK1xYz7LmW0pRt5UaC9dEf2G4hJ6kN"


def test_a_log_gives_the_ids_that_were_seen_and_sampled_with_no_server(project, log):
    served = [*chats(3), chat("quick", thinking=False), chat("question 0", seed="again")]
    served.append(chat("weather", tools=[WEATHER], calls="get_weather"))
    as_text = chat("to a multimodal model")
    text_line = as_text.line(obj={"input_ids": None}, meta={"spec_verify_ct": 7})
    log.write_text(lines(served) + text_line + served[0].line())
    run(project)
    assert rows(project) == rows_of([*served, as_text])
    assert all(row["exact"] for row in project.rows())
    told = account(project)
    assert (told.read, told.skipped, told.source["log"]) == (8, {"duplicate": 1}, "sglang")
    assert told.replies.acceptance[0].verify_steps == 7


def test_what_is_no_traffic_is_left_out_with_its_reason_and_names_nobody(project, log):
    one, secret = chat("left out"), chat(f"my key is {KEY}")
    left_out = {
        "health_check": Served([0], [442]).line("HEALTH_CHECK_1", "length"),
        "own_request": one.line("draftset-1"),
        "aborted": one.line(finish="abort"),
        "not_a_chat": Served(one.prompt[3:6], one.output).line(),
        "incomplete": one.line(out={"output_ids": one.output[-2:]}),
        "other_model": one.line(obj={"lora_path": "adapter"}),
        "image": one.line(obj={"image_data": ["data:"]}),
        "no_reply": Served(one.prompt, []).line(finish="length"),
        "malformed": one.line("alice-7")[:150] + "\n",
        "credentials": secret.line(),
    }
    named = chat("kept").line("alice-8", headers={"x-user": "alice"})
    body = event("request.received.openai", obj={"user": "alice"})
    log.write_text("".join([lines(chats(4)), named, body, "Loading weights\n", *left_out.values()]))
    run(project)
    assert account(project).skipped == dict.fromkeys(left_out, 1) and len(rows(project)) == 5
    stored = list(project.release().attempts("traffic"))
    assert "alice" not in repr(stored) and KEY not in repr(stored)
    files = [each for each in (project.folder / "out").rglob("*") if each.is_file()]
    assert not [each for each in files if b"alice" in each.read_bytes()]


def test_its_replies_meet_the_same_gates(project, log):
    bad = [chat("no thought", thinks=False), *(chat(q, calls="undeclared") for q in "abcde")]
    log.write_text(lines([*chats(6), *bad]))
    with pytest.raises(DraftsetError, match=r"(?s)bad_tool_call gate.*source is at fault"):
        run(project)
    limits = dict.fromkeys(
        ["empty_reasoning", "leaked_marker", "bad_tool_call", "empty_answer"], 0.5
    )
    project.set(datasets={"traffic": {"gates": limits}})
    run(project)
    assert rows(project) == rows_of(chats(6))


def _at_level_2(served):
    long = served.output * 200
    return served.line(out={"output_ids": [*long[:1024], "...", *long[-1024:]]})


@pytest.mark.parametrize(
    "write",
    [
        _at_level_2,
        lambda each: each.line(obj={"input_ids": None, "text": "a" * 1024 + "..." + "b" * 1024}),
        lambda each: each.line(out={"output_ids": None, "text": None}),
        lambda each: "[2026-12-25 03:10:52] Finish: obj=GenerateReqInput(rid='a', text='b')\n",
    ],
    ids=["level 2", "level 2 as text", "level 1", "text format"],
)
def test_the_wrong_level_or_format_is_refused_with_the_flags(project, log, write):
    log.write_text(lines(chats(2)) + write(chat("long")))
    with pytest.raises(
        InputError, match=r"(?s)_0\.log:5: .*--log-requests-level 3 --log-requests-f"
    ):
        run(project)


@pytest.mark.parametrize(
    "change", [lambda n: n + 100_000, lambda n: (n * 7 + 3) % 500 if n < 500 else n]
)
def test_another_models_log_is_refused(project, log, change):
    def of_another(each):
        return each.line(out={"output_ids": list(map(change, each.output))})

    log.write_text("".join(map(of_another, chats(9))))
    with pytest.raises(InputError, match=r"(?s)other_model.*model\.id"):
        run(project)


def test_an_agents_calls_are_one_row_and_no_reply_is_supervised_twice(project, log):
    first = chat("plan a trip", tools=[WEATHER], calls="get_weather")
    second = first.then("sunny", calls="get_weather")
    bad = second.then("rain", calls="not_declared")
    last, retried = bad.then("oops"), first.then("cloudy")
    log.write_text(lines([first, second]))
    (log.parent / "other-box_0.log").write_text(lines([last, bad, retried]))
    project.set(gates={"bad_tool_call": "50%"})
    run(project)
    mask = [0] * len(last.row[0])
    for each in first, second, last:
        mask[len(each.prompt) : len(each.row[0])] = [1] * len(each.output)
    assert rows(project) == sorted([(last.row[0], mask), retried.row])
    assert (account(project).kept, account(project).replies.rejected) == (2, {"bad_tool_call": 1})


def test_a_session_falls_on_the_side_that_its_question_has_in_any_dataset(project, log):
    def session(question):
        return [chat(question), chat(question, "an answer", "and then?")]

    questions = [f"question {number}" for number in range(12)]
    log.write_text(lines([each for question in questions for each in session(question)]))
    answer = {"role": "assistant", "content": "<think>Let me think.</think>Yes."}
    written = [{"messages": [{"role": "user", "content": each}, answer]} for each in questions]
    project.prompts("text", written, replies="recorded")
    project.set(output={"validation": "50%"})
    run(project)
    sides, decode = {}, project.model.tokenizer.decode
    for split in "train", "validation":
        for row in (r for batch in project.release().batches(split) for r in batch.to_pylist()):
            sides.setdefault(decode(row["input_ids"]).split("<|im_end|>")[0], []).append(split)
    assert {*map(tuple, sides.values())} == {("train",) * 3, ("validation",) * 3}


def test_a_customer_can_be_kept_and_evaluations_left_out(project, log):
    exam = "What is the sum of the first nine odd numbers, and why is it a square?"
    served = {"acme": chat("ours"), "other": chat("theirs"), "acme ": chat("hi", "hello", exam)}
    log.write_text("".join(e.line(headers={"x-customer": who}) for who, e in served.items()))
    (project.folder / "exam.jsonl").write_text(json.dumps({"prompt": exam}))
    project.set(decontaminate=["exam.jsonl"])
    project.set(datasets={"traffic": {"keep_where": {"headers.x-client": "acme"}}})
    with pytest.raises(InputError, match="x-client"):
        run(project)
    project.set(datasets={"traffic": {"keep_where": {"headers.x-client": None}}})
    project.set(datasets={"traffic": {"keep_where": {"headers.x-customer": "acme"}}})
    run(project)
    assert rows(project) == [served["acme"].row]
    assert account(project).skipped == {"contaminated": 1, "filtered": 1}


@pytest.mark.parametrize("settings", [{"limit": 5}, {"token_budget": 100}])
def test_only_what_is_selected_is_stored(project, log, settings):
    log.write_text(lines(chats(40)))
    project.set(datasets={"traffic": settings})
    run(project)
    assert len(rows(project)) == 5 <= len(project.store.index(project.open().rules)) <= 6


def test_its_rows_are_not_exported_as_messages_that_nobody_knows(project, log):
    log.write_text(lines(chats(2)))
    run(project)
    result = command("export", project.output, "--format", "messages", "--to", project.folder / "m")
    assert result.status == 2 and "its messages are not known" in result.err


def test_a_mistyped_filter_is_noticed_though_the_log_began_empty(project, log):
    log.touch()
    project.set(datasets={"traffic": {"leave_where": {"headers.x-client": "acme"}}})
    with pytest.raises(InputError, match="no finished request"):
        run(project)
    log.write_text(chat("ours").line(headers={"x-customer": "acme"}))
    with pytest.raises(InputError, match="x-client"):
        run(project)


def test_a_text_that_only_looks_cut_does_not_refuse_the_log(project, log):
    dots = "1" * 1024 + "..." + "1" * 1024
    log.write_text(chat("count").line(obj={"text": dots}, out={"text": dots.replace("1", " ")}))
    run(project)
    assert rows(project) == [chat("count").row]
