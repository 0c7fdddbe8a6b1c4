"""How long preparing prompts takes, and in how much memory.

    python bench/prepare.py [PROMPTS ...] [--against CHECKOUT]        (default: 88000 880000)

It writes ten made-up datasets in the shapes, formats and proportions of
examples/kimi-k2.5-88k.yaml. Then each of these runs in a fresh process:

    baseline   only parses the same files, with `json` and pyarrow, and keeps nothing
    prepare    prepares and selects them all, screened for 256 control tokens and against
               1,000 evaluation prompts
    again      does the same when nothing has changed
    stream     reads the selected conversations back
    sample     prepares all ten as one source with `limit: 10000`

With --against, only `prepare` runs: five times with this code and five with that of another
checkout, taking turns, so that both meet the same load on the machine.

Targets: 88,000 prompts in under 30 s and 1 GB; ten times as many in at most twelve times as
long and 2 GB.
"""

import argparse
import json
import multiprocessing
import random
import resource
import shutil
import statistics
import string
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from draftset.prompts.prepare import prepare
from draftset.prompts.selection import conversations, select
from draftset.recipe.recipe import Recipe
from draftset.storage import Folder

CONTROL_TOKENS = [f"<|special_{n}|>" for n in range(256)]


class Prose:
    """Random stretches of one long random text."""

    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        letters = string.ascii_lowercase
        words = ["".join(rng.choices(letters, k=rng.randint(2, 8))) for _ in range(5000)]
        self._text = " ".join(rng.choices([*words, "x < 3.\n", "café,"], k=2_000_000))

    def __call__(self, mean_length):
        start = self._rng.randrange(len(self._text) - 2 * mean_length)
        length = self._rng.randint(mean_length // 2, mean_length * 3 // 2)
        return self._text[start : start + length]


def tool(text):
    properties = {name: {"type": "str", "description": text(40)} for name in ("city", "day")}
    parameters = {"type": "dict", "properties": properties, "required": ["city"]}
    return {"name": "weather", "description": text(60), "parameters": parameters}


def glaive(text):
    arguments = json.dumps({"city": text(12)})
    return {
        "system": "SYSTEM: You are a helpful assistant with access to the following functions. "
        f"Use them if required -\n{json.dumps(tool(text), indent=4)}",
        "chat": f"USER: {text(120)}\n\n\n"
        f"""ASSISTANT: <functioncall> {{"name": "weather", "arguments": '{arguments}'}} """
        f"<|endoftext|>\n\n\nFUNCTION RESPONSE: {text(150)}\n\n\nASSISTANT: {text(300)}",
    }


def hermes(text):
    call = {"name": "weather", "arguments": {"city": text(12)}}
    turns = {
        "system": f"You are a function calling AI model.\n<tools>\n{[tool(text)]!r}\n</tools>",
        "human": text(400),
        "gpt": f"<tool_call>\n{call!r}\n</tool_call>",
        "tool": f"<tool_response>\n{json.dumps(text(400))}\n</tool_response>",
    }
    return {"conversations": [{"from": who, "value": value} for who, value in turns.items()]}


def pair(prompt, answer, length):
    return lambda text: {prompt: text(length), answer: text(2 * length)}


def chat(turns, asked, answered):
    lengths = [("user", asked), ("assistant", answered)] * turns
    return lambda text: {"messages": [{"role": r, "content": text(n)} for r, n in lengths]}


# Prompts in 88, and how to make one.
DATASETS = {
    "glaive.json": (12, glaive),
    "opencode.parquet": (14, pair("input", "output", 800)),
    "evol.jsonl": (10, pair("instruction", "response", 600)),
    "oss.jsonl": (7, pair("problem", "solution", 900)),
    "hermes.json": (1, hermes),
    "gsm8k.parquet": (7, pair("question", "answer", 230)),
    "blend.parquet": (20, chat(1, 400, 1200)),
    "ultrachat.parquet": (12, chat(3, 300, 1500)),
    "swe-trace.parquet": (3, chat(13, 1500, 400)),
    "deepswe-trace.jsonl": (2, chat(20, 1500, 400)),
}


def write_sources(folder, prompts):
    (folder / "sources").mkdir()
    text = Prose(seed=0)
    for name, (share, make) in DATASETS.items():
        write(folder / "sources" / name, (make(text) for _ in range(prompts * share // 88)))
    other_text = Prose(seed=1)
    write(folder / "evaluation.jsonl", ({"prompt": other_text(250)} for _ in range(1000)))
    return sum(path.stat().st_size for path in (folder / "sources").iterdir())


def write(path, rows):
    if path.suffix == ".parquet":
        table = pa.Table.from_pylist(list(islice(rows, 1000)))
        with pq.ParquetWriter(path, table.schema) as writer:
            while len(table):
                writer.write_table(table)
                table = pa.Table.from_pylist(list(islice(rows, 1000)))
    elif path.suffix == ".json":
        path.write_text(json.dumps(list(rows), indent=2))
    else:
        with path.open("w") as file:
            file.writelines(json.dumps(row) + "\n" for row in rows)


def parse_only(folder):
    count = 0
    for path in (folder / "sources").iterdir():
        if path.suffix == ".parquet":
            batches = pq.ParquetFile(path, pre_buffer=False).iter_batches(256, use_threads=False)
            count += sum(len(batch.to_pylist()) for batch in batches)
        else:
            with path.open() as file:
                rows = json.load(file) if path.suffix == ".json" else map(json.loads, file)
                count += sum(1 for _ in rows)
    return count


def selections(folder, datasets=None):
    datasets = datasets or {
        name: {
            "source": str(folder / "sources" / name),
            "history": "recorded" if "trace" in name else "regenerated",
        }
        for name in DATASETS
    }
    evaluation = str(folder / "evaluation.jsonl")
    recipe = Recipe(model={"id": "none"}, datasets=datasets, decontaminate=[evaluation])
    output = Folder(folder / "out")
    prepared = {name: prepare(recipe, name, CONTROL_TOKENS, output) for name in datasets}
    return select(recipe, prepared, CONTROL_TOKENS, output).values()


def prepare_all(folder):
    return sum(selection.selected for selection in selections(folder))


def stream(folder):
    output = Folder(folder / "out")
    return sum(1 for selection in selections(folder) for _ in conversations(selection, output))


def sample(folder):
    everything = {"source": str(folder / "sources"), "limit": 10_000}
    return sum(selection.selected for selection in selections(folder, {"all": everything}))


def measured(step, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    count = step(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e3)
    return count, time.perf_counter() - wall, time.process_time() - cpu, megabytes


def in_a_fresh_process(step, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, step, *arguments).result()


def digests(folder):
    return [selection.digest for selection in selections(folder)]


def side_by_side(folder, checkout):
    sides = {"this": sys.path, "other": [str(checkout / "src"), *sys.path]}
    runs = {side: [] for side in sides}
    for _ in range(5):
        for side, path in sides.items():
            shutil.rmtree(folder / "out", ignore_errors=True)
            sys.path = path  # a spawned process takes it over
            runs[side].append(run := in_a_fresh_process(digests, folder))
            print(f"{side:19}{run[1]:9.2f}{run[2]:9.2f}{run[3]:9.0f}", flush=True)
    sys.path = sides["this"]
    pairs = list(zip(*runs.values(), strict=True))
    wall, cpu = (statistics.median(other[n] / this[n] for this, other in pairs) for n in (1, 2))
    print(
        f"In the median pair, the other takes {wall:.2f} times as long and {cpu:.2f} times the CPU."
    )
    print("Both select the same rows." if pairs[0][0][0] == pairs[0][1][0] else "The rows differ.")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("prompts", type=int, nargs="*", default=[88_000, 880_000])
    parser.add_argument("--against", type=Path)
    arguments = parser.parse_args()
    if arguments.against and not (arguments.against / "src/draftset").is_dir():
        parser.error(f"{arguments.against} is not a checkout of draftset")
    steps = {
        "baseline": parse_only,
        "prepare": prepare_all,
        "again": prepare_all,
        "stream": stream,
        "sample": sample,
    }
    for prompts in arguments.prompts:
        with TemporaryDirectory(prefix="draftset-bench-") as scratch:
            size, *_ = in_a_fresh_process(write_sources, Path(scratch), prompts)
            print(f"\n{prompts:,} prompts in {size / 1e6:,.0f} MB of files")
            print(f"{'':10}{'rows':>9}{'wall s':>9}{'CPU s':>9}{'peak MB':>9}")
            if arguments.against:
                side_by_side(Path(scratch), arguments.against)
                continue
            for name, step in steps.items():
                count, wall, cpu, peak = in_a_fresh_process(step, Path(scratch))
                print(f"{name:10}{count:9,}{wall:9.2f}{cpu:9.2f}{peak:9.0f}", flush=True)


if __name__ == "__main__":
    main()
