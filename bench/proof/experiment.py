"""The stages. Each skips what the folder already holds, so the command can be run again."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path

import yaml

from bench.proof import serving
from bench.proof.commands import draftset, export, make_release
from bench.proof.releases import held_out_file, recipe_of, split_prompts
from bench.proof.settings import UNTRAINED, WORKLOADS, Settings
from tests.rig import ROOT


@dataclass(frozen=True)
class Experiment:
    settings: Settings
    folder: Path
    vllm: Path  # this and the next are Python interpreters
    trainer: Path

    def run(self, seeds: int) -> None:
        """A seed at a time, so that a run that is cut short has whole results."""
        self.prepare()
        for seed in range(seeds):
            if not self.result_file(seed).exists():
                self.train(seed)
                with self.served(seed) as urls:
                    self.evaluate(seed, urls)

    def prepare(self) -> None:
        self._hold_to_first_settings()
        for arm in self.settings.arms:
            if not (self._export(arm) / "state.json").exists():  # the last file to arrive
                _say(f"Making the {arm} release.")
                recipe = recipe_of(arm, self.settings, self.folder)
                recipe["server"] = serving.launch_section(self.vllm, self.settings)
                # The generated arms share a store, so a reply that both hold is paid for once.
                home = self.folder / ("recorded" if arm == "recorded" else "generated")
                vocabulary = ("--draft-vocab", self.settings.draft_vocab)
                export(make_release(recipe, home), "speculators", *vocabulary, to=self._export(arm))

    def train(self, seed: int) -> None:
        missing = [arm for arm in self.drafts(seed) if not self.training_file(arm, seed).exists()]
        _say(f"Seed {seed}: training {', '.join(missing) or 'is done'}.")
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda arm: self._train(arm, seed), missing))

    def served(self, seed: int) -> AbstractContextManager[dict[str, str]]:
        _say(f"Seed {seed}: starting a server for each draft.")
        return serving.served(self.vllm, self.settings, self.drafts(seed))

    def evaluate(self, seed: int, urls: dict[str, str]) -> None:
        """Greedily, so that every server writes the same replies and only the drafts differ."""
        _say(f"Seed {seed}: evaluating.")
        recipe = recipe_of("aimed", self.settings, self.folder)
        recipe["sampling"]["temperature"] = 0
        (file := self.result_file(seed).with_name("recipe.yaml")).write_text(yaml.safe_dump(recipe))
        flags = [f"--url={url}" for url in urls.values()]
        flags += [f"--dataset={held_out_file(self.folder, name)}" for name in WORKLOADS]
        result = draftset("evaluate", file, *flags, "--limit", self.settings.held_out, "--json")
        self.result_file(seed).write_bytes(result)

    def drafts(self, seed: int) -> dict[str, Path]:
        """One untrained draft is floor enough, and it is the slowest to measure."""
        arms = [*self.settings.arms, *([] if seed else [UNTRAINED])]
        return {arm: self.result_file(seed).with_name(arm) for arm in arms}

    def training_file(self, arm: str, seed: int) -> Path:
        return self.drafts(seed)[arm] / "training.json"

    def result_file(self, seed: int) -> Path:
        return self.folder / f"seed-{seed}" / "evaluation.json"

    def _export(self, arm: str) -> Path:
        return self.folder / "exports" / arm

    def _hold_to_first_settings(self) -> None:
        file = self.folder / "settings.json"
        now = json.loads(json.dumps(asdict(self.settings), default=str))
        if not file.exists():
            split_prompts(self.settings, self.folder)
            file.write_text(json.dumps(now, indent=1))
        first = json.loads(file.read_text())
        if changed := [f"{key} {first.get(key)}" for key in now if first.get(key) != now[key]]:
            sys.exit(
                f"{self.folder} was begun with {', '.join(changed)}. "
                "Keep to that, or give another --folder."
            )

    def _train(self, arm: str, seed: int) -> None:
        settings, is_trained = self.settings, arm != UNTRAINED
        job = asdict(settings) | {
            "export": self._export(arm if is_trained else settings.arms[0]),
            "draft": self.drafts(seed)[arm],
            "steps": max(1, settings.epochs * settings.tokens // settings.step_tokens) * is_trained,
            "dtype": settings.dtype,
            "device": "cuda" if settings.gpu else "cpu",
            "seed": seed,
        }
        command = [self.trainer, "-m", "bench.proof.train", json.dumps(job, default=str)]
        threads = max(1, (os.cpu_count() or 1) // len(settings.arms))
        env = {"OMP_NUM_THREADS": str(threads), "TORCHDYNAMO_DISABLE": "1"} | dict(os.environ)
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{done.stderr[-3000:]}\nThe {arm} draft could not be made.")


def _say(line: str) -> None:
    print(time.strftime("%H:%M:%S"), line, file=sys.stderr, flush=True)
