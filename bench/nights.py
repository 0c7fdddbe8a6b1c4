"""The sixtieth night beside the second, on S3."""

import os
import sys
from unittest.mock import patch

from bench.clients import Running
from tests.rig.project import Project, block_on
from tests.rig.s3 import S3
from tests.rig.scripted import Scripted

NIGHTS = 60


def nights(bench):
    """10,000 prompts at 20% refresh, with unused replies dropped: night 2 and night 60."""
    (folder := bench.folder()).mkdir()
    s3, figures = S3(folder), []
    try:
        with patch.dict(os.environ, s3.env), _server(bench) as server:
            project = _project(bench, server, s3)
            for night in range(1, NIGHTS + 1):
                if night in (2, NIGHTS):
                    figures.append(_measured(project, s3))
                else:
                    block_on(project.run_flow())  # the same flow, with no Prefect server to start
    finally:
        s3.stop()
    for (what, early), late in zip(figures[0].items(), figures[1].values(), strict=True):
        yield what, f"{early:,.0f} and {late:,.0f}", "<= 1.5 times", late <= 1.5 * early


def _server(bench):
    replies = {"reply_tokens": 300, "sigma": 0.6, "cap": 900, "vary": True}
    return Scripted(dialect=bench.dialect, slots=256, record_ids=False, **replies)


def _project(bench, server, s3):
    project = Project(bench.folder())
    project.prompts("chat", bench.scaled(10_000))
    output = {"path": f"{s3.new_bucket()}/out", "drop_unused": True, "keep_releases": 2}
    project.set(server={"urls": [server.url]}, sampling={"max_tokens": 8192})
    return project.set(output=output, refresh="20%")


def _measured(project, s3):
    s3.requests.clear()
    command = [sys.executable, "-m", "draftset", "run", project.recipe]
    cost = Running(command, project.folder / "log").finish()
    return {
        "store, in kB": s3.filesystem().du(f"{project.output}/store") / 1e3,
        "peak memory, in MB": cost.peak_gb * 1e3,
        "S3 requests": len(s3.requests),
    }
