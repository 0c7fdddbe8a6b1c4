"""Writing sources and reading them back. Tests here run in a scratch folder."""

import json
from pathlib import Path

from jsonschema import Draft202012Validator

from draftset.prompts.prepare import prepare
from draftset.prompts.reading import read
from draftset.prompts.selection import conversations, select
from draftset.prompts.skips import Skip
from draftset.recipe.dataset import DatasetSettings
from draftset.recipe.recipe import Recipe

WEATHER = {
    "name": "weather",
    "description": "Today's weather.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
}
TOOLS = [{"type": "function", "function": WEATHER}]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(call_id, name="weather", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": call_id, "type": "function", "function": function}


def write(name, content):
    """Bytes, text, or rows as JSON Lines."""
    if isinstance(content, list):
        content = "".join(json.dumps(row) + "\n" for row in content)
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return str(name)


def numbered(start, stop):
    return [{"id": n, "prompt": f"Question {n}?"} for n in range(start, stop)]


def entries(source, **settings):
    found = list(read(DatasetSettings(source=str(source), **settings)))
    for entry in found:
        if not isinstance(entry.outcome, Skip):
            assert_well_formed(entry.outcome)
    return found


def outcomes(source, **settings):
    """Each row's first user message or, for a skipped row, its line and reason."""
    return [
        (int(place.rpartition(":")[2]), outcome.reason)
        if isinstance(outcome, Skip)
        else user_texts(outcome)[0]
        for place, _, outcome in entries(source, **settings)
    ]


def convert(row, **settings):
    (entry,) = entries(write("row.jsonl", [row]), **settings)
    return entry.outcome


def user_texts(conversation):
    return [message["content"] for message in conversation.messages if message["role"] == "user"]


def recipe_of(datasets, **keys):
    return Recipe.model_validate({"model": {"id": "m"}, "datasets": datasets, **keys})


def selections(output, datasets, tokens=(), **keys):
    recipe = recipe_of(datasets, **keys)
    prepared = {name: prepare(recipe, name, list(tokens), output) for name in datasets}
    return select(recipe, prepared, list(tokens), output)


def ids(selection, output):
    return [conversation.sample_id for conversation in conversations(selection, output)]


_checked_schemas = set()


def assert_well_formed(conversation):
    """The promises of records.Conversation."""
    keys = {
        "system": set(),
        "user": set(),
        "assistant": {"reasoning_content", "tool_calls"},
        "tool": {"tool_call_id"},
    }
    called, answered = [], []
    for message in conversation.messages:
        assert isinstance(message["content"], str)
        assert set(message) <= {"role", "content"} | keys[message["role"]]
        for made in message.get("tool_calls", []):
            assert made["id"] and isinstance(json.loads(made["function"]["arguments"]), dict)
            called.append(made["id"])
        if message["role"] == "tool":
            assert message["tool_call_id"] in called
            answered.append(message["tool_call_id"])
    assert len(set(called)) == len(called) and len(set(answered)) == len(answered)
    assert user_texts(conversation) and conversation.sample_id
    for tool in conversation.tools:
        assert set(tool["function"]) == {"name", "description", "parameters"}
        if (text := json.dumps(tool["function"]["parameters"])) not in _checked_schemas:
            Draft202012Validator.check_schema(tool["function"]["parameters"])
            _checked_schemas.add(text)
