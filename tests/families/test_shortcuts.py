"""The shortcuts give what the tokenizer itself gives."""

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from draftset.families.shortcuts import TRIAL_TEXT, quickest_decode, quickest_encode

TEXT = "The river's bank , or the café? 世界很大。 Привет, мир! 🙂🙃\n\n    return x . y"
KINDS = {
    "bytes": (pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()),
    "leading space": (pre_tokenizers.Metaspace(), decoders.Metaspace()),
    "words": (pre_tokenizers.Whitespace(), decoders.WordPiece()),
}


def trained(kind):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = KINDS[kind]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=330, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([TEXT, TRIAL_TEXT], trainer)
    return tokenizer


def quick(tokenizer, asked):
    def decode(ids):
        asked.append(len(ids))
        return tokenizer.decode(ids.tolist())

    return quickest_decode(
        decode, tokenizer.get_vocab_size(), np.array(tokenizer.encode(TRIAL_TEXT).ids)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_any_ids_give_the_tokenizers_own_text(kind):
    tokenizer, chance = trained(kind), np.random.default_rng(0)
    decode, sound = quick(tokenizer, []), tokenizer.encode(TEXT).ids
    cut = [sound[start:end] for start in range(len(sound)) for end in range(start, len(sound) + 1)]
    noise = chance.integers(tokenizer.get_vocab_size(), size=(300, 40)).tolist()
    for ids in cut + noise:
        assert decode(np.array(ids, np.int32)) == tokenizer.decode(ids)


def test_the_tokenizer_is_asked_about_a_whole_token_only_once():
    tokenizer, asked = trained("bytes"), []
    decode, ids = quick(tokenizer, asked), np.array(tokenizer.encode("the bank , or the x").ids)
    decode(ids)
    asked.clear()
    assert (decode(ids), asked) == ("the bank , or the x", [])


@pytest.mark.parametrize("kind", KINDS)
def test_a_prompt_gets_no_bos_and_is_neither_cut_nor_padded_whatever_the_files_say(kind):
    from transformers import PreTrainedTokenizerFast

    backend = trained(kind)
    expected = backend.encode(TEXT * 20).ids
    backend.post_processor = processors.TemplateProcessing("A $0", special_tokens=[("A", 1)])
    backend.enable_truncation(200)
    backend.enable_padding(length=5000)
    encode = quickest_encode(PreTrainedTokenizerFast(tokenizer_object=backend), TRIAL_TEXT)
    assert encode(TEXT * 20) == expected
