"""A user's folder: prompt files, a recipe and an output, with three ways to run it.

    project.prompts("maths", 40)                       # writes maths.jsonl, and adds the dataset
    project.set(server={"urls": [server.url]})         # merges into recipe.yaml
    await project.generate(); project.publish()        # the core alone: no Prefect, a few ms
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
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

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
    from draftset.errors import DraftsetError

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


def wait_for(condition, seconds=90):
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.05)
    return value


class Project:
    def __init__(self, folder: Path, env=None):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.recipe = folder / "recipe.yaml"
        self.env = dict(env or {})
        self.settings = {}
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

    def job(self, **options):
        from draftset.job import Job
        from draftset.recipe.loading import load_recipe

        return Job(load_recipe(self.recipe), **options)

    def selections(self, job):
        from draftset.prompts.prepare import prepare
        from draftset.prompts.selection import select

        recipe, tokens = job.recipe, job.control_tokens
        prepared = {name: prepare(recipe, name, tokens, job.output) for name in recipe.datasets}
        return select(recipe, prepared, tokens, job.output)

    def plans(self, *, only=(), refresh=0.0, job=None):
        from draftset.pipeline.planning import plan_dataset

        job = job or self.job()
        return {
            name: plan_dataset(job, selection, refresh=refresh, is_rerun=bool(only))
            for name, selection in self.selections(job).items()
            if not only or name in only
        }

    async def generate(self, *, only=(), refresh=0.0) -> dict:
        """Makes the missing calls. Returns the errors that ended a dataset early, by its name."""
        from draftset.errors import DraftsetError
        from draftset.pipeline import bring_up
        from draftset.pipeline.resplitting import resplit_rejects
        from draftset.pipeline.run import Run

        job = self.job()
        with Run(job) as run:
            self.live_run = run
            selections = self.selections(job)
            for name in only:
                resplit_rejects(job, selections[name])
            plans = self.plans(only=only, refresh=refresh, job=job)
            if not any(plan.to_generate for plan in plans.values()):
                return {}
            needs_tools = any(selection.has_tools for selection in selections.values())
            expected = bring_up.expected_of(job, list(plans), needs_tools=needs_tools)
            addresses = await bring_up.await_health(run, await bring_up.start_server(run))
            checkups = await bring_up.probe_servers(job, addresses.urls, expected)
            bring_up.require_proven(checkups, expected)
            async with bring_up.dispatching(
                run, addresses, checkups, expected, plans
            ) as dispatcher:
                calls = (dispatcher.generate(selections[name], plans[name]) for name in plans)
                outcomes = await asyncio.gather(*calls, return_exceptions=True)
            run.stop_server()
            job.store.journal.seal()
        errors = {name: error for name, error in zip(plans, outcomes, strict=True) if error}
        for error in errors.values():
            if not isinstance(error, DraftsetError):
                raise error
        return errors

    def accounts(self, job=None):
        from draftset.pipeline.gating import gate

        job = job or self.job()
        return {name: gate(job, selection) for name, selection in self.selections(job).items()}

    def publish(self, *, partial=False, job=None):
        from draftset.pipeline import publishing
        from draftset.pipeline.deciding import decide

        job = job or self.job()
        decision = decide(job, self.accounts(job), {}, partial=partial)
        selections = self.selections(job)
        scattered = [publishing.tokenize(job, selections[n], decision) for n in decision.datasets]
        publishing.publish(job, decision, scattered, [])
        return self.release()

    def release(self):
        from draftset.release.reader import Release
        from draftset.storage import Folder

        return Release.open(Folder(self.output))

    def releases(self) -> list[str]:
        from draftset.storage import Folder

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
