"""Small files that stand for public ones which are easy to misread."""

import json

import pytest

from draftset.errors import InputError
from tests.ledger.talking import run, supervised, text_of
from tests.prompts.test_command import prompts
from tests.rig import needs
from tests.rig.scripted import Scripted

CLERK = "Reply as a ferry clerk would."
PORT = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
# The number of conversations; then the roles of the last, with c for a call; and whether it
# declares the ferry's timetable.
READ = {
    "1a-text-transcript.jsonl": (3, "uaua", False),
    "1b-one-message-per-row.jsonl": (2, "u", False),
    "2c-instances.jsonl": (3, "u", False),
    "3a-tools-in-other-column.jsonl": (3, "ucta", True),
    "3b-toucan.jsonl": (3, "ucta", True),
    "3c-chat-template-kwargs.jsonl": (3, "suc", True),
    "3d-input-schema.jsonl": (3, "u", True),
    "3e-functions-on-system.jsonl": (3, "su", True),
    "4a-system-blocks.jsonl": (3, "su", False),
    "4b-to-csv-turns.csv": (3, "uu", False),
    "4c-to-csv-prompt.csv": (3, "su", False),
    "4e-gemini.jsonl": (3, "sua", False),
    "4f-to-csv-messages.csv": (3, "ua", False),
    "5a-saved-dataset-dict": (3, "u", False),
    "5b-saved-with-cache": (3, "u", False),
    "6a-tool-response-role.jsonl": (3, "ucta", True),
    "6b-human-assistant-pairs.jsonl": (3, "uaua", False),
    "6c-responses-reasoning-item.jsonl": (3, "uct", True),
    "6d-toolace.jsonl": (3, "ucta", True),
    "6e-redacted-thinking.jsonl": (3, "uau", False),
    "6f-container-image.jsonl": (3, "u", False),
    "7b-two-user-messages.jsonl": (3, "ua", False),
    "7c-opens-with-assistant.jsonl": (3, "aua", False),
}


def read(name, *flags):
    lines = prompts(str(needs.shared(f"misread/{name}")), *flags).stdout.splitlines()
    return list(map(json.loads, lines))


@pytest.mark.parametrize("name", READ)
def test_it_is_read_whole_and_no_answer_is_a_prompt(name):
    found = read(name)
    messages, tools = found[-1]["messages"], found[-1]["tools"]
    roles = "".join("c" if "tool_calls" in m else m["role"][0] for m in messages)
    assert (len(found), roles, [t["function"]["parameters"] for t in tools] == [PORT]) == READ[name]
    for message in (message for each in found for message in each["messages"]):
        role, content = message["role"], message["content"]
        assert role != "system" or content == CLERK
        assert role != "user" or not ("gives off gas" in content or "HELD OUT" in content)


@pytest.mark.parametrize("name", ["2a-lettered-options.csv", "2b-passage-column.jsonl"])
def test_half_a_question_is_refused_with_a_template(name):
    with pytest.raises(InputError, match=r"template: .*\{(A|Body)\}"):
        read(name)


def test_inputs_and_arguments_are_the_rows_own():
    assert read("2c-instances.jsonl")[0]["messages"][0]["content"].endswith("The kettle boils.")
    rows = read("4d-null-padded-arguments.parquet")
    calls = [row["messages"][1]["tool_calls"][0]["function"] for row in rows]
    assert [list(json.loads(call["arguments"])) for call in calls] == [["port"], ["berths"]]


def test_naming_the_columns_reads_the_same():
    flags = "--column=messages=contents", "--column=system=systemInstruction"
    assert read("4e-gemini.jsonl", *flags) == read("4e-gemini.jsonl")
    name = "3a-tools-in-other-column.jsonl"
    assert read(name, "--column=tools=metadata") == read(name)


@pytest.mark.slow
@pytest.mark.parametrize("dialect", ["1.0.1", "0.5.9", "vllm"])
async def test_replies_with_control_tokens_are_not_published(project, dialect):
    source = needs.shared("misread/7a-control-tokens-in-reply.jsonl")
    with Scripted() as server:
        server.set(dialect=dialect)
        for rule in json.loads(needs.shared("misread/7a-rules.json").read_text()):
            server.rule(**rule)
        project.set(server={"urls": [server.url]}, datasets={"a": str(source)})
        rows = await run(project)
    assert sorted(row["sample_id"] for row in rows) == ["r2", "r3", "r4", "r5"]
    said = "".join(text_of(project, ids) for row in rows for ids in supervised(row))
    assert not any(token in said for token in ("<|im_user|>", "[BOS]", "[PAD]"))
