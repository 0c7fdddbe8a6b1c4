"""A user's folder: prompt files, a recipe and an output, with three ways to run it.

    project.prompts("maths", 40)                       # writes maths.jsonl, and adds the dataset
    project.set(server={"urls": [server.url]})         # merges into recipe.yaml
    await project.generate(); project.publish()        # the flows with no Prefect server
    result = project.run("--only", "maths")            # the command, in this process
    process = project.spawn("run", project.recipe)     # the command, in a process to signal

`project` is enough for the first way. The others need `cli_project`, which starts Prefect.
"""

import asyncio
import contextlib
import io
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from draftset.access import Secrets
from draftset.clock import REAL_TIME
from draftset.errors import DraftsetError, StopCause, Stopped
from draftset.pipeline.conductor import Conductor
from draftset.storage import Folder
from tests.rig import TINY_KIMI


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err


def command(*words) -> Result:
    from draftset.cli.app import app

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            app([str(word) for word in words], prog_name="draftset")
        except SystemExit as ending:
            status = ending.code
        except DraftsetError as error:
            print(error, file=sys.stderr)
            status = error.exit_status
    return Result(status, out.getvalue(), err.getvalue())


def wait_for(condition, seconds=90, every=0.05):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(every)
    return value


class Until(Conductor):
    """Stops a flow where it comes to a stage, so that a test pays only for the boxes before it."""

    def __init__(self, brake, stage):
        super().__init__(brake)
        self._stage = stage
        self.stop = Stopped(StopCause.REQUEST)

    async def _box(self, stage, calls):
        if stage.__name__ == self._stage:
            self._brake.pull(self.stop)
        return await super()._box(stage, calls)


async def perform(run, flow, until=""):
    """Raises whatever else ends it."""
    tasks = Until(run.brake, until)
    failure = (await run.perform(flow, tasks)).failure
    if failure not in (None, tasks.stop):
        raise failure
    return run


def block_on(coroutine):
    """Also from an async test."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


class Project:
    def __init__(self, folder: Path, env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.recipe = folder / "recipe.yaml"
        self.env = dict(env or {})
        self.settings = {}
        self.clock = REAL_TIME
        self._processes = []
        self.set(model={"id": str(TINY_KIMI)}, output={"path": str(folder / "out")})
        self.set(sampling={"max_tokens": 200})

    @property
    def output(self) -> str:
        return self.settings["output"]["path"]

    def set(self, **sections):
        """Mappings merge, and None removes a key."""
        _merge(self.settings, sections)
        self.recipe.write_text(yaml.safe_dump(self.settings, sort_keys=False))
        return self

    def prompts(self, name, rows, **settings) -> Path:
        """`rows` is a count, or a list of texts and row dicts."""
        rows = [f"{name} question {n}" for n in range(rows)] if isinstance(rows, int) else rows
        path = self.folder / f"{''.join(c if c.isalnum() else '_' for c in name)}.jsonl"
        lines = (json.dumps({"prompt": row} if isinstance(row, str) else row) for row in rows)
        path.write_text("".join(f"{line}\n" for line in lines))
        self.set(datasets={name: {"source": str(path), **settings}})
        return path

    def run(self, *flags) -> Result:
        return command("run", self.recipe, *flags)

    def spawn(self, *words, **options) -> subprocess.Popen:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        argv = [sys.executable, "-m", "draftset", *map(str, words)]
        env = os.environ | self.env
        self._processes.append(subprocess.Popen(argv, env=env, start_new_session=True, **options))
        return self._processes[-1]

    def close(self):
        for process in self._processes:
            with process:  # closes its pipes and waits
                process.kill()

    def open(self, **order):
        """A run that has not begun. `order` has the fields of an Order."""
        from draftset.pipeline.order import Order
        from draftset.pipeline.run import Run

        order = Order(recipe=str(self.recipe), **order)
        return Run(order, order.load(), Secrets(), clock=self.clock)

    @property
    def store(self):
        from draftset.store.store import Store

        output = self.settings["output"]
        options = {key: output[key] for key in output.keys() & {"endpoint_url"}}
        return Store(Folder(self.output, options))

    @property
    def model(self):
        return self.open(action="check").model

    def plans(self, **order):
        from draftset.pipeline.dry_run import dry_run

        run = self.open(**order)
        block_on(dry_run(run, Conductor(run.brake)))
        return run.results.plans

    async def generate(self, run=None, **order) -> dict:
        """The main flow up to its gates. Returns what ended a dataset early, by its name."""
        from draftset.flows.regenerate import regenerate

        self.live_run = run or self.open(**order)
        return (await perform(self.live_run, regenerate, until="gate")).results.interruptions

    async def run_flow(self, **order):
        """The whole main flow. Returns its summary's text, and `alerts` has what it sent early."""
        from draftset.flows.regenerate import regenerate

        self.live_run, self.alerts = self.open(**order), []
        self.live_run.alert = lambda what, cause: self.alerts.append(what)
        return (await perform(self.live_run, regenerate)).state.message

    def ledgers(self):
        self.store.create()
        return self._publish(self.open(action="publish"), "import_replies").results.ledgers

    def accounts(self):
        run = self.open(action="publish")
        try:
            self._publish(run, "tokenize")
        except DraftsetError:
            if not run.state.accounts:
                raise
        return run.state.accounts

    def publish(self, **order):
        self.summary = self._publish(self.open(**{"action": "publish"} | order)).state.message
        return self.release()

    def _publish(self, run, until=""):
        from draftset.flows.publish import publish

        return block_on(perform(run, publish, until))

    def release(self):
        from draftset.release.reader import Release

        return Release.open(Folder(self.output))

    def releases(self) -> list[str]:

        return (Folder(self.output) / "releases").names()

    def rows(self) -> list[dict]:
        return [row for batch in self.release().batches() for row in batch.to_pylist()]


def _merge(tree, changes):
    for key, value in changes.items():
        if value is None:
            tree.pop(key, None)
        elif isinstance(value, dict) and isinstance(tree.setdefault(key, {}), dict):
            _merge(tree[key], value)
        else:
            tree[key] = value


@pytest.fixture
def project(tmp_path):
    with contextlib.closing(Project(tmp_path / "project")) as made:
        yield made


@pytest.fixture
def cli_project(project, prefect_server):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    project.env |= prefect_server.env
    with temporary_settings({PREFECT_API_URL: prefect_server.api_url}):
        yield project
