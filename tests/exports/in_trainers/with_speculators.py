"""Run speculators on an export, in the current folder: ASKED.json in, SEEN.json out."""

import json
import sys
from pathlib import Path

import speculators.train.trainer
import torch
import typer
from datasets import load_from_disk
from safetensors.torch import save_file
from speculators.cli import app
from speculators.train import vocab_mapping
from speculators.train.config import TrainConfig
from speculators.train.data import ArrowDataset

from bench.proof.target import Target

LAYERS = [0, 1, 2]  # the tiny model has too few for the default
ON_A_CPU = [
    *("--on-missing", "raise", "--draft-attn-impl", "sdpa", "--loss-implementation", "eager"),
    *("--num-workers", "0", "--optimizer", "adamw", "--hidden-states-dtype", "float32"),
    *("--lr", "1e-2", "--target-layer-ids", *map(str, LAYERS)),
]


def parse(words):
    """Raises unless speculators' own parsers take the command."""
    if words[1] == "train":
        return TrainConfig.resolve(words[2:]).flatten()
    return typer.main.get_command(app).commands[words[1]].make_context(words[1], words[2:]).params


def store_hidden_states(options):
    target = Target(options["verifier_name_or_path"], LAYERS)
    folder = Path(options["data_path"], "hidden_states")
    folder.mkdir()
    for number, row in enumerate(load_from_disk(options["data_path"])):
        ids = row["input_ids"]
        tensors = {"token_ids": ids, "hidden_states": target.hidden_states(ids)}
        save_file(tensors, folder / f"hs_{number}.safetensors")


def split_of(options, split):
    ratio = options["train_data_ratio"]
    return ArrowDataset(0, options["data_path"], None, "", "raise", ratio, split).data


def own_vocabulary(options):
    vocab_mapping.save_token_frequency_distribution(split_of(options, "train"), "counts.pt")
    size = vocab_mapping.get_target_vocab_size(None, options["verifier_name_or_path"])
    maps = vocab_mapping.build_vocab_mappings_from_distribution(
        torch.load("counts.pt"), options["draft_vocab_size"], size
    )
    return [tensor.tolist() for tensor in maps]


def validation_losses(words, name, epochs, *flags):
    arguments = [*words[1:], *ON_A_CPU, "--save-path", name, "--epochs", str(epochs), *flags]
    app(arguments, standalone_mode=False)
    paths = sorted(Path(name).glob("[0-9]/val_metrics.json"))
    return [json.loads(path.read_text())["loss_epoch"] for path in paths]


def main(asked):
    # These two are all that keeps `speculators train` from running on a CPU.
    speculators.train.trainer.get_local_rank = lambda: "cpu"
    torch.accelerator.synchronize = lambda: None

    words = asked["command"]
    options = parse(words)
    store_hidden_states(options)
    small = ["--num-layers", "1", "--max-anchors", "8", "--mask-token-id", "0", "--max-steps", "2"]
    warm = ["--from-pretrained", "eagle3/2", "--lr", "1e-4", "--hidden-states-dtype", "bfloat16"]
    return {
        "documented": [bool(parse(command)) for command in asked["documented"]],
        "rows": {
            split: split_of(options, split).with_format(None).to_list()
            for split in ("train", "val")
        },
        "vocabulary": own_vocabulary(options),
        "eagle3": validation_losses(words, "eagle3", 3),
        "warm": validation_losses(words, "warm", 1, *warm),
        "dflash": validation_losses(words, "dflash", 1, "--speculator-type", "dflash", *small),
        "dspark": validation_losses(words, "dspark", 1, "--speculator-type", "dspark", *small),
        "peagle": validation_losses(words, "peagle", 1, "--speculator-type", "peagle", *small),
    }


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(main(json.loads(Path(sys.argv[1]).read_text()))))
