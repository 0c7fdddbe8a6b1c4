"""Logs as prompts."""

import gzip
import json
import random
from pathlib import Path
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from draftset.errors import InputError
from draftset.ledger.turns import turns_of
from draftset.prompts.files import format_of
from draftset.prompts.prepare import prepare
from draftset.prompts.selection import conversations
from draftset.prompts.survey import signs_of_damage
from draftset.recipe.dataset import DatasetSettings
from tests.prompts.logs import (
    USER,
    batch,
    event,
    payload,
    request,
    session,
    span,
    tokenised,
)
from tests.prompts.rows import (
    TOOLS,
    convert,
    entries,
    numbered,
    outcomes,
    recipe_of,
    say,
    selections,
    write,
)

FLAGS = "--log-requests-level 3 --log-requests-format json"


def select(output, source, **settings):
    return selections(output, {"a": {"source": source, **settings}})["a"]


def test_a_folder_of_rotated_logs_is_read_whole():
    names = ["box_0.log", "box_0.log.1", "box_0.log.2026-12-29_01", "box_1.log-20261229"]
    for name in names:
        write(f"logs/{name}", request(name))
    write("logs/box_2.log.2.gz", gzip.compress(request("packed").encode()))
    assert outcomes("logs") == outcomes("logs/*") == [*names, "packed"]
    assert format_of("chat.log.jsonl") == ".jsonl" and format_of("a.log.bak") == ".bak"


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_a_stray_log_beside_prompt_files_changes_nothing(output, name):
    write(f"d/{name}", "Why?\n" if name == "a.txt" else [{"prompt": "Why?"}])
    before = prepare(recipe_of({"a": "d"}), "a", [], output)
    write("d/train.log", request("Not this."))
    assert prepare(recipe_of({"a": "d"}), "a", [], output).key == before.key
    with ZipFile("d.zip", "w") as archive:
        for path in Path("d").iterdir():
            archive.write(path)
    assert outcomes("d") == outcomes("d/*") == outcomes("d.zip") == ["Why?"]


def test_each_of_sglangs_requests_is_one_row():
    lines = [
        "[2026-12-29 03:10:50] INFO: Uvicorn running\n",
        tokenised("HEALTH_CHECK_1"),
        request("Theirs?", tools=TOOLS),
        request("Ours?", rid="draftset-1"),
        tokenised("draftset-2"),
        tokenised("generated"),
        event("request.received.openai", obj={"input": "Embed this."}) + tokenised(),
        request([say("user", "Finish it."), say("assistant", "Roses are")]),
        request("Still being written")[:150],
    ]
    reasons = ["own_request", "own_request", "no_content", "other_call", "other_call"]
    expected = [(2, "health_check"), "Theirs?", *zip([6, 9, 10, 11, 13], reasons, strict=True)]
    assert outcomes(write("box_0.log", "".join(lines))) == expected
    assert entries("box_0.log")[1].outcome.tools == TOOLS
    assert len(outcomes(write("renamed.jsonl", "".join(lines[1:])))) == len(expected)


CUT = request("a" * 1024 + "..." + "z" * 1024)


@pytest.mark.parametrize(
    ("log", "problem"),
    [
        ("[2026-12-29 03:10:50] Receive: obj=GenerateReqInput(rid='r')\n", f":1: .*text.*{FLAGS}"),
        (event("request.received", rid="r", obj={"stream": False}), f":1: .*level.*{FLAGS}"),
        (request("Short.") + CUT, f":4: .*level.*{FLAGS}"),
        (tokenised("HEALTH_1") + tokenised(), "0.5.9 none at all; `replies: recorded`"),
    ],
    ids=["text format", "level 1", "level 2", "0.5.9"],
)
def test_a_log_without_whole_messages_is_refused_with_what_mends_it(output, log, problem):
    with pytest.raises(InputError, match=f"(?s){problem}"):
        select(output, write("box_0.log", log))


def test_a_file_that_goes_on_at_the_right_level_loses_only_its_cut_rows():
    long = "word " * 500
    assert outcomes(write("box_0.log", CUT + request(long))) == [(1, "incomplete"), long]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (payload("a... (litellm_truncated skipped 90 chars. See the docs) ...z"), "incomplete"),
        (payload("", messages="[{'role': ...truncated by litellm, this logger"), "incomplete"),
        (payload("Go on.", model_parameters={"previous_response_id": "r"}), "incomplete"),
        (payload("", messages="{}"), "no_content"),
        ({"gen_ai.input.messages_ref": "s3://bucket/1.json"}, "no_content"),
        (span("Hi", {"gen_ai.tool.definitions_ref": "s3://bucket/1.json"}), "no_content"),
        (span("Hi", {"gen_ai.input.messages": '[{"role": "user", "pa'}), "incomplete"),
        (span("Hi", {"gen_ai.system_instructions": '[{"type": "te'}), "incomplete"),
        (span("Hi", {"gen_ai.tool.definitions": '[{"type": "fu'}), "incomplete"),
        (span("Hi", {"gen_ai.operation.name": "invoke_agent"}), "other_call"),
        ({"gen_ai.input.messages": [{"role": "user", "parts": [{"type": "blob"}]}]}, "image"),
    ],
)
def test_a_record_that_lacks_some_of_its_prompt_is_left_out(record, reason):
    assert convert(record).reason == reason


def test_a_log_of_no_content_at_all_is_refused_but_half_of_one_is_not(output):
    bare = {"gen_ai.operation.name": "chat"}
    with pytest.raises(InputError, match="CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"):
        select(output, write("a.jsonl", [batch(bare, bare)]))
    assert select(output, write("b.jsonl", [batch(bare, bare, span("Hi"))])).selected == 1


def test_records_are_found_however_they_were_exported():
    on_an_event = {
        "attributes": {"gen_ai.request.model": "m"},
        "events": [{"attributes": span("c")}],
    }
    write("d/1.jsonl", [batch(span("a"), {"http.route": "/"}, span("b")), on_an_event])
    write("d/2.json", json.dumps(batch(span("d")), indent=2))
    pq.write_table(pa.Table.from_pylist([span("e")]), "d/3.parquet")
    write("d/4.jsonl", [payload("f"), [payload("g"), payload("h")]])
    assert outcomes("d") == list("abcdefgh")
    assert outcomes(write("calls.log", [payload("i")])) == ["i"]


@pytest.mark.slow
def test_a_batch_may_be_larger_than_a_row():
    spans = [span(str(n), {"padding": "x" * 6_000_000}) for n in range(3)]
    assert outcomes(write("a.jsonl", [batch(*spans)])) == ["0", "1", "2"]


def test_rows_that_only_resemble_a_record_read_as_they_did(output):
    plain = convert({"id": "1", "prompt": "Why?"})
    others = {"event": "x"}, {"call_type": "sales"}, {"attributes": {"gen_ai.request.model": "m"}}
    assert [convert({"id": "1", "prompt": "Why?", **more}) for more in others] == [plain] * 3
    assert convert(payload("Why?")).digest == plain.digest
    assert "log" not in select(output, write("a.jsonl", numbered(0, 2))).source


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a.log", request("Hi"), "sglang"),
        ("a.jsonl", [payload("Hi")], "litellm"),
        ("a.jsonl", [batch(span("Hi"))], "opentelemetry"),
    ],
    ids=["sglang", "litellm", "opentelemetry"],
)
def test_a_dataset_says_that_it_is_from_a_log(output, name, content, kind):
    assert select(output, write(name, content)).source["log"] == kind


def test_naming_a_logs_columns_does_not_hide_that_it_is_one(output):
    source = write("a.jsonl", [payload("Hi")])
    assert select(output, source, columns={"messages": "messages"}).source["log"] == "litellm"


def test_no_line_about_a_log_quotes_it():
    torn = json.dumps(payload("Hi"))[:60] + "\n"
    rows = [payload([say("user", "Hi"), say("tool", USER)]), payload([say(USER, "Hi")])]
    write("a.jsonl", torn + "".join(json.dumps(row) + "\n" for row in rows) + torn)
    told = [str(entry.outcome) for entry in entries("a.jsonl")]
    assert told[1] == "bad_tool_result: a result answers no call: [not shown]"
    assert len(told) == 4 and "carol" not in "".join(told)


def test_with_recorded_replies_a_record_ends_with_its_response():
    assert convert(payload("Hi"), replies="recorded").messages[-1] == say("assistant", "Logged.")
    lost_call = [{"role": "assistant", "parts": [], "finish_reason": "tool_calls"}]
    for record, reason in [
        (payload("Hi", response={}), "no_reply"),
        (span("Hi", {"gen_ai.output.messages": lost_call}), "incomplete"),
    ]:
        assert convert(record, replies="recorded").reason == reason


def calls_made(output, calls, **settings):
    """The selection, and the history of each call that a run would make first."""
    source = write("a.jsonl", [payload(messages, TOOLS) for messages in calls])
    selection, dataset = (
        select(output, source, **settings),
        DatasetSettings(source=source, **settings),
    )
    family = type("Family", (), {"tool_call_id": "c{index}"})
    selected = conversations(selection, output)
    return selection, [t.messages(None, family) for c in selected for t in turns_of(c, dataset)]


def in_any_order(calls):
    return sorted(json.dumps(messages, sort_keys=True) for messages in calls)


def test_each_logged_call_is_asked_once_with_its_own_history(output):
    calls = [*session("Oslo", 6), *session("Rome", 3)]
    calls.append([*calls[2], say("assistant", "Cold."), say("user", "Sure?")])  # a branch
    shuffled = random.Random(0).sample(calls + calls[:2], len(calls) + 2)
    selection, made = calls_made(output, shuffled)
    assert (selection.selected, selection.skipped) == (3, {"duplicate": 2, "folded": 7})
    assert in_any_order(made) == in_any_order(calls)
    assert calls_made(output, calls)[0].digest == selection.digest


def test_a_history_that_changes_between_calls_still_costs_one_reply_for_each(output):
    calls = [[say("system", f"It is {n}:00."), *m] for n, m in enumerate(session("Oslo", 5))]
    examples = [say("user", "2"), say("assistant", "4"), say("user", "3"), say("assistant", "9")]
    calls += [[*examples, say("user", number)] for number in "567"]
    assert in_any_order(calls_made(output, calls)[1]) == in_any_order(calls)


def test_max_turns_spreads_over_a_sessions_calls_and_history_may_be_the_models_own(output):
    calls = list(session("Oslo", 5))
    assert calls_made(output, calls, max_turns=3)[1] == calls[::2]
    selection, made = calls_made(output, calls, history="regenerated")
    assert selection.skipped == {"folded": 4} and made == calls[:1]
    (whole,) = conversations(selection, output)
    assert whole.messages == calls[-1]


@pytest.mark.parametrize("name", ["box_0.log", "calls.jsonl"])
def test_rotation_and_a_torn_end_are_no_damage(output, name):
    def lines(start, stop):  # each file begins with the same prompt
        questions = [("Ping", start), *((f"Question {n}", n) for n in range(start, stop))]
        if name == "box_0.log":
            return "".join(request(question, seed=n) for question, n in questions)
        return "".join(
            json.dumps(payload(question, startTime=n)) + "\n" for question, n in questions
        )

    def survey():
        return prepare(recipe_of({"a": "d"}), "a", [], output).survey

    old = write(f"d/0-{name}", lines(100, 150))
    write(f"d/{name}", lines(0, 20))
    before = survey()
    Path(old).unlink()
    write(f"d/1-{name}", lines(0, 20) + lines(20, 21)[:70])
    for begun in "", lines(20, 23)[:-30], lines(20, 23) + lines(0, 1)[:70]:
        write(f"d/{name}", begun)
        assert signs_of_damage(before, survey(), is_large_drop=True) == []


@pytest.mark.slow
async def test_a_session_that_has_grown_pays_only_for_its_new_calls(project, scripted):
    server, calls = scripted(), [payload(messages, TOOLS) for messages in session("Oslo", 5)]
    project.set(server={"urls": [server.url]})
    for count in 3, 5:
        project.set(datasets={"a": write(project.folder / "a.jsonl", calls[:count])})
        assert await project.generate() == {}
        assert sum(request["user"] == "Oslo" for request in server.requests()) == count
