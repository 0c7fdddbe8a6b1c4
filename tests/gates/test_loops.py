import gzip
import json
import random

import numpy as np
import pytest

from draftset.gates.loops import loops
from tests.rig import TINY_KIMI, needs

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


def test_a_passage_said_again_at_once_is_a_loop():
    assert stopped(prose(100) + prose(80) * 2)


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


@pytest.mark.slow
def test_no_recorded_answer_or_code_in_real_datasets_is_a_loop():
    from tokenizers import Tokenizer

    texts = set()
    for path in needs.shared("prompts").glob("*.json*"):
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        rows = [data] if data.lstrip().startswith(b"[") else data.splitlines()
        if path.name != "hermes_card_example.json":
            texts.update(text for row in rows if row.strip() for text in texts_in(json.loads(row)))
    answers = sorted(text for text in texts if len(text) > 200)
    encoded = Tokenizer.from_file(str(TINY_KIMI / "tokenizer.json")).encode_batch(answers)
    assert len(answers) > 1000
    assert not [text for text, each in zip(answers, encoded, strict=True) if stopped(each.ids)]
