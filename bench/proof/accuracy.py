"""Train one EAGLE-3 head on recorded answers and on a release, and compare the two drafts.

python -m bench.proof.accuracy FILE... [--prompts N]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import mean

import pyarrow.parquet as pq
from transformers import AutoTokenizer

from bench.proof.commands import draftset, export, json_lines, make_release
from tests.rig import ROOT, environments


def recorded_answers(source: Path) -> dict[str, str]:
    """The first answer of each conversation, by sample id."""
    answers = {}
    for conversation in json_lines(draftset("prompts", source)):
        turns = [turn for turn in conversation["messages"] if turn["role"] == "assistant"]
        if not turns or not turns[0]["content"]:
            sys.exit(f"{source}: {conversation['sample_id']} has no recorded answer to train on.")
        answers[conversation["sample_id"]] = turns[0]["content"]
    return answers


def recipe(options: argparse.Namespace) -> dict:
    each = {"limit": options.prompts, "max_turns": 1}
    return {
        "model": {"id": options.model},
        "sampling": {"temperature": 0.7, "top_p": 1.0, "max_tokens": options.max_tokens},
        "datasets": {file.name: {"source": str(file.absolute()), **each} for file in options.files},
        "gates": {
            "repetition": "100%"
        },  # a small model loops often; such replies are still dropped
        "output": {"validation": "20%"},
    }


def read_rows(path: Path) -> list[dict]:
    rows = pq.read_table(path).to_pylist()
    for row in rows:
        start = row["loss_mask"].index(1)
        row["prompt"], row["reply"] = row["input_ids"][:start], row["input_ids"][start:]
    return rows


def equal_arms(rows: list[dict], answers: dict[str, dict[str, str]], model: str) -> dict:
    """Each prompt with both its answers, the longer one cut to the length of the shorter."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    arms = {"recorded answers": [], "draftset's release": []}
    for row in rows:
        text = answers[row["dataset"]][row["sample_id"]]
        recorded = [*tokenizer.encode(text, add_special_tokens=False), tokenizer.eos_token_id]
        length = min(len(recorded), len(row["reply"]))
        for arm, reply in zip(arms.values(), (recorded, row["reply"]), strict=True):
            arm.append({"prompt": row["prompt"], "reply": reply[:length]})
    return arms


def run_trainer(experiment: dict, folder: Path) -> dict[str, list[list[float]]]:
    paths = folder / "experiment.json", folder / "results.json"
    paths[0].write_text(json.dumps(experiment))
    command = [environments.location("trainers"), "-m", "bench.proof.train", *paths]
    subprocess.run(command, cwd=ROOT, check=True)
    return json.loads(paths[1].read_text())


def print_results(experiment: dict, results: dict[str, list[list[float]]]) -> None:
    for name, rows in (experiment["arms"] | {"held out": experiment["held_out"]}).items():
        print(f"{name}: {len(rows):,} rows, {sum(len(row['reply']) for row in rows):,} supervised")
    gains = [
        [ours - theirs for theirs, ours in zip(*seed, strict=True)]
        for seed in zip(*results.values(), strict=True)
    ]
    print("\nAccuracy in %, mean (lowest to highest seed)\n")
    print("| Trained on | First draft token | First two | All three |\n|---|---|---|---|")
    for name, seeds in (results | {"difference, seed by seed": gains}).items():
        steps = [[100 * accuracy for accuracy in step] for step in zip(*seeds, strict=True)]
        cells = [f"{mean(step):.1f} ({min(step):.1f} to {max(step):.1f})" for step in steps]
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+", type=Path, help="prompts with recorded answers")
    parser.add_argument("--prompts", type=int, default=130, help="of each file; raise it on a GPU")
    parser.add_argument("--max-tokens", type=int, default=128, help="raise it on a GPU too")
    parser.add_argument("--draft-vocab", type=int, default=2048)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--folder", type=Path, default=ROOT / "out" / "proof")
    options = parser.parse_args()
    if not environments.is_built("trainers"):
        sys.exit("Build the trainers' environment: python -m tests.rig.environments trainers")

    answers = {file.name: recorded_answers(file) for file in options.files}
    exported = export(make_release(recipe(options), options.folder), "torchspec")
    held_out = read_rows(exported / "validation.parquet")
    experiment = {key: vars(options)[key] for key in ("model", "draft_vocab", "epochs", "seeds")}
    experiment["arms"] = equal_arms(read_rows(exported / "train.parquet"), answers, options.model)
    experiment["held_out"] = [{key: row[key] for key in ("prompt", "reply")} for row in held_out]
    print_results(experiment, run_trainer(experiment, options.folder.absolute()))


if __name__ == "__main__":
    main()
