"""What the simulated model says, and the truth about each reply."""

import random
from dataclasses import dataclass, field

from tests.rig.scripted.model import END, END_OF_THOUGHT, NOTHING, Speech, calls_as_text, words
from tests.rig.scripted.prompts import tokenizer

MEDIAN_TOKENS = 24
MAX_TOKENS = 512
_FIRST_SPECIAL = tokenizer.token_to_id("[BOS]")
_FORGED_TURN = Speech([tokenizer.token_to_id("<|im_user|>")], "")
_CALL = Speech.from_text(calls_as_text([("undeclared", "{}")], 0))
# Such a reply is kept short, since a limit would cut it before it goes wrong.
_AT_THE_END = ("empty_answer", "leaked_marker", "stray_token", "bad_tool_call")


@dataclass(frozen=True)
class Model:
    """`bad` is the chance of each reason to reject. `of_the_prompt` is the share of those that a
    prompt meets every time, where the others are a matter of luck."""

    bad: dict[str, float] = field(default_factory=dict)
    of_the_prompt: float = 0
    weights: str = "first"
    median: float = MEDIAN_TOKENS
    sigma: float = 1.0
    medians: dict[str, float] = field(default_factory=dict)  # of datasets that have their own

    def fate(self, seed, prompt, nth):
        """Of a prompt's nth reply, whenever and wherever it is made. "" is sound."""
        for salt, share in (("always", self.of_the_prompt), (nth, 1 - self.of_the_prompt)):
            roll = random.Random(f"{seed} {prompt} {salt}").random() if share and self.bad else 1
            for reason, chance in self.bad.items():
                if (roll := roll - chance * share) < 0:
                    return reason
        return ""

    def length(self, prompt, chance):
        median = self.medians.get(prompt.split()[1], self.median)
        return max(6, round(median * chance.lognormvariate(0, self.sigma)))


def speak(fate, length, chance, max_tokens=MAX_TOKENS):
    """(ids, chat message), before `max_tokens` cuts them. Loops are longest, and replies without
    reasoning are shortest, as in life."""
    length = min(length, MAX_TOKENS // 4) if fate in _AT_THE_END else length
    thought, answer, calls = words(length * 2 // 3, chance), words(length // 3, chance), None
    match fate:
        case "empty_reasoning":
            thought = NOTHING
        case "empty_answer":
            answer = NOTHING
        case "leaked_marker":
            answer += END_OF_THOUGHT
        case "stray_token":
            answer += _FORGED_TURN
        case "bad_tool_call":
            calls = [{"function": {"name": "undeclared", "arguments": "{}"}}]
            answer = Speech(answer.ids + _CALL.ids, answer.text)
        case "repetition":
            # A reply that is cut before its loop begins would be sound.
            before = thought.ids if MAX_TOKENS < length < max_tokens - MAX_TOKENS else []
            thought = Speech(before + words(5, chance).ids * 7000, thought.text)
        case "noise":
            thought = Speech(chance.choices(range(_FIRST_SPECIAL), k=1000), thought.text)
    message = {"reasoning_content": thought.text, "content": answer.text, "tool_calls": calls}
    return (thought + END_OF_THOUGHT + answer + END).ids, message
