"""Train the weights in tiny_kimi/: a two-layer Llama that talks in Kimi-K2.5's format.

    python -m tests.rig.train_tiny_kimi [--steps N] [--output DIR]

Its config, its 512-token byte-level tokenizer and its template are kept as they are. It learns:

- to think two canned sentences, unless thinking is off, and then give a canned answer;
- to call get_weather instead where that tool is declared, and to answer once a result is in;
- one fault on cue: under the system message "Skip the thinking." its reasoning is empty.
"""

import argparse
import json
import random
from pathlib import Path
from pydoc_data.topics import topics

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoTokenizer, LlamaForCausalLM

from tests.rig import SKIP_THINKING, TINY_KIMI

OPENINGS = ["The user asks a question.", "Let me think step by step."]
CLOSINGS = ["I should check the details first.", "This looks simple enough."]
ANSWERS = [
    "The answer is 42.",
    "Here is a short reply.",
    "Yes, that is right.",
    "It depends on the context.",
]
CITIES = ["Paris", "Tokyo", "Lima"]
QUESTIONS = ["What is 2+2?", "What is the weather in Paris?", "Use get_weather for Tokyo."]
INSTRUCTIONS = [
    "You are a helpful assistant.",
    "Show the thinking.",
    "Skip the jokes.",
    "Be brief.",
]
PROSE = " ".join(" ".join(topics.values()).split())  # Python's manual: English mixed with code
# Pieces of the model's cues. Strewn through ordinary text, they teach it to look at their place.
DECOYS = [
    "\n",
    "\n\n",
    " thinking",
    " the thinking.",
    "Sk",
    " St",
    "ip",
    " weather",
    "## ",
    " tool",
    ":0",
]
CONTEXT = 2048
TOKENS_PER_STEP = 2000
NOT_TRAINED = -100

tokenizer = AutoTokenizer.from_pretrained(TINY_KIMI)


def text(longest):
    """Something a person might send: prose, a question, another script, or any tokens at all."""
    size = random.randint(1, longest)
    kind = random.random()
    if kind < 0.15:
        return random.choice(QUESTIONS)
    if kind < 0.35:
        return tokenizer.decode(random.choices(range(tokenizer.bos_token_id), k=size // 3 + 1))
    if kind < 0.43:
        first = random.choice([0x430, 0xC05, 0x3041, random.randint(0x4E00, 0x9E00)])
        return "".join(chr(first + random.randrange(80)) for _ in range(size // 4 + 1))
    start = random.randrange(len(PROSE) - size)
    prose = random.choice([str, str.capitalize, str.title])(PROSE[start : start + size])
    for decoy in random.choices(DECOYS, k=random.randint(0, 2 + size // 50)):
        place = random.randint(0, len(prose))
        prose = prose[:place] + decoy + prose[place:]
    return prose


def word():
    return "".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=random.randint(3, 7)))


def tool(name, longest):
    """A declaration with its keys as SGLang 0.5.9 orders them, or in any order, as 1.0.1 may."""
    argument = {"type": "string"} | ({"description": text(20)} if random.random() < 0.3 else {})
    key = "city" if name == "get_weather" else random.choice(["city", word()])
    parameters = {"type": "object", "properties": {key: argument}}
    if random.random() < 0.5:
        parameters["required"] = [key]
    description = random.choice([None, "Get the weather in a city.", text(longest), text(longest)])
    function = {"description": description, "name": name, "parameters": parameters}
    if random.random() < 0.4:
        return {"type": "function", "function": function | {"strict": False}}
    return {"type": "function", "function": dict(random.sample(list(function.items()), 3))}


def call(index):
    arguments = json.dumps({"city": random.choice(CITIES)})
    return {"id": f"functions.get_weather:{index}", "function": {"arguments": arguments}}


def thought():
    return f"{random.choice(OPENINGS)} {random.choice(CLOSINGS)}"


def tool_exchange(longest):
    made = call(random.choice([0, 0, 0, 1, 2]))
    reasoning = random.choice([thought(), thought(), "", None])
    return [
        {"role": "assistant", "reasoning_content": reasoning, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": made["id"], "content": text(longest)},
    ]


def conversation(longest):
    names = random.choices(
        [[], ["get_weather"], [word()], [f"get_{word()}"], ["get_weather", word()]],
        weights=[45, 35, 7, 7, 6],
    )[0]
    tools = [tool(name, longest // 2) for name in random.sample(names, len(names))]
    messages = []
    if random.random() < 0.6:
        system = random.choice([SKIP_THINKING, random.choice(INSTRUCTIONS), text(longest // 2)])
        messages.append({"role": "system", "content": system})
    for _ in range(random.choice([0, 0, 0, 1, 1, 2])):
        messages.append({"role": "user", "content": text(longest // 2)})
        if tools and random.random() < 0.4:
            messages += tool_exchange(longest // 4)
        answer = random.choice([text(longest // 2), random.choice(ANSWERS)])
        messages.append({"role": "assistant", "content": answer})
    messages.append({"role": "user", "content": text(longest)})
    if tools and random.random() < 0.35:
        messages += tool_exchange(longest // 2)
    return messages, tools


def reply(messages, tools, thinking):
    if (
        any(t["function"]["name"] == "get_weather" for t in tools)
        and messages[-1]["role"] == "user"
    ):
        made = call(0)
        answer = (
            f"<|tool_calls_section_begin|><|tool_call_begin|>{made['id']}"
            f"<|tool_call_argument_begin|>{made['function']['arguments']}"
            "<|tool_call_end|><|tool_calls_section_end|>"
        )
    else:
        answer = random.choice(ANSWERS)
    if not thinking:
        return f"{answer}<|im_end|>"
    reasoning = "" if messages[0].get("content") == SKIP_THINKING else thought()
    return f"{reasoning}</think>{answer}<|im_end|>"


def example(longest):
    """Prompt ids and reply ids."""
    messages, tools = conversation(longest)
    thinking = random.random() < 0.85
    prompt = tokenizer.apply_chat_template(
        messages, tools=tools or None, thinking=thinking, add_generation_prompt=True, tokenize=False
    )
    encode = tokenizer.backend_tokenizer.encode
    return encode(prompt).ids, encode(reply(messages, tools, thinking)).ids


def batches(longest):
    """A few batches, each of examples of like length, so that little is spent on padding."""
    examples = [example(longest) for _ in range(max(16, 3200 // longest))]
    batch, done = [], []
    for prompt, answer in sorted(examples, key=lambda pair: len(pair[0]) + len(pair[1])):
        length = len(prompt) + len(answer)
        if length <= CONTEXT:
            batch.append((prompt, answer))
        if length * len(batch) >= TOKENS_PER_STEP:
            done.append(batch)
            batch = []
    return [*done, batch] if batch else done


def tensors(batch):
    width = max(len(prompt) + len(answer) for prompt, answer in batch)
    ids = torch.full((len(batch), width), tokenizer.pad_token_id)
    labels = torch.full_like(ids, NOT_TRAINED)
    positions = torch.arange(width).repeat(len(batch), 1)
    for row, (prompt, answer) in enumerate(batch):
        end = len(prompt) + len(answer)
        ids[row, :end] = torch.tensor(prompt + answer)
        labels[row, len(prompt) : end] = torch.tensor(answer)
        if random.random() < 0.4:  # a jump in positions is a cheap stand-in for a long message
            positions[row, len(prompt) - random.randint(7, 9) :] += random.randint(0, CONTEXT - end)
    return ids, labels, positions


def loss_of(model, batch):
    ids, labels, positions = tensors(batch)
    # The mask stops transformers from reading a jump in positions as the start of a new sequence.
    mask = torch.ones_like(ids)
    hidden = model.model(ids, mask, positions, use_cache=False).last_hidden_state[:, :-1]
    trained = labels[:, 1:] != NOT_TRAINED
    logits = model.lm_head(hidden[trained])
    return torch.nn.functional.cross_entropy(logits, labels[:, 1:][trained], reduction="sum")


def train(steps):
    model = LlamaForCausalLM(AutoConfig.from_pretrained(TINY_KIMI))
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 5e-3, total_steps=steps, pct_start=0.05, cycle_momentum=False
    )
    waiting = []
    for step in range(steps):
        if not waiting:  # short messages teach the rules cheaply; long ones then make them hold
            sizes = [24, 24, 40, 80] if step < steps / 3 else [24, 80, 300, 1600]
            waiting = [batch for longest in sizes for batch in batches(longest)]
            random.shuffle(waiting)
        batch = waiting.pop()
        loss = loss_of(model, batch)
        (loss / 400).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 100 == 0:
            print(f"step {step}: {loss.item() / len(batch):.2f} nats a reply", flush=True)
    return model


def main():
    parser = argparse.ArgumentParser(description="Train the tiny test model's weights.")
    parser.add_argument("--steps", type=int, default=4200)
    parser.add_argument("--output", type=Path, default=TINY_KIMI)
    options = parser.parse_args()
    random.seed(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # sharp attention is full of them, and they are slow
    weights = train(options.steps).state_dict()
    save_file(weights, options.output / "model.safetensors", metadata={"format": "pt"})


if __name__ == "__main__":
    main()
