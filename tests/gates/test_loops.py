import gzip
import json
import random

import numpy as np
import pytest

from draftset.gates.loops import is_said_twice, loops
from tests.rig import needs
from tests.rig.scripted.prompts import tokenizer

STOP = [0]


def prose(length, seed=0):
    return random.Random(f"{length} {seed}").choices(range(10, 50_000), k=length)


def stopped(ids):
    return loops(np.array(ids + STOP, np.int32), cut=False)


def cut(ids):
    return loops(np.array(ids, np.int32), cut=True)


@pytest.mark.parametrize("period", [1, 2, 3, 7, 30, 63, 64, 500, 3000])
def test_a_loop_of_any_period_that_runs_into_the_limit_is_found(period):
    assert cut((prose(9000) + prose(period) * 8000)[:16_384])


def test_a_loop_is_found_though_its_period_repeats_phrases_within_itself():
    phrase = prose(6)
    period = [token for n in range(12) for token in [*phrase, 100 + n]] + phrase
    assert cut(prose(2000) + period * 5)


def test_a_reply_of_one_token_over_and_over_is_a_loop_however_short():
    assert stopped([7] * 10)
    assert cut([7] * 10)


def test_a_long_loop_counts_though_the_model_escaped_it():
    assert stopped(prose(1000) + prose(5) * 300 + prose(1000, seed=1))


def test_a_passage_is_a_loop_when_it_is_longer_or_said_more_often_than_a_chorus():
    assert stopped(prose(100) + prose(80) * 5)
    assert stopped(prose(100) + prose(600) * 2)


def repeats_itself(text):
    ids = np.array(tokenizer.encode(text).ids + STOP, np.int32)
    return loops(ids, text, cut=False) or is_said_twice(text)


CHORUS = (
    "Row on, row on, the tide is turning,\nThe lamps along the quay are burning,\n"
    "And all the miles that lie behind\nAre only water, only wind.\n\n"
)
SOUND = {
    "a grid of zeros": "0 0 0 0 0 0 0 0 0\n" * 9,
    "a grid of two equal halves": f"{[0] * 10}\n" * 14,
    "a large grid": f"{[0] * 25}\n" * 25,
    "a grid of words": f"{[None] * 9}\n" * 9,
    "an empty chess board": ("+---" * 8 + "+\n" + "|   " * 8 + "|\n") * 8,
    "a chorus": "We left at dawn.\n\n" + CHORUS * 4,
    "a blank table": "| Name | Age |\n|---|---|\n" + "|   |   |\n" * 30,
    "one seventh": "0." + ("142857" * 17)[:100],
    "one third": "0." + "3" * 100,
}


@pytest.mark.parametrize("name", SOUND)
def test_what_was_meant_to_repeat_is_kept(name):
    assert not repeats_itself(SOUND[name])
    assert not repeats_itself(f"Here it is:\n\n{SOUND[name]}\nAnything else?")


@pytest.mark.parametrize(
    "text",
    ["I am sorry. " * 20, "Wait, let me check.\n" * 15, "So" + "!" * 100, "0, " * 3000, CHORUS * 8],
    ids=["a phrase", "a line", "a mark", "endless zeros", "a passage"],
)
def test_a_loop_counts_though_the_model_stopped_after_it(text):
    assert repeats_itself(text)


@pytest.mark.parametrize(
    "ids",
    [
        pytest.param(prose(400) + [5, 6] * 200 + prose(300), id="a table of zeros"),
        pytest.param(prose(60) + [5] * 30, id="a ruled line at the end"),
        pytest.param(prose(50) + prose(300) + [9] + prose(300), id="a draft, then its fair copy"),
        pytest.param(
            [token for n in range(40) for token in [*prose(70), 100 + n]], id="like test cases"
        ),
    ],
)
def test_what_is_merely_repetitive_is_no_loop(ids):
    assert not stopped(ids)
    assert not cut(ids)


@pytest.mark.parametrize("length", range(8))
def test_the_shortest_replies_are_no_loop(length):
    assert not stopped(prose(length))
    assert not cut(prose(length))


def texts_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, dict)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts_in(each)


def real_texts():
    texts = set()
    for path in needs.shared("prompts").glob("*.json*"):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        rows = [data] if data.lstrip().startswith(b"[") else data.splitlines()
        if path.name != "hermes_card_example.json":
            texts.update(text for row in rows if row.strip() for text in texts_in(json.loads(row)))
    answers = sorted(text for text in texts if len(text) > 200)
    assert len(answers) > 1000
    return answers


@pytest.mark.slow
def test_no_recorded_answer_or_code_in_real_datasets_is_a_loop():
    assert not list(filter(repeats_itself, real_texts()))
