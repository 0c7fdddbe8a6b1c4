"""What the scripted model says. Replies are slices of one pool of words, so they cost little."""

import itertools
import json
import math
import random
import zlib
from dataclasses import dataclass

from tests.rig.scripted.prompts import tokenizer
from tests.rig.scripted.settings import PROBE_QUESTION

STOP = tokenizer.token_to_id("<|im_end|>")
POOL_SIZE = 1 << 17
LONGEST_THOUGHT_BEFORE_A_CALL = 32
LOOP_TOKENS = 40
ARGUMENT_OF_TYPE = {"integer": 1, "number": 1.5, "boolean": True, "array": [], "object": {}}


@dataclass(frozen=True)
class Speech:
    """Tokens, and their text without special tokens."""

    ids: list[int]
    text: str

    @classmethod
    def from_ids(cls, ids):
        return cls(ids, tokenizer.decode(ids))

    @classmethod
    def from_text(cls, text):
        return cls.from_ids(tokenizer.encode(text).ids)

    def __add__(self, other):
        return Speech(self.ids + other.ids, self.text + other.text)

    def cut(self, length):
        return self if length >= len(self.ids) else Speech.from_ids(self.ids[:length])

    def after(self, length):
        return Speech.from_ids(self.ids[length:] or [STOP]) if length else self


def _single_token_words(spaced):
    """Words that encode back to their own token, so a reply in the history keeps its ids."""
    words = {id_: tokenizer.decode([id_]) for id_ in range(256, STOP)}
    return {
        id_: word
        for id_, word in words.items()
        if word.startswith(" ") == spaced
        and word.strip().isalpha()
        and tokenizer.encode(word).ids == [id_]
    }


_OPENERS = [Speech([id_], word) for id_, word in _single_token_words(spaced=False).items()]
_WORDS = _single_token_words(spaced=True)
_COMMON_WORDS = list(_WORDS.values())[:12]
_POOL_IDS = random.Random(0).choices(list(_WORDS), k=POOL_SIZE)
_POOL_WORDS = list(map(_WORDS.get, _POOL_IDS))
_POOL_TEXT = "".join(_POOL_WORDS)
_OFFSETS = [0, *itertools.accumulate(map(len, _POOL_WORDS))]
NOTHING = Speech([], "")
END = Speech([STOP], "")
END_OF_THOUGHT = Speech.from_text("</think>")


def reply(prompt, rule, settings, sampling_seed):
    """The whole reply, stop token included, before any limit cuts it."""
    if rule.ids is not None:
        return Speech.from_ids(rule.ids) + END
    if rule.text is not None:
        return Speech.from_text(rule.text) + END
    chance = random.Random(None if settings.vary else _hash(prompt.text, sampling_seed, settings))
    length = rule.reply_tokens or _length(prompt, settings)
    thought_length = max(1, (length - 2) * 2 // 3)
    if prompt.tool_to_call:
        thought_length = min(thought_length, LONGEST_THOUGHT_BEFORE_A_CALL)
    thought = _thought(prompt, rule, thought_length, chance)
    if rule.loops:
        sentence, times = words(LOOP_TOKENS, chance), settings.context // LOOP_TOKENS
        return thought.cut(thought_length) + Speech(sentence.ids * times, sentence.text * times)
    answer = _answer(prompt, rule, length - len(thought.ids) - 1, chance)
    return thought + answer + END


def completion(body, weights, greedy):
    """Of /v1/completions. Other weights give other odds, and all have some noise."""
    luck, words, taken, tops = random.Random(), [], [], []
    for step in range(body.get("max_tokens", 16)):
        chance = random.Random(f"{weights} {body['prompt']} {step}")
        odds = {word: chance.uniform(0.2, 1) ** 3 for word in chance.sample(_COMMON_WORDS, 8)}
        logprobs = {
            w: math.log(p / sum(odds.values())) + luck.gauss(0, 0.05) for w, p in odds.items()
        }
        likeliest = sorted(logprobs, key=logprobs.get, reverse=True)
        is_greedy = greedy and step > 0  # a draft has no part in the first token
        words.append(likeliest[0] if is_greedy else luck.choices(list(odds), odds.values())[0])
        taken.append(logprobs[words[-1]])
        tops.append({word: logprobs[word] for word in likeliest[: body.get("logprobs") or 0]})
    logprobs = {"tokens": words, "token_logprobs": taken, "top_logprobs": tops}
    choice = {"index": 0, "text": "".join(words), "logprobs": logprobs, "finish_reason": "length"}
    return {"object": "text_completion", "choices": [choice]}


def _thought(prompt, rule, length, chance):
    if not prompt.thinking:
        return NOTHING
    if rule.skip_reasoning or prompt.asks_to_skip_thinking:
        return END_OF_THOUGHT
    if rule.reasoning is not None:
        return Speech.from_text(rule.reasoning) + END_OF_THOUGHT
    return words(length, chance) + END_OF_THOUGHT


def _answer(prompt, rule, length, chance):
    if rule.content is not None or rule.tool_calls is not None:
        calls = calls_as_text(rule.tool_calls, prompt.calls_so_far) if rule.tool_calls else ""
        return Speech.from_text((rule.content or "") + calls)
    if function := prompt.tool_to_call:
        call = (function["name"], _arguments(function))
        return Speech.from_text(calls_as_text([call], prompt.calls_so_far))
    return words(length, chance)


def words(count, chance):
    rest = min(max(count, 1), POOL_SIZE) - 1
    start = chance.randrange(POOL_SIZE - rest)
    end = start + rest
    later = Speech(_POOL_IDS[start:end], _POOL_TEXT[_OFFSETS[start] : _OFFSETS[end]])
    return chance.choice(_OPENERS) + later


def _length(prompt, settings):
    if PROBE_QUESTION in prompt.user:
        return 12
    # Seeded by the user's words alone, so that two clients of one benchmark get equal work.
    spread = random.Random(_hash(prompt.user, None, settings)).lognormvariate(0, settings.sigma)
    return min(round(settings.reply_tokens * spread), settings.cap or POOL_SIZE)


def _hash(text, sampling_seed, settings):
    return zlib.crc32(f"{settings.seed} {sampling_seed} {text}".encode())


def _arguments(function):
    schema = function.get("parameters") or {}
    properties = schema.get("properties") or {}
    names = schema.get("required") or list(properties)[:1]
    types = {name: str(properties.get(name, {}).get("type")) for name in names}
    return {name: ARGUMENT_OF_TYPE.get(kind, "Paris") for name, kind in types.items()}


def calls_as_text(calls, first_index):
    each = (
        f"<|tool_call_begin|>functions.{name}:{index}<|tool_call_argument_begin|>"
        f"{arguments if isinstance(arguments, str) else json.dumps(arguments)}<|tool_call_end|>"
        for index, (name, arguments) in enumerate(calls, first_index)
    )
    return f"<|tool_calls_section_begin|>{''.join(each)}<|tool_calls_section_end|>"
