"""Lines of SGLang's request log, with the fields that draftset reads. The tests on real SGLang
hold them to its own."""

import json
import random
import uuid
from dataclasses import dataclass

from tests.rig.scripted.model import END, END_OF_THOUGHT, Speech, calls_as_text, words
from tests.rig.scripted.prompts import template, tokenizer

WEATHER = {"type": "function", "function": {"name": "get_weather", "parameters": {}}}


@dataclass
class Served:
    prompt: list[int]
    output: list[int]

    @property
    def row(self):
        return self.prompt + self.output, [0] * len(self.prompt) + [1] * len(self.output)

    def line(self, rid=None, finish="stop", obj=None, out=None, meta=None, **beside):
        ending = {"type": finish} | ({"matched": self.output[-1]} if finish == "stop" else {})
        counts = {"prompt_tokens": len(self.prompt), "completion_tokens": len(self.output)}
        request = {"text": tokenizer.decode(self.prompt, False), "input_ids": self.prompt}
        answer = {"text": tokenizer.decode(self.output), "output_ids": self.output}
        answer["meta_info"] = counts | {"finish_reason": ending} | (meta or {})
        fields = {"rid": rid or uuid.uuid4().hex, "obj": request | (obj or {}), **beside}
        return event("request.finished", **fields, out=answer | (out or {}))

    def then(self, result, **options):
        """An agent's next call."""
        text = f"<|im_system|>tool<|im_middle|>{result}<|im_end|>"
        text += "<|im_assistant|>assistant<|im_middle|>"
        prompt = self.prompt + self.output + Speech.from_text(f"{text}<think>").ids
        return Served(prompt, reply(result, **options))


def event(name, **fields):
    record = {"timestamp": "2026-12-25T03:10:52.156528", "event": name, **fields}
    return f"[2026-12-25 03:10:52] {json.dumps(record)}\n"


def reply(seed, thinks=True, calls=None, length=12):
    chance = random.Random(seed)
    thought = (words(length, chance) + END_OF_THOUGHT).ids if thinks else []
    answer = Speech.from_text(calls_as_text([(calls, "{}")], 0)) if calls else words(6, chance)
    return thought + (answer + END).ids


def chat(*turns, thinking=True, tools=None, seed="", **options):
    messages = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)]
    text = template.render(
        messages=messages, tools=tools, thinking=thinking, add_generation_prompt=True
    )
    return Served(
        Speech.from_text(text).ids, reply(f"{turns}{seed}", **{"thinks": thinking} | options)
    )


def chats(count, start=0):
    return [chat(f"question {number}") for number in range(start, start + count)]


def lines(served):
    received = (event("request.received", rid=uuid.uuid4().hex, obj={}) for _ in served)
    return "".join(first + each.line() for first, each in zip(received, served, strict=True))
