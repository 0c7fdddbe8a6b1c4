"""Tools, system prompts and structure arrive whole, wherever and however a source writes them."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.prompts.rows import TOOLS, WEATHER, call, convert, entries, say, write
from tests.prompts.test_shapes import BRIEF, CALL, HELLO, HI, LOOP, sharegpt

ASK, _, RESULT, YES = LOOP
SCHEMA = {"name": "weather", "description": WEATHER["description"]}
KIMI = f"<|im_system|>tool_declare<|im_middle|>{json.dumps(TOOLS)}<|im_end|>"
GEMINI = [
    {"role": "user", "parts": [{"text": ASK["content"]}]},
    {"role": "model", "parts": [{"functionCall": {"name": "weather", "args": {"city": "Oslo"}}}]},
    {"parts": [{"functionResponse": {"name": "weather", "response": {"rain": True}}}]},
    {"role": "model", "parts": [{"text": "Yes."}]},
]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": LOOP, "metadata": json.dumps({"level": 2, "tools": TOOLS})},
        {"messages": LOOP, "tools": "[]", "Available Tools": json.dumps(TOOLS)},
        {"messages": LOOP, "chat_template_kwargs": {"xml_tools": [json.dumps(WEATHER)]}},
        {"messages": LOOP, "tools": [SCHEMA | {"inputSchema": WEATHER["parameters"]}]},
        {"messages": [say("system", KIMI), *LOOP]},
        {"messages": [say("system", "", functions=json.dumps(TOOLS)), *LOOP]},
        {"messages": [ASK | {"tools": TOOLS}, *LOOP[1:]]},
        {"request": {"contents": GEMINI, "tools": [{"functionDeclarations": [WEATHER]}]}},
        {
            "messages": [ASK, say("tool_call", CALL), say("tool_response", {"rain": True}), YES],
            "tools": TOOLS,
        },
        sharegpt(
            ("user", ASK["content"]),
            ("assistant", '[weather(city="Oslo")]'),
            ("tool", RESULT["content"]),
            ("assistant", "Yes."),
            system=f"You may use these:\n{json.dumps([WEATHER])}.\nAnswer as [f(key=value)].",
        ),
    ],
)
def test_tools_are_found_wherever_they_are_declared(row):
    conversation = convert(row)
    assert (conversation.messages, conversation.tools) == (LOOP, TOOLS)


@pytest.mark.parametrize("column", ["kit", "kit.tools"])
def test_the_tools_column_may_hold_them_among_other_things(column):
    row = {"prompt": "Hi", "kit": json.dumps({"level": 2, "tools": TOOLS})}
    assert convert(row, columns={"tools": column}).tools == TOOLS


def test_python_calls_may_be_several_and_have_names_that_python_refuses():
    declared = [{"name": "Rail Fares", "description": "Fares."}, WEATHER]
    row = sharegpt(
        ("user", "Hi"),
        ("assistant", '[Rail Fares(from="a=(b)", seats=[1, 2]), weather()]'),
        ("tool", "[7, 8]"),
        system=f"Be brief. Here they are in JSON: {json.dumps(declared)}",
    )
    system, _, asked, *results = convert(row).messages
    fares = call("call_0", "Rail Fares", **{"from": "a=(b)", "seats": [1, 2]})
    assert (system, asked["tool_calls"]) == (BRIEF, [fares, call("call_1")])
    assert [result["content"] for result in results] == ["7", "8"]


def test_tools_in_prose_stay_prose_while_no_result_needs_them():
    messages = [say("system", f"Use {json.dumps([WEATHER])}"), HI, say("assistant", "[weather()]")]
    assert convert({"messages": messages}).messages == messages


BLOCKS = [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [HI], "system": BLOCKS},
        {"messages": [HI], "system": repr(BLOCKS)},
        {"messages": [say("system", ""), HI], "system_message": "Be brief."},
        {"messages": [HI], "chat_template_kwargs": {"custom_instructions": "Be brief."}},
        {"params": {"system": BLOCKS, "messages": [HI]}},
        {"body": json.dumps({"system": "Be brief.", "messages": [HI]})},
        {"systemInstruction": {"parts": [{"text": "Be brief."}]}, "contents": [HI]},
        {"conversation": [{"system": "Be brief.", "input": "Hi"}]},
        {"system": "Be brief.", "prompt": [{"type": "text", "text": "Hi"}]},
    ],
)
def test_the_system_prompt_is_found_and_is_text(row):
    assert convert(row).messages == [BRIEF, HI]


def test_an_object_may_hold_a_question_and_its_answer():
    pairs = [{"assistant": "Hello", "human": "Hi"}, {"question": "Hi", "answer": None}]
    assert convert({"conversation": pairs}).messages == [HI, HELLO, HI]


def test_reasoning_items_are_kept_and_opaque_ones_passed_over():
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    sealed = {"type": "reasoning", "summary": [], "encrypted_content": "AAAA"}
    answer = say("assistant", [{"type": "redacted_thinking", "data": "AAAA"}, "Hello"])
    found = convert({"input": [HI, sealed, thought, answer]})
    assert found.messages == [HI, HELLO | {"reasoning_content": "Hm."}]


def loop_with(**arguments):
    made = {"id": "a", "function": {"name": "weather", "arguments": arguments}}
    return {"messages": [HI, say("assistant", "", tool_calls=[made]), say("tool", "wet")]}


@pytest.mark.parametrize(
    "rows",
    [
        [{"turns": ['It\'s "so"', "And [x] 'y' 'z'?"]}],
        [{"prompt": ["Name a bird.", "And another?"]}],
        [{"prompt": [BRIEF, say("user", "array([1], dtype=object)\n" * 9)]}],
        [loop_with(city="Oslo") | {"tools": TOOLS}],
    ],
)
def test_what_pandas_saved_as_csv_reads_as_its_parquet_did(rows):
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    pd.read_parquet("a.parquet").to_csv("a.csv")
    expected = [entry.outcome for entry in entries(write("a.jsonl", rows))]
    assert [entry.outcome for entry in entries("a.csv")] == expected


def test_a_list_of_messages_that_numpy_cut_short_is_no_prompt():
    assert convert({"prompt": f"[{HI!r}\n ...\n {HI!r}]"}).reason == "malformed"


def test_arrows_nulls_are_no_arguments():
    rows = [loop_with(city={"name": "Oslo"}), loop_with(city={"code": 47}, days=2)]
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    expected = [entry.outcome for entry in entries(write("a.jsonl", rows), history="recorded")]
    assert [entry.outcome for entry in entries("a.parquet", history="recorded")] == expected


def test_in_json_a_null_stays_if_the_tool_has_that_parameter():
    found = convert(loop_with(city=None, berths=None) | {"tools": TOOLS})
    assert found.messages[1]["tool_calls"] == [call("a", city=None)]


def test_an_arrow_map_is_an_object():
    kind = pa.list_(pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"messages": pa.array([[list(HI.items())]], kind)}), "a.parquet")
    assert entries("a.parquet")[0].outcome.messages == [HI]
