"""`draftset run` in a process of its own, which is killed at a chosen step of its writing."""

import itertools
import multiprocessing
import os
import signal
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from draftset.clock import Clock
from draftset.storage import Folder
from draftset.store import journal

# Each with how often a run is sure to come by, if it has some twenty replies to make.
POINTS = {
    "frame": 20,
    "segment": 1,
    "journal removal": 1,
    "pile": 2,
    "shard": 2,
    "manifest": 1,
    "latest": 1,
    "index": 1,
}

_QUICK = Clock(
    seal_in_folder=0.5, longest_retry_pause=0.1, chunk=0.3, token=0.01, save_beginnings=0.3
)
_SLOW_IMPORTS = [
    "draftset.cli.flow_runner",
    "draftset.flows.regenerate",
    "matplotlib.figure",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.llama.configuration_llama",
]
_FILES = {
    "segment": "/segments/",
    "pile": ".arrow",
    "shard": "/data/",
    "manifest": "/manifest.json",
    "latest": "/latest.json",
    "index": "/index.parquet",
}


def start(recipe, api_url, point=None, count=1):
    """Forked from a process that has done the imports, which take most of a short run's time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(_SLOW_IMPORTS)
    process = context.Process(target=_run, args=(recipe, api_url, point, count), daemon=True)
    process.start()
    return process


def _run(recipe, api_url, point, count):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    from draftset.cli.app import main
    from draftset.flows import flow_run

    log = os.open(recipe.with_name("log"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    flow_run.Run = partial(flow_run.Run, clock=_QUICK)
    _doom(point, count)
    sys.argv[1:] = ["run", str(recipe)]
    with temporary_settings({PREFECT_API_URL: api_url}):
        main()


def _doom(point, count):
    arrivals = itertools.count(1)

    def arrive(at, tear=lambda: None):
        if at == point and next(arrivals) == count:
            tear()
            os.kill(os.getpid(), signal.SIGKILL)

    append, writing, unlink = journal.Journal.append, Folder.writing, Path.unlink

    def torn_append(self, record):
        append(self, record)
        if (file := self._current) is not None:
            arrive("frame", lambda: os.ftruncate(file, os.fstat(file).st_size - 40))

    @contextmanager
    def torn_writing(self, name):
        with writing(self, name) as draft:
            yield draft
            for at, part in _FILES.items():
                if part in self.path(name):
                    arrive(at, lambda: os.truncate(draft, draft.stat().st_size // 2))

    def missed_unlink(self, **options):
        if self.suffix == ".journal":
            arrive("journal removal")
        unlink(self, **options)

    journal.Journal.append, Folder.writing, Path.unlink = torn_append, torn_writing, missed_unlink
