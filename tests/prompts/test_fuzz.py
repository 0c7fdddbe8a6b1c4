"""Seeded noise: whatever comes in, the result is a sound conversation, a skip or a refusal."""

import copy
import csv
import io
import json
import random
from contextlib import suppress

import pytest
from jsonschema import Draft202012Validator

from draftset.errors import InputError
from draftset.prompts import jsonfiles
from draftset.prompts.schemas import parameters_schema
from tests.prompts.rows import TOOLS, entries, outcomes, write
from tests.prompts.test_formats import SAVED
from tests.prompts.test_shapes import CALL, LOOP, glaive, hermes

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("seed", range(2))]

SCRAPS = [*"\"'\\{}[],:;\n\t \0é", "\ud800", "<tool_call>", "</tools>", "<think>", "\n\nUSER: "]
WORDS = "role content type text name function arguments tool_calls tool user assistant system id"
WORDS += " properties items required enum anyOf $ref $id pattern minimum minItems dict str any"
WORDS += " messages prompt instruction input history tools body chat turns parameters tool_result"
WORDS += " patternProperties dependentRequired dependencies multipleOf definitions const default"


def noise(rng, depth=3):
    kind = rng.randrange(5 if depth else 3)
    if kind == 0:
        return rng.choice([None, True, 0, -1, 1.5, 10**30, float("nan"), "", "(", "[]", "{}"])
    if kind < 3:
        return rng.choice(WORDS.split())
    if kind == 3:
        return [noise(rng, depth - 1) for _ in range(rng.randrange(3))]
    return {rng.choice(WORDS.split()): noise(rng, depth - 1) for _ in range(rng.randrange(4))}


def scratched(rng, text):
    at = rng.randrange(len(text) + 1)
    return text[:at] + rng.choice(["", *SCRAPS]) + text[at + rng.randrange(3) :]


def mutated(rng, value):
    if isinstance(value, str) and rng.random() < 0.7:
        return scratched(rng, value)
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return noise(rng)
    value = copy.copy(value)
    if isinstance(value, dict) and rng.random() < 0.2:
        return value | {rng.choice(WORDS.split()): noise(rng)}
    key = rng.choice(list(value)) if isinstance(value, dict) else rng.randrange(len(value))
    value[key] = mutated(rng, value[key])
    return value


def test_every_mutated_row_is_sound_or_skipped(seed):
    rng = random.Random(seed)
    starts = [{"messages": LOOP, "tools": TOOLS}, hermes(repr(CALL)), glaive("'{}'")]
    starts += [{"body": {"messages": LOOP}}, {"instruction": "a", "history": [["b", "c"]]}]
    rows = [{"prompt": "a"}] + [mutated(rng, mutated(rng, rng.choice(starts))) for _ in range(2000)]
    found = entries(write("a.jsonl", rows), history="recorded")
    assert len(found) == len(rows)
    assert all(str(entry.outcome).encode() for entry in found)


def test_any_value_gives_a_valid_schema_that_needs_no_more_mending(seed):
    rng = random.Random(seed)
    for _ in range(500):
        schema = parameters_schema(
            rng.choice([noise(rng, 4), {"properties": {"x": noise(rng, 4)}}])
        )
        Draft202012Validator.check_schema(schema)
        if "properties" in schema:
            assert json.dumps(parameters_schema(schema)) == json.dumps(schema)


def test_a_scratched_file_is_read_or_refused(seed):
    rng = random.Random(seed)
    texts = [(name, text) for name, text in SAVED.items() if isinstance(text, str)]
    for _ in range(500):
        name, text = rng.choice(texts)
        with suppress(InputError):
            entries(write(name, scratched(rng, scratched(rng, text)).encode(errors="replace")))


def test_any_text_survives_json_and_csv_wherever_a_read_ends(seed, monkeypatch):
    rng = random.Random(seed)
    for _ in range(100):
        monkeypatch.setattr(jsonfiles, "_CHUNK", rng.randrange(8, 40))
        texts = ["x" + "".join(rng.choices(SCRAPS[:15], k=rng.randrange(30))) for _ in range(5)]
        array = json.dumps([{"prompt": t} for t in texts], indent=rng.choice([None, 1]))
        assert outcomes(write("a.json", array)) == texts
        assert outcomes(write("a.json", json.dumps(texts))) == texts
        table = io.StringIO()
        writer = csv.writer(table, delimiter=rng.choice(",;\t"))
        writer.writerows([("id", "prompt", "more"), *zip(texts[::-1], texts, texts, strict=True)])
        assert outcomes(write("a.csv", table.getvalue())) == texts
