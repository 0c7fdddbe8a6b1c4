"""Train drafts on different data, serve them on vLLM, and compare them. See docs/proof.md."""

import argparse
import sys
from pathlib import Path

from bench.proof.experiment import Experiment
from bench.proof.settings import ARMS, ON_A_GPU, Settings
from bench.proof.table import table
from tests.rig import ROOT, environments

SIZES = {
    "tokens": "supervised tokens in each arm",
    "held_out": "prompts of each workload that are kept for measuring",
    "max_tokens": "in one reply",
    "draft_vocab": "tokens that a draft can propose",
    "epochs": "passes over an arm's rows",
    "step_tokens": "supervised tokens in a training step",
}


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _path(text: str) -> Path:
    return Path(text).absolute()  # a link to an environment's Python must not be followed


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench.proof", description=__doc__)
    add = parser.add_argument
    add("workload", type=_path, help="prompts with recorded answers: the workload to aim at")
    add("second", type=_path, help="prompts of another workload, to show what a draft forgets")
    add("others", type=_path, nargs="*", help="more prompts, for the generic release")
    add("--folder", type=_path, default=ROOT / "out" / "proof", help="default: out/proof")
    add("--seeds", type=_positive, default=2, help="drafts to train for each arm; default: 2")
    add("--gpu", action="store_true", help="bfloat16, and larger defaults; it needs --vllm")
    add("--vllm", type=_path, metavar="PYTHON", help="an interpreter that has vLLM")
    add("--trainer", type=_path, metavar="PYTHON", help="an interpreter that has speculators")
    add("--arms", nargs="+", choices=ARMS, help="the first is the baseline; default: all")
    add("--model", help=_defaults("model"))
    for name, meaning in SIZES.items():
        flag = f"--{name.replace('_', '-')}"
        add(flag, type=_positive, metavar="N", help=f"{meaning}; {_defaults(name)}")
    add("--learning-rate", type=float, metavar="X", help=_defaults("learning_rate"))
    add("--layers", type=int, nargs=3, metavar="N", help="the model's layers that a draft reads")
    return parser


def _defaults(name: str) -> str:
    return f"default: {getattr(Settings, name)}, or {ON_A_GPU[name]} with --gpu"


def _interpreter(given: Path | None, environment: str) -> Path:
    if given and not given.is_file():
        sys.exit(f"There is no {given}. Give the path of an environment's bin/python.")
    if not (given or environments.is_built(environment)):
        sys.exit(f"Build its environment first: python -m tests.rig.environments {environment}")
    return given or environments.location(environment)


def experiment_of(arguments: list[str]) -> tuple[Experiment, int]:
    """With the number of seeds."""
    parser = _parser()
    given = vars(parser.parse_args(arguments))
    folder, seeds, vllm, trainer = map(given.pop, ("folder", "seeds", "vllm", "trainer"))
    chosen = {name: value for name, value in given.items() if value is not None}
    settings = Settings(**(ON_A_GPU if given["gpu"] else {}) | chosen)
    if settings.gpu and not vllm:
        parser.error("--gpu needs --vllm, because the tests' build of vLLM runs only on a CPU")
    if "generic" in settings.arms and not settings.others:
        parser.error("the generic release needs a third file of prompts")
    if len(set(settings.arms)) < len(settings.arms):
        parser.error("--arms names an arm twice")
    pythons = _interpreter(vllm, environments.VLLM), _interpreter(trainer, "trainers")
    return Experiment(settings, folder, *pythons), seeds


def main(arguments: list[str]) -> None:
    experiment, seeds = experiment_of(arguments)
    experiment.run(seeds)
    print(table(experiment, seeds))


if __name__ == "__main__":
    main(sys.argv[1:])
