"""The two commands under test, each with a folder of prompts, and what running one costs."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import yaml

from tests.rig import TINY_KIMI, environments

MAX_TOKENS = 8192  # speculators' default
_COLUMNS = ["sample_id", "loss_mask"]


@dataclass(frozen=True)
class Cost:
    """Of a command and its children, such as draftset's temporary Prefect server."""

    status: int
    wall: float
    cpu: float
    peak_gb: float
    cpu_so_far: list[tuple[float, float]]  # each reading with its time

    def cpu_between(self, start, end):
        at_start, at_end = np.interp([start, end], *zip(*self.cpu_so_far, strict=True))
        return at_end - at_start

    def __str__(self):
        return f"{self.wall:.0f} s, {self.cpu:.0f} CPU s, {self.peak_gb:.2f} GB"


class Running:
    def __init__(self, command, log: Path):
        self._log = log
        self._started = time.perf_counter()
        with log.open("w") as file:
            self._process = subprocess.Popen(
                list(map(str, command)), stdout=file, stderr=file, start_new_session=True
            )

    def until(self, condition, every=0.1):
        while not condition():
            if self._process.poll() is not None:
                raise RuntimeError(f"It ended too early:\n{self._log.read_text()[-2000:]}")
            time.sleep(every)

    def terminate(self):
        self._process.terminate()
        self._process.wait()

    def kill(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def finish(self, *, may_fail=False) -> Cost:
        process, peak, readings = psutil.Process(self._process.pid), 0, []
        cpu = {}  # sampled, because the kernel leaves out a child that was not waited for
        try:
            while (status := self._process.poll()) is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(each.memory_info().rss for each in family))
                    cpu |= {each.pid: sum(each.cpu_times()[:2]) for each in family}
                    readings.append((time.time(), sum(cpu.values())))
                time.sleep(0.1)
        except KeyboardInterrupt:
            self.kill()
            raise
        if status and not may_fail:
            raise RuntimeError(f"It ended with status {status}:\n{self._log.read_text()[-2000:]}")
        wall = time.perf_counter() - self._started
        return Cost(status, wall, sum(cpu.values()), peak / 1e9, readings)


def write_prompts(path: Path, numbers: range):
    with path.open("w") as file:
        for n in numbers:
            prompt = f"Question {n}: explain how to write a function that sums a list, and why."
            file.write(json.dumps({"id": str(n), "prompt": prompt}) + "\n")


class Client:
    def __init__(self, folder: Path, prompts: int, max_tokens=MAX_TOKENS):
        folder.mkdir()
        self.max_tokens = max_tokens
        self.folder = folder
        self.prompts = prompts
        write_prompts(folder / "prompts.jsonl", range(prompts))

    def start(self, servers, concurrency=None) -> Running:
        flags = ["--concurrency", concurrency] if concurrency else []
        return Running([*self.command(servers), *flags], self.folder / "log")

    def run(self, servers, concurrency=None) -> Cost:
        return self.start(servers, concurrency).finish()

    def lost_and_duplicated(self):
        ids = [name for name, _ in self.delivered()]
        return self.prompts - len(set(ids)), len(ids) - len(set(ids))


class Draftset(Client):
    name = "draftset"

    def command(self, servers):
        urls = [server.url for server in servers]
        recipe = write_recipe(self.folder, ["prompts"], urls, self.max_tokens)
        return [sys.executable, "-m", "draftset", "run", recipe]

    def delivered(self):
        """Each row's prompt and its supervised tokens."""
        from draftset.release.reader import Release
        from draftset.storage import Folder

        batches = Release.open(Folder(self.folder / "out")).batches()
        rows = (row for each in batches for row in each.select(_COLUMNS).to_pylist())
        return [(row["sample_id"], sum(row["loss_mask"])) for row in rows]


class Speculators(Client):
    name = "speculators"

    def command(self, servers):
        """It takes one endpoint."""
        return [
            *(environments.location("trainers").with_name("speculators"), "regenerate-responses"),
            *("--endpoint", f"{servers[0].url}/v1/chat/completions"),
            *("--dataset", self.folder / "prompts.jsonl"),
            *("--outfile", self.folder / "out.jsonl"),
            *("--max-tokens", self.max_tokens),
            "--resume",
        ]

    def delivered(self):
        rows = []
        with (self.folder / "out.jsonl").open() as lines:
            for line in lines:
                with suppress(ValueError):  # cut by a kill
                    row = json.loads(line)
                    rows.append((row["primary_id"], sum(row["loss_mask"])))
        return rows


def write_recipe(folder: Path, datasets, urls=(), max_tokens=MAX_TOKENS) -> Path:
    recipe = {
        "model": {"id": str(TINY_KIMI)},
        "server": {"urls": list(urls)},
        "sampling": {"max_tokens": max_tokens},
        "datasets": {name: {"source": str(folder / f"{name}.jsonl")} for name in datasets},
        "output": {"path": str(folder / "out")},
    }
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "recipe.yaml"
