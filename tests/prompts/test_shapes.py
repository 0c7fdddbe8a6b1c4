import json

import pytest
from pydantic import ValidationError

from draftset.errors import InputError
from draftset.recipe.dataset import DatasetSettings
from tests.prompts.rows import TOOLS, WEATHER, call, convert, say, user_texts

HI = say("user", "Hi")
HELLO = say("assistant", "Hello")
BRIEF = say("system", "Be brief.")


@pytest.mark.parametrize(
    ("row", "messages"),
    [
        ("Hi", [HI]),
        ({"prompt": "Hi"}, [HI]),
        ({" Prompt ": "Hi", "System Prompt": "Be brief."}, [BRIEF, HI]),
        ({"text": "Hi"}, [HI]),
        ({"prompt": 42}, [say("user", "42")]),
        ({"prompt": [BRIEF, HI]}, [BRIEF, HI]),
        ({"question": "Hi", "answer": "Hello"}, [HI, HELLO]),
        ({"instruction": "Hi", "input": "", "output": "Hello"}, [HI, HELLO]),
        ({"instruction": "Sort", "input": "2 1"}, [say("user", "Sort\n\n2 1")]),
        ({"instruction": "Sum up", "context": "Text"}, [say("user", "Sum up\n\nText")]),
        ({"instruction": "Hi", "history": [["Hi", "Hello"]]}, [HI, HELLO, HI]),
        ({"input": "Hi", "output": "Hello", "unit_tests": "[]"}, [HI, HELLO]),
        ({"problem": "Hi", "seed": "x = 1", "solution": "Hello"}, [HI, HELLO]),
        ({"prompt": "Hi", "function": "def f(): pass"}, [HI]),
        ({"prompt": "Hi", "question": "Hi"}, [HI]),
        ({"prompt": "Hi", "turns": 1}, [HI]),
        ({"prompt": "ignored", "messages": [HI, HELLO]}, [HI, HELLO]),
        ({"messages": json.dumps([HI])}, [HI]),
        ({"messages": repr([HI])}, [HI]),
        ({"turns": ["Hi", "Hi"]}, [HI, HI]),
        ({"question": [[BRIEF, HI], [HI]]}, [BRIEF, HI, HI]),
        ({"system": "Be brief.", "conversations": [{"from": "human", "value": "Hi"}]}, [BRIEF, HI]),
        ({"messages": [HI, BRIEF, HI, HELLO]}, [BRIEF, say("user", "Hi\n\nHi"), HELLO]),
        ({"body": {"model": "m", "messages": [BRIEF, HI]}}, [BRIEF, HI]),
        ({"responses_create_params": {"instructions": "Be brief.", "input": "Hi"}}, [BRIEF, HI]),
        (
            {
                "trajectory": [
                    {"role": "system", "text": None, "system_prompt": "Be brief."},
                    {"role": "user", "text": "Hi", "system_prompt": None},
                    {"role": "ai", "text": "Hello", "system_prompt": None},
                ]
            },
            [BRIEF, HI, HELLO],
        ),
    ],
)
def test_a_shape_is_recognised_by_its_columns(row, messages):
    assert convert(row).messages == messages


LOOP = [
    say("user", "Rain in Oslo?"),
    say("assistant", "", tool_calls=[call("call_0", city="Oslo")]),
    say("tool", '{"rain": true}', tool_call_id="call_0"),
    say("assistant", "Yes."),
]
CALL = {"name": "weather", "arguments": {"city": "Oslo"}}
HERMES_SYSTEM = (
    "You are a function calling AI model. Signatures stand in <tools> </tools> XML tags.\n"
    f"<tools>\n{TOOLS!r}\n</tools>\nFor each function call use <tool_call> </tool_call> tags:\n"
    "<tool_call>\n{'arguments': <args-dict>, 'name': <function-name>}\n</tool_call>\n"
)


def sharegpt(*turns, **more):
    return {"conversations": [{"from": who, "value": text} for who, text in turns], **more}


def hermes(call_text):
    result = json.dumps({"name": "weather", "content": {"rain": True}})
    return sharegpt(
        ("system", HERMES_SYSTEM),
        ("human", "Rain in Oslo?"),
        ("gpt", f"<tool_call>{call_text}</tool_call>\n"),
        ("tool", f"<tool_response>\n{result}\n</tool_response>\n"),
        ("gpt", "Yes."),
        tools="null",
    )


@pytest.mark.parametrize(
    "row",
    [
        {"messages": LOOP, "tools": TOOLS},
        hermes(f"\n{json.dumps(CALL)}\n"),
        hermes(f"\\n{CALL!r}\\n"),
        sharegpt(
            ("human", "Rain in Oslo?"),
            ("function_call", json.dumps(CALL)),
            ("observation", '{"rain": true}'),
            ("gpt", "Yes."),
            tools=json.dumps([WEATHER]),
        ),
        {
            "functions": [WEATHER],
            "messages": [
                LOOP[0],
                say("assistant", None, function_call=CALL),
                say("function", {"rain": True}, name="weather"),
                LOOP[3],
            ],
        },
        {
            "tools": [{"type": "function", **WEATHER}],
            "input": [
                say("user", [{"type": "input_text", "text": "Rain in Oslo?"}]),
                {"type": "function_call", "call_id": "call_0", **CALL},
                {"type": "function_call_output", "call_id": "call_0", "output": '{"rain": true}'},
                LOOP[3],
            ],
        },
    ],
    ids=["openai", "hermes", "hermes-python", "sharegpt", "legacy", "responses"],
)
def test_a_tool_loop_reads_the_same_in_every_shape(row):
    conversation = convert(row)
    assert (conversation.messages, conversation.tools) == (LOOP, TOOLS)


def glaive(arguments):
    declared = "\n\n".join(json.dumps(f, indent=4) for f in (WEATHER, WEATHER, {"name": "now"}))
    return {
        "system": "SYSTEM: You are a helpful assistant with access to the following functions. "
        f"Use them if required -\n{declared}\n",
        "chat": "USER: Rain in Oslo?\n\n\n"
        f'ASSISTANT: <functioncall> {{"name": "weather", "arguments": {arguments}}} <|endoftext|>'
        '\n\n\nFUNCTION RESPONSE: {"rain": true}\n\n\nASSISTANT: Yes. <|endoftext|>\n\n\n',
    }


@pytest.mark.parametrize("arguments", ["""'{"city": "Oslo"}'""", '{"city": "Oslo"}'])
def test_a_glaive_transcript_becomes_messages_and_tools(arguments):
    conversation = convert(glaive(arguments))
    assert conversation.messages == [say("system", "You are a helpful assistant."), *LOOP]
    assert [tool["function"]["name"] for tool in conversation.tools] == ["weather", "now"]


@pytest.mark.parametrize("city", ["L'Aquila", "L\\'Aquila"])
def test_an_apostrophe_does_not_end_glaives_quoted_arguments(city):
    answer = convert(glaive(f"""'{{"city": "{city}"}}'""")).messages[2]
    assert answer["tool_calls"] == [call("call_0", city="L'Aquila")]


def test_a_glaive_speaker_counts_only_after_a_blank_line():
    row = {"system": "SYSTEM: Be brief.", "chat": "USER: Type\nUSER: root\n\nASSISTANT: Hello"}
    assert convert(row).messages == [BRIEF, say("user", "Type\nUSER: root"), HELLO]


def test_a_system_prompts_own_words_outlive_the_tool_boilerplate():
    row = {"messages": [say("system", f"Be kind.\n\n{HERMES_SYSTEM}Be brief."), HI]}
    assert convert(row).messages[0] == say("system", "Be kind.\n\nBe brief.")


def test_prose_that_mentions_a_tag_is_left_alone():
    messages = [say("system", "Use <tools>a saw</tools>."), HI, say("assistant", "<tool_call> is")]
    assert convert({"messages": messages}).messages == messages


@pytest.mark.parametrize(
    "answer",
    [
        say("assistant", "Hello", reasoning_content="Hm."),
        say("assistant", "Hello", reasoning="Hm.", name="bot", loss=False),
        say("assistant", "<think>\nHm.\n</think>\n\nHello"),
        say(
            "assistant", [{"type": "reasoning", "value": "Hm."}, {"type": "text", "text": "Hello"}]
        ),
    ],
)
def test_recorded_reasoning_is_kept_beside_the_answer(answer):
    assert convert({"messages": [HI, answer]}).messages[1] == HELLO | {"reasoning_content": "Hm."}


def answered(calls, *results):
    row = {"messages": [HI, say("assistant", "", tool_calls=calls), *results]}
    return {m["content"]: m["tool_call_id"] for m in convert(row).messages[2:]}


def test_parallel_results_find_their_calls_by_id_then_name_then_order():
    calls = [call("a"), call("b", "clock")]
    by_id = say("tool", "2", tool_call_id="b"), say("tool", "1", tool_call_id="a")
    by_name = say("tool", "2", name="clock"), say("tool", "1", name="weather")
    by_order = say("tool", "1"), say("tool", "2")
    listed = [say("tool", "[1, 2]")]
    wrapped = [say("tool", [{"name": "clock", "content": 2}, {"name": "weather", "content": 1}])]
    for results in by_id, by_name, by_order, listed, wrapped:
        assert answered(calls, *results) == {"1": "a", "2": "b"}


def test_the_result_of_a_single_call_is_never_taken_apart():
    assert answered([call("a")], say("tool", "[1]")) == {"[1]": "a"}


def test_repeated_call_ids_are_made_unique():
    results = [say("tool", text, tool_call_id="call_1") for text in "12"]
    assert answered([call("call_1"), call("call_1")], *results) == {"1": "call_1", "2": "call_1_"}


def test_words_and_a_call_in_two_messages_are_one_turn():
    row = sharegpt(("human", "Hi"), ("gpt", "Hello"), ("function_call", json.dumps(CALL)))
    assert convert(row).messages[1:] == [HELLO | {"tool_calls": [call("call_0", city="Oslo")]}]


@pytest.mark.parametrize(
    ("row", "reason", "says"),
    [
        ({"messages": [HI, say("llama-70b", "Hello")]}, "unknown_role", "'llama-70b'"),
        ({"messages": [BRIEF, HELLO]}, "no_prompt", "no user message"),
        ({"messages": []}, "no_prompt", "empty"),
        ({"prompt": " ", "text": "an answer"}, "no_prompt", "empty"),
        ({"turns": ["Hi", ""]}, "no_prompt", "empty"),
        ({"messages": [HI, 7]}, "malformed", "not an object"),
        ({"messages": [HI, say("tool", "35")]}, "bad_tool_result", "'35'"),
        (
            {"messages": [*LOOP[:2], say("tool", "", tool_call_id="x")]},
            "bad_tool_result",
            "no call",
        ),
        (glaive("'{city}'"), "bad_tool_call", "not JSON"),
        ({"prompt": "Hi", "tools": "a saw"}, "bad_tools", "not JSON"),
        ({"prompt": "Hi", "tools": [{"type": "web_search"}]}, "bad_tools", "no name"),
        ({"prompt": "Hi", "images": ["cat.png"]}, "image", "images"),
        ({"prompt": [say("user", [{"type": "image_url", "image_url": {}}])]}, "image", "image_url"),
        ({"src": "Hi", "dst": "Hei"}, "unknown_shape", "'src', 'dst'"),
        ({"prompt": "Hi", "question": "Why?"}, "unknown_shape", "'prompt' and 'question'"),
        ({"question": "Which?", "choices": ["a"]}, "unknown_shape", "'choices'"),
        ({"prompt": "Hi", "Prompt": "Hei"}, "malformed", "one name"),
    ],
)
def test_a_bad_row_is_skipped_with_its_reason(row, reason, says):
    skip = convert(row)
    assert skip.reason == reason and says in skip.detail


def test_a_reason_carries_no_terminal_escape_or_line_break():
    assert str(convert({"messages": [say("\x1b[2J\nx", "Hi")]})).isprintable()


def test_columns_can_be_mapped():
    row = {"Ask": "Hi", "prompt": "not this", "rules": "Be brief.", "key": 0, "fns": [WEATHER]}
    columns = {"prompt": "ask", "system": "rules", "id": "key", "tools": "fns"}
    found = convert(row, columns=columns)
    assert (found.sample_id, found.messages, found.tools) == ("0", [BRIEF, HI], TOOLS)
    assert convert({"log": json.dumps([HI])}, columns={"messages": "log"}).messages == [HI]


def test_a_mapped_column_that_no_row_has_is_refused():
    with pytest.raises(InputError, match="'rulez'"):
        convert({"prompt": "Hi", "rules": "Be brief."}, columns={"system": "rulez"})


def test_a_template_fills_in_columns_once_and_leaves_other_braces():
    template = 'To {To Language}: {text} \\boxed{} {{text}} {"a": 1}'
    found = convert({"text": "{to_language}", "to_language": "Welsh"}, template=template)
    assert user_texts(found) == ['To Welsh: {to_language} \\boxed{} {text} {"a": 1}']


def test_a_template_and_a_prompt_column_exclude_each_other():
    with pytest.raises(ValidationError, match="only one"):
        DatasetSettings(source="a.csv", template="{a}", columns={"prompt": "a"})


def test_the_sample_id_is_the_sources_own_or_comes_from_the_content():
    assert convert({"question_id": 81, "turns": ["Hi"]}).sample_id == "81"
    assert convert({"id": 81.0, "prompt": "Hi"}).sample_id == "81"
    assert convert({"prompt": "Hi"}).sample_id == convert({"question": "Hi"}).sample_id
    assert convert({"prompt": "Hi"}).sample_id != convert({"prompt": "Ho"}).sample_id
