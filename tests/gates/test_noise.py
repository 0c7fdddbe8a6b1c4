import base64
import random
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from draftset.gates.noise import is_garbled, is_random
from draftset.records import Call
from tests.gates.test_loops import real_texts
from tests.rig import needs
from tests.rig.scripted import model
from tests.rig.scripted.prompts import tokenizer

SIZES = [512, 49_152, 163_840]


def asked(text="Why?"):
    return Call([{"role": "user", "content": text}], [], {}, {}, False, 1)


def draws(low, high, count):
    return np.random.default_rng(0).integers(low, high, size=count, dtype=np.int32)


@pytest.mark.parametrize("size", SIZES)
def test_random_ids_are_noise_from_the_start_or_after_sound_text(size):
    assert all(is_random(ids, size) for ids in draws(0, size, (100, 300)))
    assert is_random(np.concatenate([draws(0, 50, 1000), draws(0, size, 128)]), size)


def test_different_words_or_characters_in_a_row_are_not_noise():
    common_words = (163_840 ** np.linspace(0.5, 1, 128)).astype(np.int32)
    assert not is_random(common_words, 163_840)
    assert not is_random(np.arange(100_000, 120_000, 50, dtype=np.int32), 163_840)


def test_the_scripted_servers_random_words_are_not_noise():
    assert not is_random(np.array(model._POOL_IDS, np.int32), 512)


def test_raw_bytes_are_noise_unless_the_prompt_had_some():
    garbled = random.Random(0).randbytes(60).decode(errors="replace")
    assert is_garbled(garbled, asked())
    assert not is_garbled(garbled, asked(f"What kind of file is this? {garbled}"))
    assert not is_garbled("A decoder prints \ufffd\ufffd\ufffd for such bytes.", asked())


def noise_among(texts):
    encoded = (np.array(each.ids, np.int32) for each in tokenizer.encode_batch(texts))
    pairs = zip(texts, encoded, strict=True)
    return [text for text, ids in pairs if is_random(ids, 512) or is_garbled(text, asked())]


def test_code_and_encoded_data_are_not_noise():
    code = [path.read_text() for path in Path(sysconfig.get_path("stdlib"), "json").glob("*.py")]
    data = random.Random(0).randbytes(3000)
    encoded = [base64.b64encode(data).decode(), base64.b85encode(data).decode(), data.hex()]
    assert not noise_among(code + encoded)


@pytest.mark.slow
def test_no_text_in_real_datasets_is_noise():
    telugu = needs.shared("prompts/mgsm_te.tsv").read_text(encoding="utf-8")
    assert not noise_among([*real_texts(), telugu])
