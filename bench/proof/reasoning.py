"""Count the reasoning tokens that reach a trainer, as ids and through a Kimi-style chat template.

python -m bench.proof.reasoning
"""

import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq
from transformers import AutoTokenizer

from bench.proof.commands import export, json_lines, make_release
from tests.rig import TINY_KIMI

CONVERSATIONS = 50
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]
CALL = {"id": "1", "type": "function", "function": {"name": "get_weather", "arguments": "{}"}}

tokenizer = AutoTokenizer.from_pretrained(TINY_KIMI)
OPEN, CLOSE = tokenizer.convert_tokens_to_ids(["<think>", "</think>"])


def shapes(number: int) -> dict[str, dict]:
    question = {"role": "user", "content": f"What is the weather on day {number}?"}
    answer = {"role": "assistant", "content": "Sunny."}
    call = {"role": "assistant", "content": "", "tool_calls": [CALL]}
    result = {"role": "tool", "tool_call_id": "1", "content": "sunny"}
    return {
        "one question": {"messages": [question]},
        "two questions": {"messages": [question, answer, {"role": "user", "content": "Why?"}]},
        "a tool call, its result, an answer": {
            "messages": [question, call, result, answer],
            "tools": TOOLS,
        },
        "a tool call that ends it": {"messages": [question], "tools": TOOLS},
    }


def release_of_every_shape(folder: Path) -> Path:
    datasets = {}
    for index, shape in enumerate(shapes(0)):
        lines = [json.dumps(shapes(number)[shape]) for number in range(CONVERSATIONS)]
        (folder / f"{index}.jsonl").write_text("\n".join(lines))
        datasets[shape] = f"{index}.jsonl"
    recipe = {
        "model": {"id": str(TINY_KIMI)},
        "sampling": {"max_tokens": 256},
        "datasets": datasets,
    }
    return make_release(recipe | {"output": {"validation": 0}}, folder)


def thought_tokens(ids: list[int], mask: list[int]) -> int:
    count, thinking = 0, False
    for token, supervised in zip(ids, mask, strict=True):
        if token in (OPEN, CLOSE):
            thinking = token == OPEN
        else:
            count += thinking and supervised
    return count


def main() -> None:
    sampled, as_ids, rendered = Counter(), Counter(), Counter()
    with TemporaryDirectory() as folder:
        output = release_of_every_shape(Path(folder))
        manifest = json.loads(next(output.glob("releases/*/manifest.json")).read_text())
        for shape, account in manifest["datasets"].items():
            sampled[shape] = account["replies"]["reasoning_tokens"]
        for row in pq.read_table(export(output, "torchspec") / "train.parquet").to_pylist():
            as_ids[row["dataset"]] += thought_tokens(row["input_ids"], row["loss_mask"])
        for line in json_lines((export(output, "messages") / "messages.jsonl").read_bytes()):
            text = tokenizer.apply_chat_template(line["messages"], line["tools"], tokenize=False)
            ids = tokenizer.encode(text, add_special_tokens=False)
            rendered[line["dataset"]] += thought_tokens(ids, [1] * len(ids))
    print("| Conversation | Sampled | In draftset's rows | In the rendered messages |")
    print("|---|--:|--:|--:|")
    for shape in shapes(0):
        print(f"| {shape} | {sampled[shape]:,} | {as_ids[shape]:,} | {rendered[shape]:,} |")


if __name__ == "__main__":
    main()
