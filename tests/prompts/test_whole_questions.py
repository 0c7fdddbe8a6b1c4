"""No part of a question is lost, and no recorded answer is shown as one."""

import json

import pytest

from draftset.errors import InputError
from tests.prompts.rows import convert, numbered, outcomes, say, selections, user_texts, write

HI, HELLO, BRIEF = say("user", "Hi"), say("assistant", "Hello"), say("system", "Be brief.")


@pytest.mark.parametrize(
    ("row", "messages"),
    [
        ({"text": "### Human: Hi### Assistant: Hello### Human: Hi"}, [HI, HELLO, HI]),
        ({"prompt": "### Human: Hi\n### Assistant: Hello"}, [HI, HELLO]),
        (
            {"prompt": "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Hi\n\nAssistant:"},
            [HI, HELLO, HI],
        ),
        ({"text": "User: Hi\nAssistant: Hello"}, [HI, HELLO]),
        ({"text": "<\uff5cUser\uff5c>Hi<\uff5cAssistant\uff5c>Hello"}, [HI, HELLO]),
        ({"text": "[INST] Is <s>a</s> HTML? [/INST]"}, [say("user", "Is <s>a</s> HTML?")]),
        ({"conversation": "<human>: Hi\n<bot>: Hello"}, [HI, HELLO]),
        (
            {"text": "<s>[INST] <<SYS>>\nBe brief.\n<</SYS>>\nHi [/INST] Hello</s>"},
            [BRIEF, HI, HELLO],
        ),
        ({"text": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nHello"}, [HI, HELLO]),
        ({"text": "Be brief.\n\n### Instruction:\nHi\n\n### Response:\nHello"}, [BRIEF, HI, HELLO]),
    ],
)
def test_a_transcript_is_split_into_its_turns(row, messages):
    assert convert(row).messages == messages


@pytest.mark.parametrize(
    "text",
    [
        "A polite chat. USER: Hi ASSISTANT: Hello",
        "Question: Which is odd?\nAnswer: Hello",
        "question: Hi\nanswer: Hello",
        "Instruction: Hi\nResponse: Hello",
        "**User:** Hi\n**Assistant:** Hello",
        "Human: Hi Assistant: Hello",
        "### User\nHi\n### Assistant\nHello",
    ],
)
def test_a_text_that_may_end_in_its_answer_is_read_only_if_the_recipe_says_so(text):
    assert "columns: {prompt: text}" in convert({"text": text}).detail
    assert user_texts(convert({"text": text}, columns={"prompt": "text"})) == [text]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "User: Hi\nAssistant: Hello\n\nIs this chat polite?"},
        {"prompt": "Why does Llama write [INST] and [/INST] here?"},
        {"prompt": "### Instruction: sort 2 and 1"},
        {"text": "Q: 1 + 1?\nA: 2\nQ: 2 + 2?\nA:"},
        {"text": "Q: Which is odd?\nA: 1\nB: 2"},
        {"prompt": "[{'role': 'user'}] is refused. Why?"},
        {"prompt": "['a', 'b']"},
        {"prompt": '["the oak", "an elm"]'},
        {"prompt": "[INST] and [/INST] mean what?"},
        {"prompt": "### Instruction:\nSort 2 and 1\n\n### Response:\n"},
        {"text": "Hi", "role": "developer"},
        {"text": "Hi", "role": "user", "parent_id": -1},
        {"question": "What is 3 + 4?", "a": 3, "b": 4},
        {"question": "Hi", "answer_a": "Hello there", "answer_b": "Good day"},
        {"question": "Why?", "document": "Annual report.pdf", "table": "cafés"},
        {"prompt": "Hi", "options": "fast", "custom_instructions": False},
        {"text": "AI: friend or foe?"},
        {"prompt": "Hi", "meta": {"function": {"name": "f", "description": "Under test."}}},
        {"prompt": "Hi", "role": "assistant"},
        {"text": "Hi", "role": "user", "author": "Ann"},
        {"question": "Which?\nA. oak\nB. elm", "choices": ["oak", "elm"]},
        {"question": "The tide is out. Is it?", "passage": "The tide is out."},
        {"question": "Why?", "document": "notes.pdf", "table": "users", "a": "x"},
        {"instruction": "Say hi", "output": "Hi", "text": "Do this: Say hi\nHi"},
        {"prompt": "Tell a tale", "story": "Once upon a time"},
        {"prompt": "Hi", "options": {"temperature": 0.5}, "choices": [{"text": "Hello there"}]},
        {"prompt": "Hi", "metadata": {"system": "Linux", "tools": ["saw", {"name": "awl"}]}},
        {"prompt": "Hi", "contents": "Chapter one", "request": "GET /", "apis": ["os.walk"]},
    ],
)
def test_an_ordinary_row_is_read_as_it_stands(row):
    conversation = convert(row)
    assert conversation.tools == [] and conversation.messages[0]["role"] == "user"
    assert user_texts(conversation) == [next(iter(row.values()))]


@pytest.mark.parametrize(
    ("beside", "prompt"),
    [
        ({"A": "oak", "B": "elm"}, "Which?\n\nA. oak\nB. elm"),
        ({"Option 1": 3, "Option 2": 5}, "Which?\n\nA. 3\nB. 5"),
        ({"op1": "oak", "op2": "elm"}, "Which?\n\nA. oak\nB. elm"),
        ({"ans0": "oak", "ans1": "elm", "ans2": "ash"}, "Which?\n\nA. oak\nB. elm\nC. ash"),
        ({"ctx": "两棵树"}, "两棵树\n\nWhich?"),
        ({"opa": "oak", "opb": "elm"}, "Which?\n\nA. oak\nB. elm"),
        ({"choices": ["oak", "elm"]}, 'Which?\n\n["oak", "elm"]'),
        ({"Passage": "Two trees."}, "Two trees.\n\nWhich?"),
        ({"body": "Two trees."}, "Two trees.\n\nWhich?"),
        ({"story": "Two trees.", "answer": "oak"}, "Two trees.\n\nWhich?"),
    ],
)
@pytest.mark.parametrize("column", ["question", "prompt"])
def test_a_question_with_a_part_elsewhere_names_the_template_that_reads_it(column, beside, prompt):
    row = {column: "Which?", **beside}
    template = json.loads(convert(row).detail.split("`template: ")[1].removesuffix("`"))
    assert user_texts(convert(row, template=template)) == [prompt]
    assert f"`columns: {{prompt: {column}}}`" in convert(row).detail
    assert user_texts(convert(row, columns={"prompt": column})) == ["Which?"]


def test_a_body_of_json_text_never_replaces_the_prompt():
    assert "'body'" in convert({"prompt": "Is this valid?", "body": '{"input": "x"}'}).detail


@pytest.mark.parametrize(
    "row",
    [
        {"input": [HI], "instructions": "Be brief."},
        {"messages": [HI], "system": {"type": "text", "text": "Be brief."}},
        {"messages": [HI], "system": [BRIEF]},
    ],
)
def test_a_system_prompt_is_its_text_however_it_is_wrapped(row):
    assert convert(row).messages == [BRIEF, HI]


def test_a_template_reads_a_row_whoever_speaks_in_it():
    row = {"text": "Hello", "role": "assistant"}
    assert user_texts(convert(row, template="Rate: {text}")) == ["Rate: Hello"]


def test_a_context_is_not_lost_beside_an_input():
    row = {"instruction": "Sort", "input": "2 1", "context": "From the highest down."}
    assert r"{context}\n\n{instruction}\n\n{input}" in convert(row).detail


def test_a_context_that_is_shown_as_json_is_not_lost():
    row = {"question": "Who?", "context": ['He said "so".']}
    assert user_texts(convert(row)) == [f"Who?\n\n{json.dumps(row['context'])}"]


def test_messages_that_a_cell_lists_are_no_transcript_whatever_they_quote():
    messages = [say("user", "Mend this: ### Human: Hi ### Assistant: Hello")]
    assert convert({"messages": json.dumps(messages, indent=1)}).messages == messages


def test_an_evaluation_set_needs_only_its_questions(output):
    evaluation = write("eval.jsonl", [{"question": "Which tree?", "A": "oak", "B": "elm"}])
    found = selections(output, {"a": write("a.jsonl", ["Which tree?"])}, decontaminate=evaluation)
    assert found["a"].skipped == {"contaminated": 1}


@pytest.mark.parametrize(
    "instances",
    [[{"input": "2 1", "output": "1 2"}], {"input": ["2 1"]}, "[{'input': '2 1'}\n {'input': ''}]"],
)
def test_an_instruction_takes_the_input_of_its_first_instance(instances):
    assert user_texts(convert({"instruction": "Sort", "instances": instances})) == ["Sort\n\n2 1"]


def test_of_one_message_a_row_only_the_opening_questions_are_prompts(output):
    thread = [("user", None), ("assistant", 0), ("user", 1), ("assistant", 2)]
    rows = [{"text": f"m{n}", "role": r, "parent_id": p} for n, (r, p) in enumerate(thread)]
    assert outcomes(write("a.jsonl", rows)) == ["m0", *((n, "not_an_opening") for n in (2, 3, 4))]
    assert selections(output, {"a": "a.jsonl"})["a"].selected == 1


def test_one_message_a_row_with_no_parents_is_refused_and_never_gives_an_answer():
    write("a.csv", "speaker,text\nHuman,Hi\nBot,Hello\n")
    with pytest.raises(InputError, match=r"(?s)a\.csv:3.*one message.*columns: \{prompt: text\}"):
        outcomes("a.csv")
    assert outcomes("a.csv", columns={"prompt": "text"}) == ["Hi", (3, "not_an_opening")]


def test_a_support_agents_answer_is_no_prompt():
    chat = "Customer: Where is my parcel?\nAgent: It has shipped."
    assert outcomes(write("a.jsonl", [{"text": chat}])) == [(1, "unknown_shape")]
    with pytest.raises(InputError, match="one message"):
        outcomes(write("a.jsonl", [{"role": "agent", "text": "It has shipped."}]))


def test_texts_with_no_speakers_are_read_only_as_the_recipe_says():
    row = {"conversations": ["Hi", "Hello"]}
    assert "columns: {prompt: conversations.0}" in convert(row).detail
    assert convert(row, columns={"prompt": "conversations.0"}).messages == [HI]
    assert user_texts(convert(row, columns={"messages": "conversations"})) == ["Hi", "Hello"]


def test_placeholders_are_skipped_with_a_reason_however_many_they_are(output):
    gap = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE USING SPECDEC_BENCH"
    rows = [{"turns": [gap]}, {"turns": ["Hi", gap]}, *numbered(0, 1)]
    selection = selections(output, {"a": write("a.jsonl", rows)})["a"]
    assert (selection.selected, selection.skipped) == (1, {"placeholder": 2})
    assert "SPEED-Bench" in selection.skip_examples[0]


@pytest.mark.parametrize(
    ("image", "is_picture"),
    [
        ("python:3.12", False),
        ("registry.example:5000/team/box@sha256:ab12", False),
        ("photos/cat.JPG", True),
        ("photos/0042", True),
        ("photos/0042.ppm", True),
        ("https://pictures.example/7", True),
        ("data:image/png;base64,AAAA", True),
        ({"path": "box:v1"}, True),
    ],
)
def test_a_container_image_is_not_a_picture(image, is_picture):
    assert outcomes(write("a.jsonl", [{"prompt": "Hi", "image": image}])) == [
        (1, "image") if is_picture else "Hi"
    ]
